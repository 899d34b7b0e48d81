"""Matching typed cells to known spellings, and saying which rows are at fault."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

import polars as pl

from llava_probe.errors import InputError, did_you_mean

ROW = "#row"
MAX_FAULTS_SHOWN = 50
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}

Levels = Iterable[str] | Mapping[str, str]


def fold(text: str) -> str:
    """What is left of a name without its case, padding, underscores and a number's ".0"."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("_", " ").replace("−", "-")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(text.split()))


def is_missing(cell: object) -> bool:
    """Whether a cell is empty, or says so as R, pandas and Excel do. Not for free text."""
    return cell is None or fold(str(cell)) in _MISSING


def match_levels(cells: pl.Series, levels: Levels) -> pl.Series:
    """Each cell as the level that it spells, up to `fold`; null where it spells none.

    `cells` may have any type. `levels` lists the levels, or maps spellings to them.
    """
    exact = _spellings(levels)
    folded = {fold(spelling): level for spelling, level in exact.items()}
    texts = cells.cast(pl.String)
    seen = texts.drop_nulls().unique()
    found = pl.Series([exact.get(text, folded.get(fold(text))) for text in seen], dtype=pl.String)
    return texts.replace_strict(seen, found, default=None, return_dtype=pl.String)


def _spellings(levels: Levels) -> Mapping[str, str]:
    return levels if isinstance(levels, Mapping) else {level: level for level in levels}


class Faults:
    """All that is wrong with one table, kept until it can be told at once."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self._found: list[tuple[int, str]] = []

    def add(self, row: int | None, message: str) -> None:
        """Note a fault of a row (a value of the ROW column), or with None of the whole table."""
        self._found.append((row or 0, message))

    def levels(
        self, table: pl.DataFrame, column: str, levels: Levels, *, allow_missing: bool = False
    ) -> pl.Series:
        """`match_levels` on a column of a numbered table, noting each cell that matches nothing.

        With `allow_missing`, a cell that `is_missing` is null and no fault.
        """
        spellings = _spellings(levels)
        matched = match_levels(table[column], spellings)
        unmatched = table.filter(matched.is_null()).group_by(pl.col(column).cast(pl.String))
        for cell, rows in unmatched.agg(ROW).iter_rows():
            if not (allow_missing and is_missing(cell)):
                message = _unknown_level(column, (cell or "").strip(), list(spellings))
                self._found += [(row, message) for row in rows]
        return matched

    def raise_any(self) -> None:
        """Raise one InputError with a line for each distinct fault, if there is any."""
        rows_of: dict[str, list[int]] = {}
        for row, message in sorted(self._found):
            rows_of.setdefault(message, []).append(row)
        lines = [
            f"{self.origin}{_name_rows(rows)}: {_visible(text)}" for text, rows in rows_of.items()
        ]
        if len(lines) > MAX_FAULTS_SHOWN:
            lines[MAX_FAULTS_SHOWN:] = [f"... and {len(lines) - MAX_FAULTS_SHOWN:,} more."]
        if lines:
            raise InputError("\n".join(lines))


def _unknown_level(column: str, cell: str, known: list[str]) -> str:
    if not cell:
        return f"{column} is empty. Give one of: {', '.join(known)}."
    shown = cell if len(cell) <= 60 else f"{cell[:60]}..."
    return f'{column} "{shown}" is not one of: {", ".join(known)}.{did_you_mean(shown, known)}'


def _visible(text: str) -> str:
    """The text with a cell's line breaks and terminal codes spelled out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _name_rows(rows: list[int]) -> str:
    if not any(rows):
        return ""
    more = f" and {len(rows) - 10:,} more" if len(rows) > 10 else ""
    return f", row{'s' if len(rows) > 1 else ''} {', '.join(map(str, rows[:10]))}{more}"
