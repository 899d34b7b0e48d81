"""From any source's listing to checked faces: choosing rows, ids, levels and images."""

import re
import unicodedata
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from hashlib import sha256

import polars as pl
from PIL import Image

from llava_probe.errors import InputError, did_you_mean
from llava_probe.stimuli.sources import list_faces
from llava_probe.stimuli.sources.listing import Listing, Row, spellings
from llava_probe.study import Study
from llava_probe.study.stimuli import Faces
from llava_probe.tables import ROW, Faults, fold, is_missing, match_levels

MAX_FACES = 20_000
_MAX_ID_BYTES = 200
_DECODERS = 4
_UNSAFE_ID = re.compile(r'[/\\:*?"<>|\x00-\x1f]|^\.|\.$')
# Windows' devices, and the name of the ad that has no portrait.
_RESERVED_ID = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|no-face", re.IGNORECASE)


@dataclass(frozen=True)
class Face:
    id: str
    attributes: dict[str, str | None]
    load: Callable[[], Image.Image]


def load_faces(study: Study, *, images: bool = True) -> list[Face]:
    """The study's faces in their source's order, with every fault of theirs raised at once.

    `attributes` has the study's attributes and its `matched_by` column. An optional attribute or
    `matched_by` is left out if no face has it, and is None for single faces that lack it.
    Without `images`, none is downloaded or checked.
    """
    listing = list_faces(study)
    table = _choose(listing.table, study.faces, listing.faults)
    columns = _attributes(table, study, listing.faults)
    rows = table.rows(named=True)
    ids = _check_ids(rows, listing.faults)
    if images and listing.download:
        listing.download()
    if images and listing.from_files:
        _check_images(rows, listing)
    listing.faults.raise_any()
    return [
        Face(id, {name: cells[n] for name, cells in columns.items()}, partial(listing.image, row))
        for n, (id, row) in enumerate(zip(ids, rows, strict=True))
    ]


def _choose(table: pl.DataFrame, faces: Faces, faults: Faults) -> pl.DataFrame:
    for column, values in faces.where.items():
        known = dict(zip(values, values, strict=True))
        known |= {k: v for k, v in faces.spellings.get(column, {}).items() if v in values}
        matched = match_levels(table[column], known)
        for value in sorted(set(values) - set(matched)):
            near = did_you_mean(value, table[column].cast(pl.String).drop_nulls().unique())
            faults.add(None, f'no face has {column} "{value}", which faces.where asks for.{near}')
        table = table.filter(matched.is_not_null())
    if faces.ids:
        matched = match_levels(table["face"], faces.ids)
        for id in sorted(set(faces.ids) - set(matched)):
            near = did_you_mean(id, table["face"].drop_nulls())
            faults.add(None, f'there is no face "{id}", which faces.ids lists.{near}')
        table = table.filter(matched.is_not_null())
    table = table.slice(0, faces.limit)
    if table.height > MAX_FACES:
        raise InputError(
            f"{faults.origin} has {table.height:,} faces, and a study takes {MAX_FACES:,} at most. "
            "Choose some with faces.limit, faces.where or faces.ids."
        )
    if table.is_empty():
        faults.raise_any()
        raise InputError(f"{faults.origin} has no faces. Add some, or name another source.")
    return table


def _attributes(table: pl.DataFrame, study: Study, faults: Faults) -> dict[str, list[str | None]]:
    columns = {}
    for name, attribute in study.attributes.items():
        if name in table.columns:
            cells = faults.levels(
                table, name, spellings(study, name), allow_missing=attribute.optional
            )
            columns[name] = cells.to_list()
    if (name := study.faces.matched_by or "") and name in table.columns:
        sets = [cell for cell in table[name].cast(pl.String) if not is_missing(cell)]
        first_spellings = {fold(cell): cell.strip() for cell in reversed(sets)}
        columns[name] = match_levels(table[name], first_spellings).to_list()
    return {name: cells for name, cells in columns.items() if any(cells)}


def _check_ids(rows: list[Row], faults: Faults) -> list[str]:
    ids = [unicodedata.normalize("NFC", (row["face"] or "").strip()) for row in rows]
    seen: dict[str, Row] = {}
    for id, row in zip(ids, rows, strict=True):
        # Some file systems ignore case.
        earlier = seen.setdefault(id.casefold(), row)
        if not id:
            faults.add(row[ROW], "the face has no id. Fill it in, or delete the row.")
        elif _UNSAFE_ID.search(id) or _RESERVED_ID.fullmatch(id):
            faults.add(row[ROW], f'the id "{id}" is not safe as a file name. Choose another.')
        elif len(id.encode()) > _MAX_ID_BYTES:
            faults.add(
                row[ROW], f'the id "{id[:40]}..." is over {_MAX_ID_BYTES} bytes. Shorten it.'
            )
        elif earlier is not row:
            faults.add(row[ROW], f'the id "{id}" is also that of {_name(earlier)}. Change one.')
    return ids


def _check_images(rows: list[Row], listing: Listing) -> None:
    def fingerprint(row: Row) -> tuple[tuple[int, int], bytes] | None:
        try:
            image = listing.image(row)
        except InputError as error:
            listing.faults.add(row[ROW], str(error))
            return None
        return image.size, sha256(image.tobytes()).digest()

    seen: dict[object, Row] = {}
    with ThreadPoolExecutor(_DECODERS) as pool:
        for row, pixels in zip(rows, pool.map(fingerprint, rows), strict=True):
            if pixels and (earlier := seen.setdefault(pixels, row)) is not row:
                message = f'"{row["face"]}" has the same image as {_name(earlier)}. Remove one.'
                listing.faults.add(row[ROW], message)


def _name(row: Row) -> str:
    return f"row {row[ROW]}" if row[ROW] else f'"{row["file"]}"'
