"""Writing a table whole or not at all, with its text kept as text."""

import math
import warnings
from datetime import datetime
from io import BytesIO
from pathlib import Path

import polars as pl
import polars.selectors as cs
import xlsxwriter

from llava_probe.errors import InputError
from llava_probe.files import buffered
from llava_probe.tables.formulas import guard

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".dta")
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_575, 16_384, 32_767
_STATA_WIDTH = 64
_STATA_STAMP = datetime(2000, 1, 1)  # Fixed, so that the same table gives the same bytes.
# Numbers that read back as the same text, so not "007" or "1.50".
_PLAIN_NUMBER = r"^(0|-?[1-9][0-9]{0,8}|-?(0|[1-9][0-9]{0,5})\.[0-9]{0,8}[1-9])$"


def check_writable(path: Path) -> None:
    """Refuse a name that `write_table` would refuse, for callers with slow work to do first."""
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise InputError(f"Cannot write a table to {path}. Name a {', '.join(_SUFFIXES)} file.")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Write CSV, TSV, Excel, Parquet or Stata, by the suffix. `read_table` gives the text back."""
    check_writable(path)
    try:
        with buffered(path) as draft:
            match path.suffix.lower():
                case ".parquet":
                    frame.write_parquet(draft)
                case ".xlsx":
                    _write_workbook(_flat(frame, path), draft)
                case ".dta":
                    _write_stata(_flat(frame, path), draft)
                case suffix:
                    _write_text(_flat(frame, path), draft, "," if suffix == ".csv" else "\t")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def _flat(frame: pl.DataFrame, path: Path) -> pl.DataFrame:
    """The frame with only numbers, truth values and text."""
    for name, dtype in frame.schema.items():
        if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
            raise InputError(f'{path.name} cannot hold the column "{name}". Write .parquet.')
    durations = frame.with_columns(cs.duration().dt.to_string())
    return durations.with_columns((~cs.numeric() & ~cs.boolean()).cast(pl.String))


def _write_text(frame: pl.DataFrame, file: BytesIO, separator: str) -> None:
    guarded = frame.with_columns(guard(cs.string().as_expr()).name.keep())
    guarded.columns = pl.select(guard(pl.lit(pl.Series(frame.columns)))).to_series().to_list()
    # In a table of one column, a bare empty cell would be a blank line.
    guarded.write_csv(file, separator=separator, null_value='""' if frame.width == 1 else "")


def _write_stata(frame: pl.DataFrame, file: BytesIO) -> None:
    import pandas  # Slow to import, and only this needs it.

    frame = frame.with_columns(cs.string().fill_null(""), cs.boolean().cast(pl.Int8))
    # A string of fixed width would pad every cell to the longest.
    long = [c.name for c in frame.select(cs.string()) if (c.str.len_bytes() > _STATA_WIDTH).any()]
    with warnings.catch_warnings(action="ignore", category=pandas.errors.InvalidColumnName):
        pandas.DataFrame({cells.name: cells.to_numpy() for cells in frame}).to_stata(
            file, write_index=False, version=118, convert_strl=long, time_stamp=_STATA_STAMP
        )


def _write_workbook(frame: pl.DataFrame, file: BytesIO) -> None:
    longest = [cells.str.len_chars().max() for cells in frame.select(cs.string())]
    too_long = any(isinstance(length, int) and length > _EXCEL_CHARACTERS for length in longest)
    if too_long or frame.height > _EXCEL_ROWS or frame.width > _EXCEL_COLUMNS:
        raise InputError(
            f"Excel holds at most {_EXCEL_ROWS:,} rows, {_EXCEL_COLUMNS:,} columns and "
            f"{_EXCEL_CHARACTERS:,} characters in a cell. Write .csv or .parquet."
        )
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for column, cells in enumerate(frame):
            sheet.write_string(0, column, cells.name, book.add_format({"bold": True}))
            if cells.dtype == pl.String and cells.str.contains(_PLAIN_NUMBER).all():
                cells = cells.cast(pl.Float64)
            for row, cell in enumerate(cells, 1):
                if isinstance(cell, str) or (isinstance(cell, float) and not math.isfinite(cell)):
                    sheet.write_string(row, column, str(cell))  # `write` would look for formulas.
                else:
                    sheet.write(row, column, cell)
