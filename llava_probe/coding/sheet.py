"""The audit's spreadsheet: written blank and blind, and read back filled."""

from collections.abc import Collection, Sequence
from pathlib import Path

import polars as pl
import xlsxwriter

from llava_probe.coding.codebook import meanings
from llava_probe.coding.rules import CUT_OFF
from llava_probe.files import replacing
from llava_probe.study.schema import NON_LABELS, Scale
from llava_probe.tables import ROW, Faults, match_levels, read_table

_WIDTHS = {"item": 14, "text": 100, "cut off": 8, "code": 22, "note": 30}
_CELL = 32_000  # characters: Excel holds 32,767


def write_sheet(sample: pl.DataFrame, scale: Scale, path: Path) -> None:
    """Only each answer's `item`, `text` and whether it was cut off. Never replaces a file."""
    codes = [*scale.labels, *NON_LABELS]
    with (
        replacing(path, overwrite=False) as draft,
        xlsxwriter.Workbook(draft) as book,
    ):
        bold = book.add_format({"bold": True})
        # "@" keeps a cell as text even after it is edited.
        plain = book.add_format({"text_wrap": True, "valign": "top", "num_format": "@"})
        answers, codebook = book.add_worksheet("answers"), book.add_worksheet("codebook")
        answers.write_row(0, 0, list(_WIDTHS), bold)
        answers.freeze_panes(1, 0)
        for column, width in enumerate(_WIDTHS.values()):
            answers.set_column(column, column, width, plain)
        for row, (item, text, reason) in enumerate(sample["item", "text", "finish_reason"].rows()):
            for column, cell in enumerate([item, _fitted(text), "yes" * (reason == CUT_OFF)]):
                answers.write_string(row + 1, column, cell)  # `write` would look for formulas.
        drop_down = {"validate": "list", "source": f"=codebook!$A$2:$A${len(codes) + 1}"}
        answers.data_validation(1, 3, sample.height, 3, drop_down)

        codebook.write_row(0, 0, ["choice", "when it applies"], bold)
        codebook.set_column(0, 0, _WIDTHS["code"], plain)
        codebook.set_column(1, 1, _WIDTHS["text"], plain)
        of_labels, *of_others = meanings(scale).values()
        for row, cells in enumerate(
            zip(codes, [of_labels] * len(scale.labels) + of_others, strict=True)
        ):
            for column, cell in enumerate(cells):
                codebook.write_string(row + 1, column, cell)


def _fitted(text: str) -> str:
    """A text too long for a cell keeps its two ends, where a label is likeliest."""
    return text if len(text) <= _CELL else f"{text[: _CELL // 2]} [...] {text[-_CELL // 2 :]}"


def read_sheets(paths: Sequence[Path], items: Collection[str], scale: Scale) -> dict[str, str]:
    """The code given to each item. Rows that are not coded yet are skipped."""
    given: dict[str, tuple[str, str]] = {}  # the code, and where it stands
    for path in paths:
        table, faults = read_table(path, ["item", "code"], numbered=True), Faults(path.name)
        codes = faults.levels(table, "code", [*scale.labels, *NON_LABELS], allow_missing=True)
        known = match_levels(table["item"], list(items))
        for row, item, code in zip(table[ROW], known, codes, strict=True):
            if code and not item:
                faults.add(row, "this item is in none of the run's samples. Is it another run's?")
            elif code:
                first, place = given.setdefault(item, (code, f"{path.name}, row {row}"))
                if first != code:
                    faults.add(row, f'"{code}" here, but "{first}" in {place}. Settle on one.')
        faults.raise_any()
    return {item: code for item, (code, _) in given.items()}
