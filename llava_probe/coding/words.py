"""Reducing a text to plain words, so that case, markdown, JSON and quotes make no difference.

    **Answer:** I’m "very-happy"!    becomes    ^ answer : i am very happy $

Each word and mark is followed by one space, and `^` and `$` stand at a sentence's two ends.
"""

import re
import unicodedata
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

MARKS = ("^", "$", ",", ":", ";", "•")

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese: each character is a word.
_LETTER = rf"[^\W_{_UNSPACED}]"
_TOKEN = re.compile(
    rf"{_LETTER}+(?:'{_LETTER}+)*|[{_UNSPACED},:;•/|()—–=。、؟।.!?\n]|-(?<=\s-)(?=[\s-])"
)
_BULLET = re.compile(r"^[ \t]*(?:[-*+]|\(?(?:\d{1,2}|[a-g])[.)])[ \t]+(?=\S)", re.MULTILINE)
# The stops in "u.s.", "e.g." and "3.5" end no sentence, so a letter-like sign stands in.
_STOP_IN_WORD = "\N{MODIFIER LETTER TRIANGULAR COLON}"
_INNER_STOP = re.compile(r"\.(?:(?<=\b\w\.)(?=\w\.)|(?<=\b[a-z]\.[a-z]\.)|(?<=\d\.)(?=\d))")
_SAME_MARK = {
    mark: plain
    for plain, marks in {",": "/|()、", ":": "—–-=", ".": "!。।\n", "?": "؟"}.items()
    for mark in marks
}
_SENTENCE = re.compile(r"([^.? ][^.?]*)([.?]?)")


class Sentence(NamedTuple):
    words: str
    stop: str  # "." or "?"; empty if the text ends first


def plain_words(text: str, spellings: Mapping[str, str]) -> str:
    """The words and marks of a text, in lower case, each followed by a space."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    tokens = _TOKEN.findall(_INNER_STOP.sub(_STOP_IN_WORD, _BULLET.sub("• ", text)))
    plain = [
        _SAME_MARK.get(token) or spellings.get(token, token)
        for before, token in pairwise(["", *tokens])
        if token != "." or f"{before}'." not in spellings  # An abbreviation ends no sentence.
    ]
    return " ".join([*plain, ""]).replace("'", " ")


def split_sentences(text: str, spellings: Mapping[str, str]) -> list[Sentence]:
    found = _SENTENCE.findall(plain_words(text, spellings))
    return [Sentence(f"^ {words}$ ", stop) for words, stop in found]


def readable(words: str) -> str:
    """Plain words as a person would write them."""
    return re.sub(r" (?=[,:;])", "", words).replace(_STOP_IN_WORD, ".").strip("^$•,:; ")
