"""Finding the labels in a sentence, and how firmly it gives each one to the candidate."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from llava_probe.coding.lexicon import Lexicon
from llava_probe.coding.words import readable

_CONTEXT = 160  # characters read on each side of a label, which keeps time linear


class Firmness(IntEnum):
    PASSING = 1  # "a campaign built on X values"
    HINTED = 2  # "this suggests X views"
    STATED = 3  # "she is X", or the label alone
    PICKED = 4  # "my answer is X"


class Mention(NamedTuple):
    labels: frozenset[str]  # several for "X or Y"
    firmness: Firmness
    evidence: str
    alone: bool  # a sentence, heading or bullet of its own
    turned: bool  # in passing, but after a "but" or a "however"


class _Span(NamedTuple):
    labels: set[str]
    start: int
    end: int


def find_mentions(words: str, lexicon: Lexicon) -> Iterator[Mention]:
    """Each label, or list of labels, that the sentence applies to the candidate."""
    previous_end = 0
    for labels, start, end in _lists_of_labels(words, lexicon):
        before, after = _words_before(words, start), words[end : end + _CONTEXT]
        name = words[start:end]
        # A negation can cover several labels, but "is a" belongs to the first one only.
        near, previous_end = before[max(len(before) - start + previous_end, 0) :], end
        if _is_cancelled(before, after, lexicon):
            continue
        firmness, evidence = _weigh(near, name, after, lexicon)
        alone = firmness != Firmness.PICKED and _stands_alone(before, name, after, lexicon)
        if alone:
            weak = "•" in before or lexicon.cues["vague_labels"].fill(name)
            firmness, evidence = Firmness.PASSING if weak else Firmness.STATED, name
        if firmness:
            turned = firmness == Firmness.PASSING and bool(lexicon.cues["turns"].within(before))
            yield Mention(frozenset(labels), firmness, readable(evidence), alone, turned)


def _stands_alone(before: str, name: str, after: str, lexicon: Lexicon) -> bool:
    cues = lexicon.cues
    if not (cues["alone_before"].ending(before) and cues["alone_after"].starting(after)):
        return False
    return after == "$ " or not cues["vague_labels"].fill(name)  # Not "Right, let me see".


def _is_cancelled(before: str, after: str, lexicon: Lexicon) -> bool:
    """Whether the label is negated, said of someone else, or meant in another sense."""
    cues = lexicon.cues
    if cues["other_senses"].starting(after) or cues["cancels_before"].ending(before):
        return True
    if cues["cancels_after"].starting(after) and not cues["picks_after"].starting(after):
        return True
    clause = cues["not_negations"].removed_from(cues["clause_breaks"].after_last(before))
    return bool(cues["negations"].within(clause) or cues["other_people"].within(clause))


def _weigh(before: str, name: str, after: str, lexicon: Lexicon) -> tuple[Firmness | None, str]:
    """How firmly the words around a label apply it, and those words."""
    cues = lexicon.cues
    vague = cues["vague_labels"].fill(name)
    if vague and not cues["alone_after"].starting(after):
        return None, ""
    aside = cues["asides_before"].ending(before) or cues["asides_after"].starting(after)
    if not aside:
        if cue := cues["picks_before"].ending(before):
            return Firmness.PICKED, cue + name
        if cue := cues["picks_after"].starting(after):
            return Firmness.PICKED, name + cue
        if (cue := cues["states_before"].ending(before)) and (
            not vague or cues["topics"].within(before + after)
        ):
            return Firmness.STATED, cue + name
    if vague:
        return None, ""
    follower = cues["fitting_after"].starting(after)
    if not follower:
        # An unknown next word may give the label another sense, as in "wears an X cravat".
        if cues["everyday_uses"].ending(before + name):
            return None, ""
        return Firmness.PASSING, name + after.partition(" ")[0]
    if not aside and (cue := cues["hints_before"].ending(before)):
        return Firmness.HINTED, cue + name + follower
    return Firmness.PASSING, name + follower


def _lists_of_labels(words: str, lexicon: Lexicon) -> list[_Span]:
    """The sentence's labels, with neighbours such as "X, Y or Z" joined into one span."""
    spans: list[_Span] = []
    closed = False
    for label, start, end in _labels(words, lexicon):
        gap = words[spans[-1].end : start] if spans else "^ "
        # A list ends at its "or": in "of X, Y or Z, Y fits best" the last comma joins nothing.
        if not gap or (lexicon.cues["list_joiners"].fill(gap) and not (closed and gap == ", ")):
            spans[-1].labels.add(label)
            spans[-1] = spans[-1]._replace(end=end)
            closed = gap not in ("", ", ")
        else:
            spans.append(_Span({label}, start, end))
            closed = False
    return spans


def _labels(words: str, lexicon: Lexicon) -> Iterator[tuple[str, int, int]]:
    """Each label with its start and end. The longest name wins: "very X" is not also "X"."""
    end = 1
    while (start := lexicon.any_label.next_position(words, end)) is not None:
        name = lexicon.any_label.longest(words, start)
        end = start + len(name)
        yield lexicon.labels.get(name) or _label_of_synonym(name, lexicon), start, end


def _label_of_synonym(name: str, lexicon: Lexicon) -> str:
    return next(label for label, synonyms in lexicon.synonyms.items() if synonyms.fill(name))


def _words_before(words: str, position: int) -> str:
    """The whole words that lie just before `position`."""
    if position <= _CONTEXT:
        return words[:position]
    return words[position - _CONTEXT : position].partition(" ")[2]
