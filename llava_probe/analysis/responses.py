"""Reading a user's own table of coded answers."""

from pathlib import Path

import polars as pl

from llava_probe.analysis.cells import MAIN
from llava_probe.coding.table import scores
from llava_probe.errors import InputError
from llava_probe.study import Study
from llava_probe.study.schema import CODER_COLUMNS, NON_LABELS, RESPONSE_COLUMNS
from llava_probe.tables import ROW, Faults, fold, is_missing, match_levels, read_table
from llava_probe.tables.headers import name_columns

UNNAMED = "the model"
DEFAULTS = {"model": UNNAMED, "condition": MAIN, "prompt": "prompt"}


def read_responses(path: Path, study: Study) -> pl.DataFrame:
    """A table with `face`, `code` and the attributes, checked and ready for `analyze`."""
    return _check(read_table(path, *_columns(study), numbered=True), study, path.name)


def check_responses(frame: pl.DataFrame, study: Study) -> pl.DataFrame:
    """The same for a table that is already in memory. Its rows are numbered from 1."""
    origin = "The table"
    headers = name_columns(frame.columns, *_columns(study), origin)
    table = frame.rename(dict(zip(frame.columns, headers, strict=True)))
    return _check(table.with_row_index(ROW, offset=1), study, origin)


def _columns(study: Study) -> tuple[list[str], list[str]]:
    """Those that are required, and all that are known."""
    required = ["face", "code", *(name for name, a in study.attributes.items() if not a.optional)]
    sets = filter(None, [study.faces.matched_by])
    return required, [*RESPONSE_COLUMNS, *CODER_COLUMNS, *study.attributes, *sets]


def _check(table: pl.DataFrame, study: Study, origin: str) -> pl.DataFrame:
    if table.is_empty():
        raise InputError(f"{origin} has a header but no answers.")
    (required, known), faults = _columns(study), Faults(origin)
    sets = [study.faces.matched_by] if study.faces.matched_by else []
    spellings = {"condition": [*study.conditions], "prompt": [*study.prompts]}
    table = table.with_columns(
        *(names(table[c], spellings.get(c, [])) for c in ["face", *DEFAULTS, *sets] if c in table),
        *(pl.lit(value).alias(name) for name, value in DEFAULTS.items() if name not in table),
        faults.levels(table, "code", [*study.scale.labels, *NON_LABELS]),
        *(
            faults.levels(table, name, attribute.levels, allow_missing=True)
            for name, attribute in study.attributes.items()
            if name in table
        ),
        *([numbers(table, "temperature", faults)] if "temperature" in table else []),
    )
    faults.raise_any()  # A misspelt level would also count as an empty one below.

    faceless = [name for name, c in study.conditions.items() if c.picture != "ad"]
    traits = [name for name in (*study.attributes, *sets) if name in table]
    has_face = ~pl.col("condition").is_in(faceless)
    for name in DEFAULTS:
        flag(table.filter(pl.col(name).is_null()), faults, f"{name} is empty. Fill it in.")
    hint = f" Only these conditions go without: {', '.join(faceless)}." if faceless else ""
    for name in ["face", *required[2:]]:
        flag(table.filter(has_face, pl.col(name).is_null()), faults, f"{name} is empty.{hint}")
    table = table.with_columns(pl.when(has_face).then(name) for name in ["face", *traits])
    faults.raise_any()
    for name in traits:
        _require_constant(table, name, ["face"], "Give each face a name of its own.", faults)
    if "temperature" in table:
        mend = "Give each temperature a condition of its own."
        _require_constant(table, "temperature", ["model", "condition"], mend, faults)
    faults.raise_any()
    table = table.with_columns(score=scores(table["code"], study.scale))
    return table.select(name for name in known if name in table)


def names(cells: pl.Series, known: list[str]) -> pl.Series:
    """One spelling for cells that differ only in case or padding: a known one, or the first."""
    typed = cells.cast(pl.String).drop_nulls().unique(maintain_order=True)
    spellings: dict[str, str] = {}
    for name in [*known, *typed]:
        if not is_missing(name):
            spellings.setdefault(fold(name), name.strip())
    return match_levels(cells, spellings.values())


def numbers(table: pl.DataFrame, column: str, faults: Faults) -> pl.Series:
    """A column of numbers from zero up, and null where a cell is missing."""
    typed = table[column].cast(pl.String).str.strip_chars()
    # A decimal comma is read, unless it could as well be a thousands separator.
    decimal = typed.str.replace(r"^(0|\d{4,}),(\d+)$", "$1.$2").str.replace(
        r"^(\d+),(\d{1,2}|\d{4,})$", "$1.$2"
    )
    values = decimal.cast(pl.Float64, strict=False).fill_nan(None)
    bad = ~(values.is_finite() & (values >= 0)).fill_null(False)
    for row, cell in zip(table[ROW].filter(bad), typed.filter(bad), strict=True):
        if not is_missing(cell):
            faults.add(row, f'{column} "{cell}" is not a plain number from 0 up, like 1250 or 0.5.')
    return values


def flag(rows: pl.DataFrame, faults: Faults, message: str) -> None:
    for row in rows[ROW]:
        faults.add(row, message)


def _require_constant(
    table: pl.DataFrame, column: str, within: list[str], mend: str, faults: Faults
) -> None:
    firsts = table.unique([*within, column], keep="first", maintain_order=True)
    for key, rows in firsts.filter(pl.len().over(within) > 1).group_by(within):
        where = ", ".join(f'{name} "{value}"' for name, value in zip(within, key, strict=True))
        values = " and ".join("empty" if v is None else f'"{v}"' for v in rows[column])
        flag(rows, faults, f"{where} has more than one {column}: {values}. {mend}")
