"""Images in folders named after their levels: old/tall/1.jpg, old_tall/1.jpg or age=old/1.jpg."""

import re
from pathlib import Path, PurePosixPath

import polars as pl

from llava_probe.stimuli.sources.finder import Finder, id_from, image_files
from llava_probe.stimuli.sources.listing import Listing, named_columns, spellings
from llava_probe.study import Study
from llava_probe.tables import ROW, Faults, fold

Known = dict[str, dict[str, str]]  # attribute: folded spelling: level


def listing(study: Study, folder: Path) -> Listing:
    faults = Faults(f"{folder.resolve().name}/")
    known = {
        name: {fold(spelling): level for spelling, level in spellings(study, name).items()}
        for name in study.attributes
    }
    files = image_files(folder)
    parents = dict.fromkeys(file.parent for file in files)
    cells = {parent: _read_names(parent, known, study, faults) for parent in parents}
    rows = [
        {ROW: 0, "face": id_from(file), "file": str(file), **levels}
        for file in files
        if (levels := cells[file.parent]) is not None
    ]
    names = ["face", "file", *known, *filter(None, [study.faces.matched_by])]
    table = pl.DataFrame(rows, schema={ROW: pl.UInt32, **dict.fromkeys(names, pl.String)})
    table = named_columns(study, table, faults.origin, "file")
    return Listing(table, Finder(folder, study.faces.pattern).image, faults)


def _read_names(
    parent: PurePosixPath, known: Known, study: Study, faults: Faults
) -> dict[str, str] | None:
    """What the folders on a path say, or None after noting why that is not clear."""
    columns = {fold(name): name for name in [*known, study.faces.matched_by] if name}
    found: dict[str, set[str]] = {name: set() for name in columns.values()}
    problems = []
    for part in parent.parts:
        key, _, value = part.partition("=")
        if value and (name := columns.get(fold(key))):
            found[name].add(known.get(name, {}).get(fold(value), value))
            continue
        for word in _words(part, known):
            owners = [name for name in known if word in known[name]]
            found[owners[0]].add(known[owners[0]][word])
            if len(owners) > 1:
                problems.append(f'could mean {" or ".join(owners)}: write "{owners[0]}={word}"')
    for name, levels in found.items():
        if len(levels) > 1:
            problems.append(f"names more than one {name}: {', '.join(sorted(levels))}")
        elif not levels and name in known and not study.attributes[name].optional:
            options = ", ".join(study.attributes[name].levels)
            problems.append(f"names no {name}: put its images in a folder named one of {options}")
    for problem in problems:
        faults.add(None, f'the folder "{parent}" {problem}.')
    return None if problems else {name: levels.pop() for name, levels in found.items() if levels}


def _words(name: str, known: Known) -> list[str]:
    """The levels that make up a folder's whole name, so none for "not-old"."""
    levels = {spelling for options in known.values() for spelling in options}
    for words in ([fold(name)], re.split(r"[ ,-]+", fold(name))):
        if levels.issuperset(words):
            return words
    return []
