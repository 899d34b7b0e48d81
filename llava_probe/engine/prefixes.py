"""The prefixes in the pool: each image's shared part, and each prompt's remainder."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from llava_probe.engine.batch import Batch, Spans, make_batch, stack_spans
from llava_probe.engine.pages import Ints, Pages, pages_for

_NOTHING = np.zeros(0, np.int64)


class Trunk(NamedTuple):
    """All the work on one image, or on none."""

    image: Any  # the processor's tensors, or None
    prompts: list[Ints]  # each one's full token sequence
    samples: list[Ints]  # each prompt's samples


@dataclass(eq=False)
class Shared:
    """The tokens with which all of a trunk's prompts begin."""

    trunk: Trunk
    tokens: Ints
    pages: Ints | None = None
    features: Any = None
    computed: bool = False


@dataclass(eq=False)
class Prompt:
    id: int
    shared: Shared
    tokens: Ints  # after the shared ones, and without the last
    last_token: int
    samples: Ints
    pages: Ints | None = None


def common_start(sequences: list[Ints]) -> Ints:
    shortest = min(map(len, sequences))
    starts = np.stack([sequence[:shortest] for sequence in sequences])
    agreed = np.cumprod((starts == starts[0]).all(axis=0))
    return sequences[0][: agreed.sum()]


class Prefixes:
    """Holds a prefix's pages from when its first sample starts until its last one ends."""

    def __init__(self, pages: Pages) -> None:
        self.pages = pages
        self.pages_held = 0
        self.waiting: deque[Prompt] = deque()
        self.open: dict[int, Prompt] = {}
        self._ids = count()

    def queue(self, trunk: Trunk) -> None:
        shared = Shared(trunk, common_start([tokens[:-1] for tokens in trunk.prompts]))
        for tokens, samples in zip(trunk.prompts, trunk.samples, strict=True):
            rest = tokens[len(shared.tokens) : -1]
            self.waiting.append(Prompt(next(self._ids), shared, rest, int(tokens[-1]), samples))

    def _unplaced(self) -> list[Shared | Prompt]:
        prompt = self.waiting[0]
        return [prompt] if prompt.shared.pages is not None else [prompt.shared, prompt]

    def next_cost(self) -> int:
        """The pages that opening the next prompt takes."""
        return sum(pages_for(len(part.tokens)) for part in self._unplaced())

    def open_next(self) -> Prompt:
        self.pages_held += self.next_cost()
        for part in self._unplaced():
            part.pages = self.pages.take(pages_for(len(part.tokens)))
        prompt = self.waiting.popleft()
        self.open[prompt.id] = prompt
        return prompt

    def close_all_but(self, live: Ints) -> None:
        closed = [self.open.pop(id) for id in self.open.keys() - set(live.tolist())]
        if not closed:
            return
        needed = {prompt.shared for prompt in (*self.open.values(), *self.waiting)}
        parts: list[Shared | Prompt] = [*closed, *{prompt.shared for prompt in closed} - needed]
        freed = np.concatenate([_held(part) for part in parts])
        self.pages.release(freed)
        self.pages_held -= len(freed)

    def spans(self, prompt_ids: Ints) -> tuple[Spans, Spans]:
        """The first two segments of rows that have these prompts."""
        ids, prompt_of = np.unique(prompt_ids, return_inverse=True)
        prompts = [self.open[id] for id in ids.tolist()]
        numbers: dict[Shared, int] = {}
        shared_of = np.array([numbers.setdefault(p.shared, len(numbers)) for p in prompts])
        return _spans(list(numbers), shared_of[prompt_of]), _spans(prompts, prompt_of)


def prefill_batch(prompts: list[Prompt]) -> Batch:
    """The batch that computes some prompts of one trunk, after their shared part if that is new."""
    shared = prompts[0].shared
    tokens = [_NOTHING if shared.computed else shared.tokens, *(p.tokens for p in prompts)]
    sequences = np.arange(len(tokens))
    remainders = stack_spans(
        [_NOTHING, *map(_held, prompts)], [0, *(len(p.tokens) for p in prompts)], sequences
    )
    segments = [_spans([shared], np.zeros_like(sequences)), remainders]
    return make_batch(np.concatenate(tokens), np.array([len(t) for t in tokens]), segments)


def _held(part: Shared | Prompt) -> Ints:
    return _NOTHING if part.pages is None else part.pages


def _spans(parts: list[Shared] | list[Prompt], of: Ints) -> Spans:
    return stack_spans([_held(part) for part in parts], [len(part.tokens) for part in parts], of)
