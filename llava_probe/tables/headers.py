"""Finding a table's header among its first rows, and naming its columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from llava_probe.errors import InputError, did_you_mean
from llava_probe.tables.cells import ROW, fold

TOP_ROWS = 30

Row = Sequence[str | None]


@dataclass(frozen=True)
class Header:
    index: int  # among the rows, from 0
    cells: Row
    matches: int  # how many of the wanted columns it names


def find_header(top: Sequence[Row], wanted: Sequence[str]) -> Header:
    """The first row that names most of the wanted columns, or else the first that is no title."""
    folded = {fold(name) for name in wanted}
    extents = [_extent(row) for row in top]
    headers = [
        Header(index, row, len(folded & {fold(cell) for cell in row if cell}))
        for index, row in enumerate(top)
    ]
    # One name in a row as long as the row above it is a cell that happens to say so.
    named = [
        header
        for header, above, extent in zip(headers, [0, *extents], extents, strict=False)
        if header.matches > 1 or (header.matches and above < extent)
    ]
    if named:
        return max(named, key=lambda header: header.matches)
    full = (header for header in headers if 2 * extents[header.index] > max(extents))
    return next(full, Header(0, [], 0))


def _extent(row: Row) -> int:
    return max((place for place, cell in enumerate(row, 1) if cell and cell.strip()), default=0)


def name_columns(
    cells: Row, required: Sequence[str], optional: Sequence[str], origin: str
) -> list[str]:
    """A distinct name for each column, in the caller's spelling where the caller knows it."""
    names = [(cell or "").strip() or f"column {place}" for place, cell in enumerate(cells, 1)]
    faults = []
    for wanted in dict.fromkeys([*required, *optional]):
        places = [place for place, name in enumerate(names) if name == wanted]
        places = places or [place for place, name in enumerate(names) if fold(name) == fold(wanted)]
        if len(places) == 1:
            names[places[0]] = wanted
        elif places:
            numbers = " and ".join(str(place + 1) for place in places)
            faults.append(f'{origin}: columns {numbers} are both "{wanted}". Rename one of them.')
        elif wanted in required:
            faults.append(_missing_column(wanted, names, origin))
    if faults:
        raise InputError("\n".join(faults))
    return _distinct(names)


def _missing_column(wanted: str, names: list[str], origin: str) -> str:
    shown = ", ".join(name[:40] for name in names[:20]) + (", ..." if len(names) > 20 else "")
    mend = did_you_mean(wanted, names) or " Add it, or rename one."
    return f'{origin} has no column "{wanted}". Its columns are: {shown}.{mend}'


def _distinct(names: list[str]) -> list[str]:
    taken, distinct = {ROW, *names}, dict[str, None]()
    for name in names:
        free, copy = name, 1
        while free == ROW or free in distinct or (copy > 1 and free in taken):
            copy += 1
            free = f"{name} ({copy})"
        distinct[free] = None
    return list(distinct)
