"""Reading a table as people save it."""

import struct
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from llava_probe.errors import InputError
from llava_probe.tables.cells import ROW
from llava_probe.tables.grids import sheet_grid, text_grid
from llava_probe.tables.headers import name_columns

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_table(
    path: Path,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    numbered: bool = False,
    sheet: str | None = None,
) -> pl.DataFrame:
    """Read a CSV, TSV, Excel, Parquet or Stata file.

    Parquet and Stata keep their types. All else comes back as String columns with the cells
    unaltered ("007", "NA", padding, line breaks); an empty cell is null. Headers that match
    `required` or `optional` up to `fold` take that spelling. Titles above the header are left out,
    and so are empty rows, unless the table has one column, where they are its empty cells.

    With `numbered`, a first column, ROW, holds each row's number as a spreadsheet shows it.
    """
    # Optional names seldom help to find the header, and an answer that lists them would mislead.
    suffix, wanted = path.suffix.lower(), required or optional
    try:
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        if suffix == ".parquet":
            table = _read_parquet(path, required, optional)
        elif suffix == ".dta":
            table = _read_stata(path, required, optional)
        elif suffix in TEXT_SUFFIXES:
            table = _tidy(text_grid(path, wanted), required, optional, path.name)
        elif suffix in WORKBOOK_SUFFIXES:
            table = _tidy(sheet_grid(path, wanted, sheet), required, optional, path.name)
        else:
            raise InputError(f"{path.name} is not a .csv, .tsv, .xlsx, .parquet or .dta table.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    return table if numbered else table.drop(ROW)


def _read_parquet(path: Path, required: Sequence[str], optional: Sequence[str]) -> pl.DataFrame:
    try:
        table = pl.read_parquet(path, glob=False)
    except pl.exceptions.PolarsError:
        raise InputError(f"{path.name} is damaged, or is not Parquet. Save it again.") from None
    table.columns = name_columns(table.columns, required, optional, path.name)
    return table.with_row_index(ROW, offset=1)


def _read_stata(path: Path, required: Sequence[str], optional: Sequence[str]) -> pl.DataFrame:
    """The stored values, not their value labels, which need not be distinct."""
    import pandas  # Slow to import, and only this needs it.

    try:
        frame = pandas.read_stata(path, convert_categoricals=False, convert_dates=False)
    except (ValueError, struct.error, StopIteration):
        raise InputError(f"{path.name} is damaged, or is not Stata. Save it again.") from None
    table = pl.DataFrame({name: frame[name].to_numpy() for name in frame}, nan_to_null=True)
    table.columns = name_columns(table.columns, required, optional, path.name)
    return table.with_row_index(ROW, offset=1)


def _tidy(
    grid: pl.DataFrame, required: Sequence[str], optional: Sequence[str], origin: str
) -> pl.DataFrame:
    """Name the columns after the grid's first row, and drop the rows and columns with nothing."""
    used = [cells for cells in grid.drop(ROW) if (cells.str.strip_chars() != "").any()]
    if not used:
        raise InputError(f"{origin} is empty. It needs a header, and rows below it.")
    names = name_columns([cells[0] for cells in used], required, optional, origin)
    columns = [cells.replace("", None).alias(name) for cells, name in zip(used, names, strict=True)]
    table = pl.DataFrame([grid[ROW], *columns]).slice(1)
    if len(used) == 1:
        return table
    return table.filter(pl.any_horizontal(pl.exclude(ROW).str.strip_chars() != ""))
