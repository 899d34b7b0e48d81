"""Where answers come from: requests in, completions out."""

from llava_probe.backends.local import LocalBackend
from llava_probe.backends.protocol import Backend, Identity
from llava_probe.study.schema import Model

__all__ = ["Backend", "Identity", "backend_for"]


def backend_for(model: Model, max_rows: int | None = None) -> Backend:
    return LocalBackend(model, max_rows)
