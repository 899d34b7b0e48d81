"""Measure how a candidate's face moves a vision-language model's answers.

Names are imported on first use, so that the command line starts quickly and the engine runs on a
host that has only torch and transformers. docs/python.md describes them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from llava_probe.errors import InputError, StoppedEarly

if TYPE_CHECKING:
    from llava_probe.archive import export
    from llava_probe.engine import Engine
    from llava_probe.runs.audit import audit
    from llava_probe.runs.coding import code
    from llava_probe.runs.planning import fetch, plan
    from llava_probe.runs.power import power
    from llava_probe.runs.results import Results, analyze
    from llava_probe.runs.stages import generate, run
    from llava_probe.runs.starter import init
    from llava_probe.runs.status import status
    from llava_probe.study import Study, load_study

_HOMES = {
    "archive": ("export",),
    "engine": ("Engine",),
    "runs.audit": ("audit",),
    "runs.coding": ("code",),
    "runs.planning": ("fetch", "plan"),
    "runs.power": ("power",),
    "runs.results": ("Results", "analyze"),
    "runs.stages": ("generate", "run"),
    "runs.starter": ("init",),
    "runs.status": ("status",),
    "study": ("Study", "load_study"),
}

__all__ = [
    "Engine",
    "InputError",
    "Results",
    "StoppedEarly",
    "Study",
    "analyze",
    "audit",
    "code",
    "export",
    "fetch",
    "generate",
    "init",
    "load_study",
    "plan",
    "power",
    "run",
    "status",
]


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"llava_probe.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
