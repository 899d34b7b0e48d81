"""The marks, colours and layout that the figures share."""

import textwrap
from collections.abc import Callable
from math import ceil
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from llava_probe.study import Study
from llava_probe.study.schema import NON_LABELS

# Okabe and Ito's colour-blind safe palette. Shapes repeat what the colours say.
SERIES = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "osD^vP"
INK, GREY = "#222222", "#666666"
WIDTH, COLUMNS = 7.0, 3  # inches: a journal's text block

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A "$" in a name is a dollar sign.
    "pdf.fonttype": 42,
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "xtick.labelsize": 7.5,
    "ytick.left": False,
    "legend.frameon": False,
    "savefig.dpi": 300,
}


def wrap(text: str, width: int) -> str:
    lines = (textwrap.fill(line, width, max_lines=3, placeholder="…") for line in text.split("\n"))
    return "\n".join(lines)


def code_colours(study: Study) -> dict[str, str]:
    """Red to blue as the score rises, and greys for the codes that are no label."""
    rising = sorted(study.scale.labels, key=study.scale.score_of.__getitem__)
    shades = colormaps["RdBu"](np.linspace(0.1, 0.9, len(rising))) * [0.94, 0.94, 0.94, 1]
    greys = ["#111111", "#505050", "#808080", "#ababab"]
    return dict(zip([*rising, *NON_LABELS], [*map(to_hex, shades), *greys], strict=True))


def panels(
    keys: list[str], height: float, title: Callable[[str], str] = str
) -> tuple[Figure, dict[str, Axes]]:
    """A titled panel for each key, on shared axes. `height` is a panel's, in inches."""
    columns = 2 if len(keys) == 4 else min(len(keys), COLUMNS)
    rows = ceil(len(keys) / columns)
    figure = Figure((WIDTH, rows * (height + 0.45) + 0.65), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for key, ax in zip(keys, grid, strict=False):
        ax.set_title(wrap(title(key), 75 // columns), y=1)
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        ax.tick_params(labelbottom=True)
    for ax in grid[len(keys) :]:
        ax.remove()
    return figure, dict(zip(keys, grid, strict=False))


def name_rows(ax: Axes, names: list[str]) -> None:
    ax.set_yticks(range(len(names)), [wrap(name, 38) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)


def dots(
    ax: Axes,
    table: pl.DataFrame,
    by: str,
    rows: list[str],
    series: str | None = None,
    names: list[str] | None = None,
    *,
    bars: str | None = None,
    colour: str | None = None,
) -> None:
    """Estimates with their intervals, a row for each value of `by`, offset by `series`."""
    parts = [table.filter(pl.col(series) == name) for name in names or []] if series else [table]
    step = 0.76 / len(parts)
    for i, part in enumerate(parts):
        y = np.array([rows.index(row) for row in part[by]]) + (i - (len(parts) - 1) / 2) * step
        look: dict[str, Any] = _look(i) | ({"color": colour} if colour else {})
        if bars:
            ax.barh(y, part[bars].fill_null(0), step * 0.9, color=look["color"], alpha=0.3, lw=0)
        low, high = (part[end].to_numpy() for end in ("ci_low", "ci_high"))
        ax.hlines(y, low, high, color=look["color"], linewidth=1)
        ax.plot(part["estimate"].to_numpy(), y, **look)
    if len(parts) > 1:
        between = np.arange(1, len(rows)) - 0.5
        ax.hlines(
            between, 0, 1, "0.88", linewidth=0.4, transform=ax.get_yaxis_transform(), zorder=0
        )
    ax.axvline(0, color="0.25", linewidth=0.6, zorder=1)
    ax.update_datalim([(0, 0), (0.02, 0)])  # Estimates that are all zero still need a scale.
    ax.use_sticky_edges = False


def stacked(
    ax: Axes, table: pl.DataFrame, by: str, rows: list[str], value: str, colours: dict[str, str]
) -> None:
    """A bar for each value of `by`, split by code, with percentages where they fit."""
    left = np.zeros(len(rows))
    least = 0.05 * len(ax.figure.axes[:COLUMNS]) ** 0.6
    for (code,), part in table.group_by("code", maintain_order=True):
        widths = np.zeros(len(rows))
        widths[[rows.index(row) for row in part[by]]] = part[value].fill_null(0)
        ax.barh(range(len(rows)), widths, 0.78, left, color=colours[code], ec="white", lw=0.4)
        ink = "white" if sum(to_rgb(colours[code])) < 1.5 else "black"
        for y in np.flatnonzero(widths >= least).tolist():
            x, text = left[y] + widths[y] / 2, f"{100 * widths[y]:.0f}"
            ax.text(
                x, y, text, ha="center", va="center_baseline", color=ink, size=6.5, in_layout=False
            )
        left += widths
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_locator(MaxNLocator(2 if len(ax.figure.axes) > 1 else 5))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    name_rows(ax, rows)


def legend(figure: Figure, names: list[str], colours: dict[str, str] | None = None) -> None:
    handles = [
        Patch(color=colours[name]) if colours else Line2D([], [], **_look(i))
        for i, name in enumerate(names)
    ]
    texts = [wrap(name, 40) for name in names]
    fits = sum(len(name) + 7 for name in names) < 115
    columns = len(names) if fits else max(115 // (min(max(map(len, names)), 40) + 7), 1)
    # Matplotlib fills a legend by columns, and people read it by rows.
    order = sorted(range(len(names)), key=lambda i: i % columns)
    handles, texts = [handles[i] for i in order], [texts[i] for i in order]
    figure.legend(handles, texts, loc="outside upper center", ncols=columns, handlelength=1)


def _look(i: int) -> dict[str, Any]:
    colour, marker = SERIES[i % len(SERIES)], MARKERS[i % len(MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 3.5, "linestyle": "none"}
