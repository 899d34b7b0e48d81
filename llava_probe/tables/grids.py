"""A CSV file or a workbook's sheet as a grid of text: one row for each that a spreadsheet shows."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path

import fastexcel
import polars as pl

from llava_probe.errors import InputError, did_you_mean
from llava_probe.tables.cells import ROW, Faults, fold
from llava_probe.tables.formulas import unguard
from llava_probe.tables.headers import TOP_ROWS, Header, find_header

_SEPARATORS = ",;\t"
_NO_SEPARATOR = "\x1f"
_ENDINGS: list[list[str]] = [[], ["```"]]  # a blank line; the fence of a table from Markdown
_MAX_CELL_CHARACTERS = 2**30


def text_grid(path: Path, wanted: Sequence[str]) -> pl.DataFrame:
    """The header and the rows below it, with their numbers in ROW."""
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    headers = {
        separator: find_header(list(islice(_records(path, separator), TOP_ROWS)), wanted)
        for separator in _SEPARATORS
    }
    separator, header = max(headers.items(), key=lambda item: _fit(item[1]))
    width = len(header.cells)
    # Only a header typed as "a, b, c" shows that spaces after separators are no part of the cells.
    spaced = width > 1 and all(cell.startswith(" ") for cell in header.cells[1:] if cell)
    if width == 1:
        separator = _NO_SEPARATOR
    rows = list(_records(path, separator, spaced=spaced, strict_from=header.index))[header.index :]
    while rows and rows[-1] in _ENDINGS:
        rows.pop()
    _refuse_long_rows(rows, header, path.name)
    columns = islice(zip_longest(*rows), width)
    grid = pl.DataFrame([pl.Series(str(n), cells, pl.String) for n, cells in enumerate(columns)])
    grid = grid.select(unguard(pl.all()).name.keep())
    return grid.with_row_index(ROW, offset=header.index + 1)


def _fit(header: Header) -> tuple[int, bool, int, int]:
    return (
        header.matches,
        len(header.cells) > 1 or header.matches > 0,
        -header.index,
        len(header.cells),
    )


def _records(
    path: Path, separator: str, *, spaced: bool = False, strict_from: int | None = None
) -> Iterator[list[str]]:
    """The file's rows. From row `strict_from` on, a stray quote is an error."""
    done = 0
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for strict, count in ((False, strict_from), (True, None)):
                rows = csv.reader(file, delimiter=separator, skipinitialspace=spaced, strict=strict)
                for row in islice(rows, count):
                    done += 1
                    yield row
    except UnicodeDecodeError:
        raise InputError(f'{path.name} is not UTF-8 text. Save it again as "CSV UTF-8".') from None
    except csv.Error:
        raise InputError(
            f"{path.name}, row {done + 1}: a cell opens with a quotation mark but does not end "
            'with one. Put the whole cell in quotes, and double each quote inside it ("").'
        ) from None


def _refuse_long_rows(rows: list[list[str]], header: Header, origin: str) -> None:
    faults, width = Faults(origin), len(header.cells)
    for number, row in enumerate(rows, header.index + 1):
        if len(row) > width and any(cell.strip() for cell in row[width:]):
            faults.add(
                number,
                f"more cells than the {width} of the header (row {header.index + 1}). "
                "Put text that holds a separator in quotes, or name the extra column.",
            )
    faults.raise_any()


def sheet_grid(path: Path, wanted: Sequence[str], sheet: str | None) -> pl.DataFrame:
    """The same for the named sheet, or for the one that has the wanted columns."""
    try:
        book = fastexcel.read_excel(path)
        name, header = _choose_sheet(book, wanted, sheet, path.name)
        texts, numbers = (_cells(book, name, kind) for kind in ("string", "float"))
    except fastexcel.FastExcelError:
        raise InputError(
            f"{path.name} is not a workbook that can be read. Save it again as .xlsx, "
            "with no password."
        ) from None
    grid = pl.DataFrame([_with_all_digits(texts[name], numbers[name]) for name in texts.columns])
    return grid.with_row_index(ROW, offset=1).slice(header.index)


def _choose_sheet(
    book: fastexcel.ExcelReader, wanted: Sequence[str], sheet: str | None, origin: str
) -> tuple[str, Header]:
    names = [name for name in book.sheet_names if sheet is None or fold(name) == fold(sheet)]
    if sheet and not names:
        raise InputError(
            f'{origin} has no sheet "{sheet}". Its sheets are: {", ".join(book.sheet_names)}.'
            + did_you_mean(sheet, book.sheet_names)
        )
    headers = {
        name: find_header(_cells(book, name, "string", TOP_ROWS).rows(), wanted) for name in names
    }
    ranks = {name: (h.matches, min(len(h.cells), 2)) for name, h in headers.items()}
    best = [name for name in names if ranks[name] == max(ranks.values())]
    if len(best) > 1 and (headers[best[0]].matches or not wanted):
        raise InputError(
            f"{origin} has a table on each of these sheets: {', '.join(best)}. "
            "Save the one that you mean as a file of its own."
        )
    return best[0], headers[best[0]]


def _cells(
    book: fastexcel.ExcelReader, name: str, kind: fastexcel.DType, rows: int | None = None
) -> pl.DataFrame:
    # Without skip_rows=0, empty rows at the top would go, and the row numbers with them.
    return book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind).to_polars()


def _with_all_digits(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel rounds a number to nine decimals when it makes text of it."""
    rounded = (texts.cast(pl.Float64, strict=False) - numbers).abs().is_between(0, 1e-9, "right")
    return numbers.cast(pl.String).zip_with(rounded.fill_null(False), texts)
