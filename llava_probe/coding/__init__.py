"""From an answer's text to its code. docs/coding.md gives the codebook and the rules."""

from llava_probe.coding.table import code_answers

__all__ = ["code_answers"]
