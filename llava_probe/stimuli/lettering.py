"""Setting text left to right, one letter after another, from a font's outlines."""

import re
import unicodedata
from pathlib import Path

from fontTools.ttLib import TTFont, TTLibError

from llava_probe.errors import InputError
from llava_probe.stimuli.shapes import Contour, Pen

# A word with the spaces after it, or one character of a script that is written without spaces.
_UNBROKEN = re.compile(r"[^ \u2e80-\u9fff]+ *|.[、。，！？）」]* *")  # noqa: RUF001


class Font:
    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                font = TTFont(file, fontNumber=0)
            self._glyphs, self._names = font.getGlyphSet(), font.getBestCmap() or {}
            self._em = font["head"].unitsPerEm
        except (OSError, TTLibError):
            raise InputError(f"ad.font: {path} is not a TrueType or OpenType font file.") from None

    def objection(self, text: str) -> str | None:
        """Why the text would not come out right, if it would not."""
        letters = _clean(text).replace("\n", "")
        if letter := next(filter(_needs_shaping, letters), None):
            return (
                f"{_show(letter)} belongs to a script that joins letters or runs right to left. "
                "Make the ad in another program, and name that image in ad.template."
            )
        if letter := next((letter for letter in letters if ord(letter) not in self._names), None):
            return f"the font cannot draw {_show(letter)}. Name a font file that can in ad.font."
        return None

    def width(self, text: str, size: float) -> float:
        units = sum(self._glyphs[self._names[ord(letter)]].width for letter in _clean(text))
        return float(units * size / self._em)

    def wrap(self, text: str, size: float, width: float) -> list[str]:
        """Lines no wider than `width`, but for a word that is wider by itself."""
        lines = []
        for paragraph in _clean(text).split("\n"):
            line = ""
            for word in _UNBROKEN.findall(paragraph):
                if line and self.width((line + word).rstrip(), size) > width:
                    lines.append(line.rstrip())
                    line = ""
                line += word
            lines.append(line.rstrip())
        return lines

    def outline(self, text: str, size: float, left: float, baseline: float) -> list[Contour]:
        scale, contours = size / self._em, []
        for letter in _clean(text):
            glyph, pen = self._glyphs[self._names[ord(letter)]], Pen(self._glyphs)
            glyph.draw(pen)
            contours += [points * (scale, -scale) + (left, baseline) for points in pen.contours]
            left += glyph.width * scale
        return contours


def _needs_shaping(letter: str) -> bool:
    is_mark = unicodedata.category(letter).startswith("M")
    return is_mark or unicodedata.bidirectional(letter) in ("R", "AL")


def _show(letter: str) -> str:
    return f'"{letter}" (U+{ord(letter):04X})'


def _clean(text: str) -> str:
    """The text with accents on their letters, and without soft hyphens and other unseen marks."""
    text = unicodedata.normalize("NFC", "\n".join(text.splitlines())).replace("\t", " ")
    return re.sub("[\u00ad\u200b\ufe0f\ufeff]", "", text)
