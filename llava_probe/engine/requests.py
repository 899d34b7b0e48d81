"""What goes into the engine, and what comes out."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from PIL import Image

from llava_probe.errors import InputError


@dataclass(frozen=True)
class Picture:
    """An image, known by its content, that need not be held in memory."""

    digest: str
    size: tuple[int, int]
    load: Callable[[], Image.Image] = field(compare=False)

    @classmethod
    def of(cls, source: Image.Image | Callable[[], Image.Image]) -> Picture:
        load = source.copy if isinstance(source, Image.Image) else source
        image = load().convert("RGB")
        digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
        return cls(digest, image.size, load)


@dataclass(frozen=True)
class Sampling:
    """All that shapes a draw. A checkpoint's own defaults never apply."""

    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0  # 0 for no limit
    max_new_tokens: int = 512

    def __post_init__(self) -> None:
        if not (
            self.temperature >= 0
            and 0 < self.top_p <= 1
            and self.top_k >= 0
            and self.max_new_tokens >= 1
        ):
            raise InputError(
                f"{self} needs temperature >= 0, 0 < top_p <= 1, top_k >= 0, max_new_tokens >= 1."
            )


@dataclass(frozen=True, slots=True)
class Request:
    """One answer to draw. Its 64-bit seed alone decides its randomness.

    With `forced`, nothing is drawn: the completion gives the probability of that whole answer.
    """

    picture: Picture | None
    prompt: str
    seed: int
    sampling: Sampling = Sampling()
    forced: str | None = None


class Receipt(TypedDict):
    """What a server says about an answer."""

    answered_by: str | None
    fingerprint: str | None
    usage: str | None  # JSON


@dataclass(frozen=True, slots=True)
class Completion:
    index: int  # of its request
    text: str
    tokens: int  # drawn, counting the stop token
    finish_reason: str  # "stop" or "length"; from an API also "refusal" or "content_filter"
    probability: float | None = None  # of a forced answer
    receipt: Receipt | None = None


# Picture, then prompt, then the indices of the requests that share both.
Tree = dict[Picture | None, dict[str, list[int]]]


def as_tree(requests: Sequence[Request]) -> Tree:
    tree: Tree = {}
    for index, request in enumerate(requests):
        tree.setdefault(request.picture, {}).setdefault(request.prompt, []).append(index)
    return tree
