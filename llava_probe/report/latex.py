"""Tables as booktabs LaTeX, in which text stays text."""

import re

import polars as pl

from llava_probe.report.display import rounded

LONG = 45  # rows that a page holds
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # A bracket or a star at the start of a row would be read as an argument of the line break.
    | {character: "{" + character + "}" for character in "[]*`"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        "×": r"$\times$",
        "χ": r"$\chi$",
        "²": "$^2$",
    }
)


def escape(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).translate(_ESCAPES).replace("--", "-{}-")


def to_latex(table: pl.DataFrame, caption: str) -> str:
    """A `tabular`, or a `longtable` if it would not fit a page.

    To keep it narrow, a column of text that never changes becomes a comment.
    """
    words = table.select(pl.col(pl.String)) if len(table) > 1 else pl.DataFrame()
    fixed = {column.name: column[0] for column in words if column.n_unique() == 1}
    table = table.drop(fixed)
    kind = "longtable" if len(table) > LONG else "tabular"
    columns = "".join("r" if dtype.is_numeric() else "l" for dtype in table.dtypes)
    header, *body = (
        " & ".join(map(escape, row)) + r" \\" for row in [table.columns, *rounded(table)]
    )
    lines = [
        f"% {escape(caption)}",
        *(f"% Every row's {escape(f'{name}: {value}')}" for name, value in fixed.items() if value),
        r"% Needs \usepackage{booktabs" + (",longtable}" if kind == "longtable" else "}"),
        rf"\begin{{{kind}}}{{{columns}}}",
        r"\toprule",
        header,
        r"\midrule" + (r" \endhead" if kind == "longtable" else ""),
        *body,
        r"\bottomrule",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"
