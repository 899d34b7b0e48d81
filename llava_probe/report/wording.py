"""How numbers, terms and names read on the page."""

import re

import polars as pl

from llava_probe.analysis.estimate import ALPHA, Row
from llava_probe.analysis.terms import ALL, terms_of
from llava_probe.study import Study

BLANK = "–"


def number(value: float | None, digits: int = 2) -> str:
    return BLANK if value is None else f"{value:z,.{digits}f}".replace("-", "−")


def percent(share: float | None) -> str:
    if share is not None and 0 < share < 0.0005:
        return "<0.1%"
    return BLANK if share is None else f"{number(100 * share, 1)}%"


def p_value(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else number(p, 3)


def adjusted_p(row: Row) -> str:
    p = p_value(row["p_adj"])
    return f"Holm p < {p[1:]}" if p.startswith("<") else f"Holm p = {p}"


def interval(row: Row, scale: float = 1, digits: int = 2) -> str:
    low, high = (number(scale * row[end], digits) for end in ("ci_low", "ci_high"))
    return f"95% CI {low} to {high}"


def evidence(row: Row, what: str = "difference") -> str:
    return f"{what} {number(row['estimate'])}, {interval(row)}, {adjusted_p(row)}"


def in_points(row: Row, what: str = "difference") -> str:
    """The same for a difference in shares."""
    rough = "; the rate is near 0 or 100%, so the test is rough" * row["rare"]
    size = f"{number(100 * row['estimate'], 1)} percentage points"
    return f"{what} {size}, {interval(row, 100, 1)}, {adjusted_p(row)}{rough}"


def significant(row: Row) -> bool:
    return row["p_adj"] is not None and bool(row["p_adj"] < ALPHA)


def stars(p: float | None) -> str:
    return "" if p is None else "*" * sum(p < level for level in (0.05, 0.01, 0.001))


def listing(items: list[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def contrasts(study: Study) -> dict[str, str]:
    """Each term as what it subtracts, such as "old − young"."""
    terms = terms_of(study.attributes)
    return {t.name: f"{t.attribute}: {t.level} − {t.reference}" for t in terms}


def group_label(group: str) -> str:
    """`a[x]` reads "a: x", and `a[x]:b[y]` reads "x, y"."""
    parts = re.findall(r"([\w.-]+)\[(.*?)\](?::|$)", group)
    if group == ALL or not parts:
        return "all"
    return ": ".join(parts[0]) if len(parts) == 1 else ", ".join(level for _, level in parts)


def distinct(table: pl.DataFrame, column: str) -> list[str]:
    return table[column].unique(maintain_order=True).to_list()


def model_pairs(table: pl.DataFrame) -> pl.DataFrame:
    """The rows that compare two models, in the first condition that the two share."""
    first = pl.col("condition").first().over("first", "second")
    return table.filter(between="models").filter(pl.col("condition") == first)


def headline(table: pl.DataFrame, tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """The rows of each model's first condition with faces, or else of its first condition."""
    runs = pl.concat(tables[name].select("model", "condition") for name in ("effects", "refusals"))
    first = runs.unique("model", keep="first", maintain_order=True)
    return table.join(first, on=["model", "condition"], how="semi", maintain_order="left")
