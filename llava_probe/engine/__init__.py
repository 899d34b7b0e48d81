"""Batch inference for many samples of few prompts: each node of the tree is computed once.

Importing this package does not import torch; asking for `Engine` does.
"""

from typing import TYPE_CHECKING

from llava_probe.engine.requests import Completion, Picture, Request, Sampling

if TYPE_CHECKING:
    from llava_probe.engine.engine import Engine

__all__ = ["Completion", "Engine", "Picture", "Request", "Sampling"]


def __getattr__(name: str) -> object:
    if name != "Engine":
        raise AttributeError(name)
    from llava_probe.engine.engine import Engine

    return Engine
