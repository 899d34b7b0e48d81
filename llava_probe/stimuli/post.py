"""The built-in ad: a sponsored post on no particular network, with a gap for the portrait."""

from pathlib import Path

from PIL import Image

from llava_probe.errors import InputError
from llava_probe.stimuli.images import GREY
from llava_probe.stimuli.lettering import Font
from llava_probe.stimuli.places import DATA
from llava_probe.stimuli.shapes import fill, outline, rounded
from llava_probe.study.stimuli import Ad

Box = tuple[int, int, int, int]  # left, top, width, height

WIDTH, HEIGHT, MARGIN = 800, 1000, 28
_COPY_TOP, _COPY_SIZE, _COPY_LEADING, _MAX_LINES = 100, 28, 38, 6
_LINK_TOP, _COUNTS_TOP, _ACTIONS_TOP = 786, 878, 936
# Only greys, since any hue is some party's.
_INK, _SOFT, _RULE, _PANEL = "#16181b", "#5c6168", "#d5d8dc", "#f0f1f3"

# Icons, in a square of 24.
_TICK = "M3 13 L5.6 10.4 L9.6 14.4 L18.4 5.6 L21 8.2 L9.6 19.6"
_HEART = (
    "M12 21.5 C5 16 1.5 12.5 1.5 8.3 C1.5 2.5 9 0.8 12 6.2 C15 0.8 22.5 2.5 22.5 8.3 "
    "C22.5 12.5 19 16 12 21.5"
)
_BUBBLE = "M6 3 H18 Q22 3 22 7 V14 Q22 18 18 18 H11 L6 22.5 V18 Q2 18 2 14 V7 Q2 3 6 3"
_ARROW = "M14 2.5 L23 11 L14 19.5 V14.5 C8 14.5 4.5 16.5 1.5 21 C2 13 6 8 14 7.5"
_ACTION_ICONS = (_HEART, _BUBBLE, _ARROW, _TICK)


def draw_post(ad: Ad) -> tuple[Image.Image, Box]:
    """The ad without a portrait, and the box that a portrait goes in."""
    post = _Post(ad)
    post.header()
    top = post.copy()
    post.image.paste(GREY, (0, top, WIDTH, _LINK_TOP))
    post.link_bar()
    post.counts()
    post.actions()
    _refuse(post.faults)
    return post.image, (0, top, WIDTH, _LINK_TOP - top)


def _refuse(faults: list[str]) -> None:
    if faults:
        raise InputError("\n".join(dict.fromkeys(faults)))


class _Post:
    def __init__(self, ad: Ad) -> None:
        self.ad = ad
        self.image = Image.new("RGB", (WIDTH, HEIGHT), "white")
        self.regular = Font(Path(ad.font or DATA / "NotoSans-Regular.ttf"))
        self.bold = self.regular if ad.font else Font(DATA / "NotoSans-Bold.ttf")
        self.faults: list[str] = []
        self._check_letters()

    def _check_letters(self) -> None:
        labels = self.ad.model_dump(exclude_defaults=True, exclude={"font", "crop"})
        for key, value in labels.items():
            text = "".join(value)
            if objection := self.regular.objection(text) or self.bold.objection(text):
                self.faults.append(f"ad.{key}: {objection}")
            elif key != "text" and len(text.splitlines()) > 1:
                self.faults.append(f"ad.{key} has room for one line. Remove the line break.")
        _refuse(self.faults)

    def header(self) -> None:
        fill(self.image, rounded(MARGIN, 22, 64, 64, 32), _SOFT)
        fill(self.image, outline(_TICK, (MARGIN + 12, 33), 40 / 24), "white")
        self._write("page", self.ad.page, self.bold, 27, (108, 50), 610)
        self._write("sponsored", self.ad.sponsored, self.regular, 22, (108, 80), 610, _SOFT)
        for left in (738, 752, 766):
            fill(self.image, rounded(left, 44, 6, 6, 3), _SOFT)

    def copy(self) -> int:
        """Write the copy, and return where it ends."""
        room = WIDTH - 2 * MARGIN
        lines = self.regular.wrap(self.ad.text, _COPY_SIZE, room)
        if len(lines) > _MAX_LINES:
            self.faults.append(f"ad.text takes {len(lines)} lines. Shorten it to {_MAX_LINES}.")
        for number, line in enumerate(lines[:_MAX_LINES]):
            start = (MARGIN, _COPY_TOP + _COPY_SIZE + number * _COPY_LEADING)
            self._write("text", line, self.regular, _COPY_SIZE, start, room)
        return _COPY_TOP + min(len(lines), _MAX_LINES) * _COPY_LEADING + 14

    def link_bar(self) -> None:
        self.image.paste(_PANEL, (0, _LINK_TOP, WIDTH, _COUNTS_TOP))
        left = float(WIDTH - MARGIN)
        if self.ad.button:
            room = min(self.bold.width(self.ad.button, 24), 300)
            left -= room + 48
            fill(self.image, rounded(left, _LINK_TOP + 19, room + 48, 54, 10), _RULE)
            self._write("button", self.ad.button, self.bold, 24, (left + 24, _LINK_TOP + 55), room)
        start = (MARGIN, _LINK_TOP + 56)
        self._write("headline", self.ad.headline, self.bold, 28, start, left - MARGIN - 16)

    def counts(self) -> None:
        baseline = _COUNTS_TOP + 38
        if self.ad.reactions:
            fill(self.image, rounded(MARGIN, baseline - 24, 32, 32, 16), _SOFT)
            fill(self.image, outline(_HEART, (MARGIN + 7, baseline - 16), 0.75), "white")
        self._write("reactions", self.ad.reactions, self.regular, 22, (70, baseline), 240, _SOFT)
        start = (WIDTH - MARGIN - self.regular.width(self.ad.comments, 22), baseline)
        self._write("comments", self.ad.comments, self.regular, 22, start, 440, _SOFT)

    def actions(self) -> None:
        labels = self.ad.actions
        for number, (label, icon) in enumerate(zip(labels, _ACTION_ICONS, strict=False)):
            share = (WIDTH - 2 * MARGIN) / len(labels)
            left = MARGIN + share * (number + 0.5) - (self.bold.width(label, 22) + 36) / 2
            fill(self.image, outline(icon, (left, _ACTIONS_TOP + 19), 26 / 24), _SOFT)
            start = (left + 36, _ACTIONS_TOP + 40)
            self._write("actions", label, self.bold, 22, start, share - 48, _SOFT)
        if labels:
            self.image.paste(_RULE, (MARGIN, _ACTIONS_TOP, WIDTH - MARGIN, _ACTIONS_TOP + 2))

    def _write(
        self,
        key: str,
        text: str,
        font: Font,
        size: int,
        start: tuple[float, float],
        room: float,
        colour: str = _INK,
    ) -> None:
        width = font.width(text, size)
        if width > room:
            fits = int(len(text) * room / width)
            self.faults.append(f'ad.{key}: "{text}" is too wide. About {fits} characters fit.')
        else:
            fill(self.image, font.outline(text, size, *start), colour)
