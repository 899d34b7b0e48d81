"""What every source of faces gives, and how its columns get the study's names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from PIL import Image

from llava_probe.errors import InputError
from llava_probe.study import Study
from llava_probe.study.base import require_known
from llava_probe.tables import ROW, Faults, fold

Row = dict[str, Any]


@dataclass(frozen=True)
class Listing:
    """Faces as their source lists them, not yet checked."""

    table: pl.DataFrame  # ROW (0 where the source has no rows), face, and `named_columns`
    image: Callable[[Row], Image.Image]
    faults: Faults
    from_files: bool = True
    download: Callable[[], None] | None = None  # to be called before `image`


def check_keys(study: Study) -> None:
    """Refuse keys of [faces] that name what the study does not have."""
    faces = study.faces
    try:
        for name in faces.columns:
            require_known("faces.columns:", name, ["file", "image", *_names(study)])
        for name, levels in faces.spellings.items():
            require_known("faces.spellings: attribute", name, study.attributes)
            for level in levels.values():
                require_known(f"faces.spellings.{name}:", level, study.attributes[name].levels)
    except ValueError as error:
        raise InputError(str(error)) from None


def spellings(study: Study, attribute: str) -> dict[str, str]:
    """Each way to write a level of the attribute, and that level."""
    levels = study.attributes[attribute].levels
    return dict(zip(levels, levels, strict=True)) | study.faces.spellings.get(attribute, {})


def wanted_columns(study: Study, *extra: str) -> tuple[list[str], list[str]]:
    """The headers that a source must have and those that it may have, as it spells them."""
    faces = study.faces
    needed = [name for name, attribute in study.attributes.items() if not attribute.optional]
    required = [faces.columns.get(name, name) for name in [*needed, *faces.where, *faces.columns]]
    return required, [faces.columns.get(name, name) for name in [*extra, *_names(study)]]


def named_columns(study: Study, table: pl.DataFrame, origin: str, *extra: str) -> pl.DataFrame:
    """ROW, and as text those columns of the table that the study uses, under its names."""
    headers = {fold(header): header for header in table.columns} | {h: h for h in table.columns}
    require_columns(wanted_columns(study)[0], table.columns, origin)
    columns = [table[ROW]]
    for name in dict.fromkeys([*extra, *_names(study), *study.faces.where]):
        header = study.faces.columns.get(name, name)
        if found := headers.get(header) or headers.get(fold(header)):
            columns.append(table[found].cast(pl.String).alias(name))
    return pl.DataFrame(columns)


def require_columns(required: Sequence[str], headers: Sequence[str], origin: str) -> None:
    has = [header for header in headers if header != ROW]
    missing = [name for name in dict.fromkeys(required) if fold(name) not in map(fold, has)]
    if missing:
        raise InputError(
            f"The study needs {', '.join(missing)}, but {origin} has only: {', '.join(has)}. "
            "Use other faces, or match the names in faces.columns."
        )


def _names(study: Study) -> list[str]:
    return ["face", *study.attributes, *filter(None, [study.faces.matched_by])]
