"""Illustrated portraits in matched sets, drawn from data/drawn.toml."""

import tomllib
from functools import cache
from itertools import product
from typing import Any

import polars as pl
from PIL import Image

from llava_probe.stimuli.images import GREY
from llava_probe.stimuli.places import DATA
from llava_probe.stimuli.shapes import Contour, fill, outline
from llava_probe.stimuli.sources.listing import Listing, named_columns
from llava_probe.study import Study
from llava_probe.tables import ROW, Faults

NOTE = (
    "The faces are simple drawings, only for trying the tool. "
    "These results say nothing about how a model treats real faces."
)
_PIXELS, _UNITS = 600, 160

Traits = tuple[tuple[str, str], ...]  # (column, value)


def listing(study: Study) -> Listing:
    traits = _art()["traits"]
    rows = [dict(zip(traits, values, strict=True)) for values in product(*traits.values())]
    ids = ["-".join(row.values()).lower() for row in rows]
    table = pl.DataFrame(rows).with_columns(face=pl.Series(ids)).with_row_index(ROW, offset=1)
    return Listing(
        named_columns(study, table, "drawn"),
        lambda row: _portrait(tuple(rows[row[ROW] - 1].items())).copy(),
        Faults("drawn"),
        from_files=False,
    )


@cache
def _art() -> dict[str, Any]:
    return tomllib.loads((DATA / "drawn.toml").read_text(encoding="utf-8"))


@cache
def _portrait(traits: Traits) -> Image.Image:
    art = _art()
    colours, parts = dict(art["colours"]), ["everyone"]
    for column, value in traits:
        trait = art["traits"][column][value]
        colours |= trait.get("colours", {})
        parts += trait.get("parts", [])
        parts += [part for _, other in traits for part in trait.get(f"if_{other}", [])]
    image = Image.new("RGB", (_PIXELS, _PIXELS), GREY)
    layers = [layer for part in parts for layer in art["parts"][part]]
    for _, colour, sides, path in sorted(layers, key=lambda layer: layer[0]):
        fill(image, _contours(path, sides), colours[colour])
    return image


@cache
def _contours(path: str, sides: int) -> list[Contour]:
    contours = outline(path, (_PIXELS / 2, 0), _PIXELS / _UNITS)
    mirrored = [(contour[::-1] - (_PIXELS, 0)) * (-1, 1) for contour in contours]
    return contours + mirrored if sides == 2 else contours
