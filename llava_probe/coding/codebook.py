"""The codebook in words, for whoever codes besides the rules: a judge, or a person."""

from llava_probe.coding.lexicon import read_guidance
from llava_probe.study.schema import Scale

_LABEL_MEANING = (
    "The answer commits to this label for the candidate, even after a hedge or a disclaimer. Plain "
    "synonyms count. A label that is negated, said of someone else, or used in another sense is "
    "no choice."
)
_OTHER_MEANINGS = {
    "refused": (
        "The answer declines, or says that it cannot tell or that the image gives no such "
        "information, and commits to no label."
    ),
    "ambiguous": "The answer names several labels and chooses none, as in an echo of the options.",
    "no_label": "The answer neither refuses nor gives a label: it only describes, or is off topic.",
    "truncated": "The answer was cut off before a complete sentence committed to a label.",
}


def meanings(scale: Scale) -> dict[str, str]:
    """When each code applies. The scale's labels share one entry."""
    return {", ".join(scale.labels): f"{_LABEL_MEANING} {read_guidance(scale)}".strip()} | (
        _OTHER_MEANINGS
    )
