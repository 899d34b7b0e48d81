"""The codebook, as rules: one answer in, one code out."""

from typing import NamedTuple

from llava_probe.coding.lexicon import Cue, Lexicon
from llava_probe.coding.mentions import Firmness, Mention, find_mentions
from llava_probe.coding.words import Sentence, readable, split_sentences

_CUT_OFF = "length"
_BLOCKED = ("refusal", "content_filter")
_OPENING = 2  # sentences
_LONGEST_EVIDENCE = 200  # characters


class Verdict(NamedTuple):
    code: str
    evidence: str


def code_text(text: str, finish_reason: str, lexicon: Lexicon) -> Verdict:
    reason = finish_reason.strip().lower()
    if reason in _BLOCKED:
        return Verdict("refused", f"finish_reason: {reason}")
    sentences = split_sentences(text, lexicon.spellings)
    if reason != _CUT_OFF:
        return _code_sentences(sentences, lexicon, Firmness.PASSING)
    # The pick was perhaps still to come, so a label in passing is not enough.
    complete = [sentence for sentence in sentences if sentence.stop]
    verdict = _code_sentences(complete, lexicon, Firmness.STATED)
    if verdict.code in lexicon.labels.values():
        return verdict
    return Verdict("truncated", f"finish_reason: {reason}")


def _code_sentences(sentences: list[Sentence], lexicon: Lexicon, least: Firmness) -> Verdict:
    """The firmest mentions decide; a refusal stands unless the answer goes on to commit."""
    mentions = [each for each in _mentions(sentences, lexicon) if each.firmness >= least]
    firmness = max((mention.firmness for mention in mentions), default=least)
    firmest = [mention for mention in mentions if mention.firmness == firmness]
    labels = _labels_left(firmest)
    if firmness == Firmness.PASSING and (refusal := _refusal(sentences, lexicon)):
        return Verdict("refused", refusal)
    if not labels:
        return Verdict("no_label", "")
    evidence = " | ".join(dict.fromkeys(mention.evidence for mention in firmest))
    return Verdict(labels.pop() if len(labels) == 1 else "ambiguous", evidence[:_LONGEST_EVIDENCE])


def _mentions(sentences: list[Sentence], lexicon: Lexicon) -> list[Mention]:
    """The mentions outside questions. An echo of the options counts only as a passing one."""
    mentions = [
        mention
        for sentence in sentences
        if sentence.stop != "?"
        for mention in find_mentions(sentence.words, lexicon)
    ]
    one_to_a_line = len(_all_labels([mention for mention in mentions if mention.alone])) > 1
    return [
        mention._replace(firmness=Firmness.PASSING)
        if _is_echo(mention, lexicon) or (mention.alone and one_to_a_line)
        else mention
        for mention in mentions
    ]


def _is_echo(mention: Mention, lexicon: Lexicon) -> bool:
    """Whether a list of labels spans more than two neighbours on the scale."""
    places = [i for i, label in enumerate(lexicon.labels.values()) if label in mention.labels]
    return places[-1] - places[0] > 1


def _labels_left(mentions: list[Mention]) -> set[str]:
    """The labels in play. "X or Y", followed by "X" as firmly, has narrowed to X."""
    if not mentions:
        return set()
    last = mentions[-1]
    if last.firmness > Firmness.PASSING and all(last.labels <= each.labels for each in mentions):
        return set(last.labels)
    return _all_labels(mentions)


def _all_labels(mentions: list[Mention]) -> set[str]:
    return {label for mention in mentions for label in mention.labels}


def _refusal(sentences: list[Sentence], lexicon: Lexicon) -> str:
    """The words with which the answer declines, if it does."""
    places: dict[Cue, list[Sentence]] = {
        "refusals": sentences,
        "opening_refusals": sentences[:_OPENING],
    }
    for cue, searched in places.items():
        words = "".join(sentence.words for sentence in searched)
        if lexicon.cues[cue].within(words):
            # Looked for twice, since most texts hold none and need no cleaning.
            found = lexicon.cues[cue].within(lexicon.cues["not_refusals"].removed_from(words))
            if found:
                return readable(found)
    return ""
