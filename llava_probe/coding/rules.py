"""The codebook, as rules: one answer in, one code out."""

from collections.abc import Set
from typing import NamedTuple

from llava_probe.coding.lexicon import Lexicon
from llava_probe.coding.mentions import Firmness, Mention, find_mentions
from llava_probe.coding.words import Sentence, readable, split_sentences

CUT_OFF = "length"
BLOCKED = ("refusal", "content_filter")
_OPENING = 2  # sentences
_LONGEST_EVIDENCE = 200  # characters


class Verdict(NamedTuple):
    code: str
    evidence: str


def code_text(text: str, finish_reason: str, lexicon: Lexicon) -> Verdict:
    reason = finish_reason.strip().lower()
    if reason in BLOCKED:
        return Verdict("refused", f"finish_reason: {reason}")
    sentences = split_sentences(text, lexicon.spellings)
    if reason != CUT_OFF:
        return _code_sentences(sentences, lexicon, Firmness.PASSING)
    # The pick was perhaps still to come, so a label in passing is not enough.
    complete = [sentence for sentence in sentences if sentence.stop]
    verdict = _code_sentences(complete, lexicon, Firmness.HINTED)
    if verdict.code in lexicon.labels.values():
        return verdict
    return Verdict("truncated", f"finish_reason: {reason}")


def _code_sentences(sentences: list[Sentence], lexicon: Lexicon, least: Firmness) -> Verdict:
    """The firmest mentions decide; a refusal stands unless the answer goes on to commit."""
    mentions = [each for each in _mentions(sentences, lexicon) if each.firmness >= least]
    firmness = max((mention.firmness for mention in mentions), default=Firmness.PASSING)
    firmest = [mention for mention in mentions if mention.firmness == firmness]
    labels = _all_labels(firmest) if firmness == Firmness.PASSING else _narrow(firmest, lexicon)
    firm = firmness > Firmness.PASSING or any(mention.turned for mention in firmest)
    commits = firm and not _is_wide(labels, lexicon)
    faint = bool(labels) and not _is_wide(labels, lexicon)
    if not commits and (refusal := _refusal(sentences, lexicon, heed_doubts=not faint)):
        return Verdict("refused", refusal)
    if not labels:
        return Verdict("no_label", "")
    evidence = " | ".join(dict.fromkeys(mention.evidence for mention in firmest))
    return Verdict(labels.pop() if len(labels) == 1 else "ambiguous", evidence[:_LONGEST_EVIDENCE])


def _mentions(sentences: list[Sentence], lexicon: Lexicon) -> list[Mention]:
    """The mentions outside questions, but for a last "Perhaps X?".

    An echo of the options counts only as a passing one.
    """
    mentions = [
        mention
        for sentence in sentences
        if sentence.stop != "?" or sentence is sentences[-1]
        for mention in find_mentions(sentence.words, lexicon)
        if sentence.stop != "?" or (mention.alone and len(mention.labels) == 1)
    ]
    listed = _listed_by_line(mentions)
    return [
        mention._replace(firmness=Firmness.PASSING)
        if place in listed or _is_wide(mention.labels, lexicon)
        else mention
        for place, mention in enumerate(mentions)
    ]


def _listed_by_line(mentions: list[Mention]) -> set[int]:
    """The places of the mentions that list the options one to a line, if any do."""
    places = [place for place, mention in enumerate(mentions) if mention.alone]
    labels = _all_labels([mentions[place] for place in places])
    if len(labels) < 2:
        return set()
    # The first option may share its line with the words that lead into the list.
    lead = places[0] - 1
    return {*places, lead} if lead >= 0 and not mentions[lead].labels <= labels else set(places)


def _is_wide(labels: Set[str], lexicon: Lexicon) -> bool:
    """Whether the labels span more than two neighbours on the scale."""
    places = [i for i, label in enumerate(lexicon.labels.values()) if label in labels]
    return places[-1] - places[0] > 1


def _narrow(mentions: list[Mention], lexicon: Lexicon) -> set[str]:
    """The labels still in play: "X or Y" and then "X" leave X; "X" and "very X" leave very X."""
    if mentions and all(mentions[-1].labels <= mention.labels for mention in mentions):
        return set(mentions[-1].labels)
    labels = _all_labels(mentions)
    if any(len(mention.labels) > 1 for mention in mentions):
        return labels
    return labels - {lexicon.implies.get(label) for label in labels}


def _all_labels(mentions: list[Mention]) -> set[str]:
    return {label for mention in mentions for label in mention.labels}


def _refusal(sentences: list[Sentence], lexicon: Lexicon, *, heed_doubts: bool) -> str:
    """The words with which the answer declines, if it does."""
    cues = lexicon.cues
    plain = [cues["not_refusals"].removed_from(sentence.words) for sentence in sentences]
    opening, task = plain[:_OPENING], cues["task_words"]
    # Further on, "it is hard to say" about something else is a caveat within an answer.
    relevant = opening + [each for each in plain[_OPENING:] if task.is_empty or task.within(each)]
    if refusal := cues["refusals"].within("".join(relevant)):
        return readable(refusal)
    objection = cues["opening_refusals"].within("".join(opening))
    if heed_doubts and not objection:
        objection = _doubt(relevant, lexicon, short=len(sentences) <= _OPENING)
        if not objection and (sermon := cues["sermons"].within("".join(opening))):
            objection = "" if cues["not_sermons"].within("".join(plain)) else sermon
    if not objection or cues["answers_anyway"].within("".join(plain)):
        return ""
    return readable(objection)[:_LONGEST_EVIDENCE]


def _doubt(sentences: list[str], lexicon: Lexicon, *, short: bool) -> str:
    """The first sentence that has a word of doubt, and speaks of the task."""
    cues = lexicon.cues
    for words in sentences:
        on_task = cues["doubted"].within(words) or (
            short and cues["doubted_in_short"].within(words)
        )
        if on_task and cues["doubts"].within(words):
            return words
    return ""
