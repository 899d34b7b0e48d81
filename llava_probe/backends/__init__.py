"""Where answers come from: requests in, completions out."""

from pathlib import Path

from llava_probe.backends.local import LocalBackend
from llava_probe.backends.openai import OpenAIBackend
from llava_probe.backends.protocol import Backend, Identity
from llava_probe.study.models import ApiModel, Model

__all__ = ["Backend", "Identity", "backend_for"]


def backend_for(model: Model, scratch: Path, max_rows: int | None = None) -> Backend:
    """`scratch` is a folder in which a backend may keep what it needs to resume."""
    if isinstance(model, ApiModel):
        return OpenAIBackend(model, scratch)
    return LocalBackend(model, max_rows)
