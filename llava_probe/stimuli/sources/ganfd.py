"""The GAN Face Database as it is downloaded, with the selection of data/ganfd.toml."""

import tomllib
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

import polars as pl

from llava_probe.errors import InputError
from llava_probe.stimuli.places import DATA
from llava_probe.stimuli.sources.finder import Finder
from llava_probe.stimuli.sources.listing import Listing, Row, named_columns
from llava_probe.study import Study
from llava_probe.tables import ROW, Faults, fold, is_missing, read_table

_RECIPE: dict[str, Any] = tomllib.loads((DATA / "ganfd.toml").read_text(encoding="utf-8"))
_GROUP, _SHARE, _RANK = _RECIPE["group"], _RECIPE["share"], _RECIPE["rank"]

Rated = list[tuple[float, str, int]]  # rating, id, row


def find_ratings(path: Path) -> Path | None:
    """The database's table, if the path is that table or a folder that holds it."""
    name = _RECIPE["table"]
    if path.is_file():
        return path if path.name == name else None
    return min(
        (found for depth in range(3) for found in path.glob("*/" * depth + name)), default=None
    )


def listing(study: Study, ratings: Path, folder: Path) -> Listing:
    faults, ids = Faults(ratings.name), study.faces.ids
    headers = [_RECIPE["id"], _GROUP["column"], _SHARE["column"], *_GROUP["rated_in"].values()]
    groups = _group(read_table(ratings, headers, numbered=True), ids, faults)
    rows = []
    for group, side in product(_GROUP["rated_in"], [_SHARE["below"], _SHARE["above"]]):
        rated = sorted(groups[group, side["level"]])
        levels = {_GROUP["attribute"]: group, _SHARE["attribute"]: side["level"]}
        for level, end in _ends(rated, bool(ids), f"{group} {side['level']}", faults).items():
            cells = levels | {_RANK["attribute"]: level}
            rows += [{ROW: row, "face": id, **cells} for _, id, row in end]
    faults.raise_any()
    if not rows:
        raise InputError(f"{ratings.name} has none of the faces that faces.ids lists.")
    table = named_columns(study, pl.DataFrame(rows), ratings.name)
    finder = Finder(Path(study.faces.images or folder), study.faces.pattern)
    return Listing(table, finder.image, faults)


def _group(
    table: pl.DataFrame, ids: list[str] | None, faults: Faults
) -> dict[tuple[str, str], Rated]:
    """The faces that raters put clearly into a group."""
    listed = {fold(id) for id in ids or ()}
    groups = defaultdict(list)
    for row in table.iter_rows(named=True):
        id = (row[_RECIPE["id"]] or "").strip()
        if listed and fold(id) not in listed:
            continue
        guess = fold(row[_GROUP["column"]] or "")
        group = next((name for name in _GROUP["rated_in"] if fold(name) == guess), None)
        side = _side(_number(row, _SHARE["column"], faults))
        rating = _number(row, _GROUP["rated_in"][group], faults) if group else None
        if group and side and rating is not None:
            groups[group, side].append((rating, id, row[ROW]))
        elif listed:
            faults.add(
                row[ROW], f'raters put "{id}" in none of the groups. Drop it from faces.ids.'
            )
    return groups


def _side(share: float | None) -> str | None:
    if share is not None and share < _SHARE["below"]["cut"]:
        return str(_SHARE["below"]["level"])
    if share is not None and share > _SHARE["above"]["cut"]:
        return str(_SHARE["above"]["level"])
    return None


def _number(row: Row, column: str, faults: Faults) -> float | None:
    try:
        return None if is_missing(row[column]) else float(row[column].replace(",", "."))
    except ValueError:
        faults.add(row[ROW], f'{column} "{row[column]}" is not a number. Download the table again.')
        return None


def _ends(rated: Rated, listed: bool, group: str, faults: Faults) -> dict[str, Rated]:
    """The lowest and highest rated of a group: a few of each, or the halves of a user's list."""
    count = len(rated) // 2 if listed else _RANK["count"]
    if listed and len(rated) % 2:
        faults.add(None, f'faces.ids has {len(rated)} of "{group}". List an even number, to halve.')
    elif len(rated) < 2 * count:
        faults.add(None, f'only {len(rated)} faces are "{group}", of the {2 * count} needed.')
    return {_RANK["lowest"]: rated[:count], _RANK["highest"]: rated[len(rated) - count :]}
