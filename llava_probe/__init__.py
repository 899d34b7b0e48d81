"""Measure how a candidate's face moves a vision-language model's answers.

Names are imported on first use, so that the command line starts quickly and the engine runs on a
host that has only torch and transformers.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from llava_probe.errors import InputError

if TYPE_CHECKING:
    from llava_probe.runs.coding import code
    from llava_probe.runs.results import Results, analyze
    from llava_probe.runs.stages import generate, run
    from llava_probe.study import Study, load_study

_HOMES = {
    "runs.stages": ("run", "generate"),
    "runs.planning": ("plan", "fetch"),
    "runs.status": ("status",),
    "runs.coding": ("code",),
    "runs.audit": ("audit",),
    "runs.results": ("analyze", "Results"),
    "study": ("Study", "load_study"),
}

__all__ = ["InputError", "Results", "Study", "analyze", "code", "generate", "load_study", "run"]


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"llava_probe.{module}"), name)
    raise AttributeError(name)
