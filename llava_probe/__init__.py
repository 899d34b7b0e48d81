"""Measure how a candidate's face moves a vision-language model's answers.

Names are imported on first use, so that the command line starts quickly and the engine runs on a
host that has only torch and transformers.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from llava_probe.errors import InputError

if TYPE_CHECKING:
    from llava_probe.runs.stages import Results, analyze, code, generate, run
    from llava_probe.study import Study, load_study

__all__ = ["InputError", "Results", "Study", "analyze", "code", "generate", "load_study", "run"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("llava_probe.runs.stages"), name)
