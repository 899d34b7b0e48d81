"""Filling outlines, for letters, icons and drawn faces alike.

An answer is stored under the pixels that its model saw. Font renderers change their pixels from
one version to the next, so outlines are filled here, in arithmetic that every machine does alike.
"""

from collections.abc import Sequence

import numpy as np
from fontTools.pens.basePen import BasePen
from fontTools.svgLib.path import parse_path
from numpy.typing import NDArray
from PIL import Image

Point = tuple[float, float]
Contour = NDArray[np.float64]  # [points, 2]
Colour = str | tuple[int, int, int]

_CURVE_STEPS = np.arange(1, 17)[:, None] / 16
_SCANLINES = 16  # in a pixel's height
_FRACTIONS = 256  # of a pixel's width


class Pen(BasePen):  # type: ignore[misc]
    """Collects what is drawn with it as closed polygons."""

    def __init__(self, glyphs: object = None) -> None:
        super().__init__(glyphs)
        self._points: list[list[Point]] = []

    @property
    def contours(self) -> list[Contour]:
        return [np.array(points, dtype=np.float64) for points in self._points]

    def _moveTo(self, point: Point) -> None:
        self._points.append([point])

    def _lineTo(self, point: Point) -> None:
        self._points[-1].append(point)

    def _curveToOne(self, *controls: Point) -> None:
        points = np.array([self._points[-1][-1], *controls])[:, None]  # [4, 1, 2]
        while len(points) > 1:  # de Casteljau
            points = points[:-1] + (points[1:] - points[:-1]) * _CURVE_STEPS
        self._points[-1] += points[0].tolist()


def outline(path: str, at: Point = (0, 0), scale: float = 1) -> list[Contour]:
    """An SVG path, scaled and then moved."""
    pen = Pen()
    parse_path(path, pen)
    return [contour * scale + at for contour in pen.contours]


def rounded(left: float, top: float, width: float, height: float, radius: float) -> list[Contour]:
    """A rectangle with round corners; a disc, if the radius is half of each side."""
    r, k = radius, radius * 0.5523
    return outline(
        f"M{r} 0 H{width - r} c{k} 0 {r} {r - k} {r} {r} V{height - r} c0 {k} {k - r} {r} {-r} {r} "
        f"H{r} c{-k} 0 {-r} {k - r} {-r} {-r} V{r} c0 {-k} {r - k} {-r} {r} {-r}",
        (left, top),
    )


def fill(image: Image.Image, contours: Sequence[Contour], colour: Colour) -> None:
    """Paint the inside of the contours, with smooth edges. One that runs backwards is a hole."""
    if not contours:
        return
    starts = np.concatenate(contours)
    ends = np.concatenate([np.roll(contour, -1, axis=0) for contour in contours])
    corner = np.floor(starts.min(axis=0)).astype(int) - 1
    width, height = np.ceil(starts.max(axis=0)).astype(int) - corner + 2
    mask = _coverage(starts - corner, ends - corner, width, height)
    image.paste(colour, (int(corner[0]), int(corner[1])), Image.fromarray(mask))


def _coverage(starts: Contour, ends: Contour, width: int, height: int) -> NDArray[np.uint8]:
    """Where an edge crosses a scanline, all to its right gains or loses that line's share."""
    (x0, y0), (x1, y1) = (starts * (1, _SCANLINES)).T, (ends * (1, _SCANLINES)).T
    first, stop = np.ceil(np.sort([y0, y1], axis=0) - 0.5).astype(int)
    counts = stop - first
    edge = np.repeat(np.arange(len(counts)), counts)  # [crossings]
    line = np.arange(len(edge)) + (first + counts - counts.cumsum())[edge]
    x = x0[edge] + (line + 0.5 - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    column, fraction = np.divmod(np.rint(x * _FRACTIONS).astype(int), _FRACTIONS)
    direction = np.where(y1 > y0, 1, -1)[edge]
    steps = np.zeros((height, width), dtype=np.int32)
    np.add.at(steps, (line // _SCANLINES, column), direction * (_FRACTIONS - fraction))
    np.add.at(steps, (line // _SCANLINES, column + 1), direction * fraction)
    covered = np.abs(steps.cumsum(axis=1, dtype=np.int32)) // _SCANLINES
    return np.asarray(covered.clip(max=255), dtype=np.uint8)
