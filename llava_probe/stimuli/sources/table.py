"""The user's table: a row for each face, with its id or its file, and its attributes."""

from pathlib import Path

import polars as pl

from llava_probe.errors import InputError
from llava_probe.stimuli.sources.finder import Finder, as_path, id_from
from llava_probe.stimuli.sources.listing import Listing, named_columns, wanted_columns
from llava_probe.study import Study
from llava_probe.tables import Faults, read_table


def inside(folder: Path) -> Path | None:
    """The table that a folder of faces has of itself, if it has one."""
    names = ("faces.csv", "faces.tsv", "faces.xlsx")
    found = [folder / name for name in names if (folder / name).is_file()]
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Name one.")
    return found[0] if found else None


def listing(study: Study, path: Path) -> Listing:
    faces = study.faces
    read = read_table(path, *wanted_columns(study, "file"), numbered=True, sheet=faces.sheet)
    table = named_columns(study, read, path.name, "file")
    if "face" not in table.columns:
        if "file" not in table.columns:
            raise InputError(
                f'{path.name} has neither a column "file" nor a column "face". '
                "Add one, or give its header in faces.columns."
            )
        ids = [id_from(as_path(cell or "")) for cell in table["file"]]
        table = table.with_columns(face=pl.Series(ids, dtype=pl.String))
    finder = Finder(Path(faces.images or path.parent), faces.pattern)
    return Listing(table, finder.image, Faults(path.name))
