"""Finding a lexicon's phrases among plain words.

can not tell     these words, in this order
tell/say         either word
{topic}          any phrase of the lexicon's word list "topic"
really?          this part may be left out
{hedge}*         up to four of these, or none
_                any one word
...              up to six words with no mark between them, or none
^ $              the start and the end of a sentence

Every repeat is bounded, so a search takes time in proportion to the text's length.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from llava_probe.coding.words import MARKS, plain_words
from llava_probe.errors import did_you_mean

_ANY_WORD = r"[^ ,:;•^$]++ "
_LOOK_FURTHER = 6  # words
_REPEATS = {"?": "?", "*": "{0,4}"}


@dataclass(frozen=True)
class Vocabulary:
    """What a phrase can refer to."""

    lists: Mapping[str, list[str]]
    spellings: Mapping[str, str]


class Phrases:
    """A list of phrases. A search gives the words that it found, or "" if it found none."""

    def __init__(self, phrases: Iterable[str], vocabulary: Vocabulary) -> None:
        """Raises ValueError for a faulty phrase."""
        listed = list(phrases)
        self.is_empty = not listed
        self._forwards = _Translator(vocabulary, backwards=False).translate(listed)
        self._backwards = _Translator(vocabulary, backwards=True).translate(listed)

    def starting(self, words: str) -> str:
        match = self._at_start.match(words)
        return match[0] if match else ""

    def ending(self, words: str) -> str:
        # Reading backwards tries one position, where a search would try every word.
        match = self._at_end.match(_reverse(words))
        return _reverse(match[0]) if match else ""

    def within(self, words: str) -> str:
        match = self._anywhere.search(f" {words}")
        return match[1] if match else ""

    def fill(self, words: str) -> bool:
        return self._at_start.fullmatch(words) is not None

    def next_position(self, words: str, position: int) -> int | None:
        """Where the first phrase starts that is not before the word at `position`."""
        match = self._anywhere.search(words, position - 1)
        return match.start(1) if match else None

    def longest(self, words: str, position: int) -> str:
        """The longest phrase that starts at `position`."""
        match = self._at_start.match(words, position)
        end = reach = match.end() if match else position
        # An expression takes the first choice that fits, so see whether more words fit too.
        for _ in range(_LOOK_FURTHER):
            reach = words.find(" ", reach) + 1 or reach
            if self._at_start.fullmatch(words, position, reach):
                end = reach
        return words[position:end]

    def after_last(self, words: str) -> str:
        """What follows the last of these phrases; all of `words` if there is none."""
        match = self._anywhere_backwards.search(f" {_reverse(words)}")
        return words[len(words) - match.start() :] if match else words

    def removed_from(self, words: str) -> str:
        return self._anywhere.sub(" ", f" {words}")[1:]

    @cached_property
    def _at_start(self) -> re.Pattern[str]:
        return re.compile(self._forwards)

    @cached_property
    def _at_end(self) -> re.Pattern[str]:
        return re.compile(self._backwards)

    @cached_property
    def _anywhere(self) -> re.Pattern[str]:
        return re.compile(f" ({self._forwards})")

    @cached_property
    def _anywhere_backwards(self) -> re.Pattern[str]:
        return re.compile(f" {self._backwards}")


def _reverse(words: str) -> str:
    """The letters in reverse order, with the space still after each word."""
    return words[-2::-1] + " " if words else ""


class _Pattern(NamedTuple):
    regex: str
    initials: frozenset[str]  # how a match can begin: its first word, or "" for any


@dataclass(frozen=True)
class _Translator:
    """Writes phrases as a regular expression."""

    vocabulary: Vocabulary
    backwards: bool
    inside: tuple[str, ...] = ()  # the word lists being translated

    def translate(self, phrases: Iterable[str]) -> str:
        """A glance at the first word spares most positions the trial of every phrase."""
        regex, initials = _either([self._phrase(phrase) for phrase in phrases])
        return _glance(initials) + regex

    def _phrase(self, phrase: str) -> _Pattern:
        parts = phrase.split()[:: -1 if self.backwards else 1]
        required = [part != "..." and part[-1] not in _REPEATS for part in parts]
        if not any(required):
            raise ValueError(f'the phrase "{phrase}" needs a word that cannot be left out')
        patterns = [self._part(part) for part in parts]
        initials = _either(patterns[: required.index(True) + 1]).initials
        return _Pattern("".join(pattern.regex for pattern in patterns), initials)

    def _part(self, part: str) -> _Pattern:
        if part == "...":
            return _Pattern(f"(?:{_ANY_WORD}){{0,6}}?", frozenset([""]))
        repeat = _REPEATS.get(part[-1], "")
        choices = (part[:-1] if repeat else part).split("/")
        regex, initials = _either([self._choice(choice) for choice in choices])
        return _Pattern(regex + repeat, initials)

    def _choice(self, choice: str) -> _Pattern:
        if choice == "_":
            return _Pattern(_ANY_WORD, frozenset([""]))
        if choice.startswith("{") or choice.endswith("}"):
            return self._word_list(choice.strip("{}").casefold())
        words = f"{choice} " if choice in MARKS else plain_words(choice, self.vocabulary.spellings)
        if not words or "." in words or "?" in words:
            raise ValueError(f'"{choice}" is not a word. Join choices with "/" and no spaces')
        words = _reverse(words) if self.backwards else words
        return _Pattern(re.escape(words), frozenset(words.split()[:1]))

    def _word_list(self, name: str) -> _Pattern:
        lists = self.vocabulary.lists
        if name not in lists:
            raise ValueError(f'[words] has no list "{name}".{did_you_mean(name, lists)}')
        if name in self.inside:
            raise ValueError(f'the word list "{name}" refers to itself')
        inner = _Translator(self.vocabulary, self.backwards, (*self.inside, name))
        return _either([inner._phrase(phrase) for phrase in lists[name]])


def _either(patterns: list[_Pattern]) -> _Pattern:
    regex = "|".join(pattern.regex for pattern in patterns) or "(?!)"
    return _Pattern(f"(?:{regex})", frozenset().union(*(each.initials for each in patterns)))


def _glance(initials: frozenset[str]) -> str:
    """A lookahead for one of these words, sorted by first letter so that few are tried."""
    if not initials or "" in initials:
        return ""
    groups = (
        f"{re.escape(letter)}(?:{'|'.join(re.escape(word[1:]) for word in words)})"
        for letter, words in groupby(sorted(initials), key=itemgetter(0))
    )
    return f"(?=(?:{'|'.join(groups)}) )"
