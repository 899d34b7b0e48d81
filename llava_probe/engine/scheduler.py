"""Walks the tree: decides what each forward pass computes, within the memory budget.

All of it runs on the host, and knows the model only as a `Device`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from llava_probe.engine.batch import Batch, Spans, make_batch, ranges
from llava_probe.engine.counters import Counters
from llava_probe.engine.pages import NO_PAGE, PAGE, Ints, Pages, pages_for
from llava_probe.engine.prefixes import Prefixes, Prompt, Trunk, prefill_batch
from llava_probe.engine.rows import Rows, add_root, fork

# (logits, then for each sample: its row in them, its index, its step) -> its next token
Choose = Callable[[Any, Ints, Ints, Ints], Ints]

_PREFILL_PAGES = 256  # opened in one step, which bounds scratch memory


class Answer(NamedTuple):
    sample: int
    tokens: list[int]


class Device(Protocol):
    pages: int
    max_rows: int

    def encode(self, trunk: Trunk) -> Any:
        """The features of the trunk's image."""

    def prefill(self, batch: Batch, features: Any) -> None: ...

    def decode(self, batch: Batch, last: Ints) -> Any:
        """The logits of the batch's tokens at `last`."""

    def copy(self, source: Ints, target: Ints) -> None:
        """Copy keys and values between pages of the pool."""


class Scheduler:
    def __init__(
        self,
        device: Device,
        choose: Choose,
        limits: Ints,
        stop_tokens: Collection[int],
        counters: Counters,
        pages: int | None = None,
    ) -> None:
        self.device, self.choose, self.limits, self.counters = device, choose, limits, counters
        self.stop_tokens = np.array(list(stop_tokens), np.int64)
        self.longest = int(limits.max())
        self.pages = Pages(pages or device.pages)
        self.prefixes = Prefixes(self.pages)
        self.rows = Rows.empty()
        # Tokens drawn over answers ended estimates an answer's length. It starts from a guess.
        self.drawn, self.ended = 16 * 128, 16

    def run(self, trunks: Iterator[Trunk]) -> Iterator[list[Answer]]:
        """Yield the answers that each step ends."""
        while self._admit(trunks) or self.rows.size:
            yield self._step()

    def _window(self, prefix_pages: int) -> int:
        """How many rows can be expected to reach their ends without evicting each other."""
        typical = pages_for(min(self.drawn // self.ended, self.longest))
        return max(1, min(self.device.max_rows, (self.pages.total - prefix_pages) // typical))

    def _admit(self, trunks: Iterator[Trunk]) -> bool:
        """Start prompts while the window has room, but on one image only: their rows will fork."""
        prefixes = self.prefixes
        if self.rows.size >= self._window(prefixes.pages_held):
            return False
        if not prefixes.waiting:
            with self.counters.timing("images"):
                trunk = next(trunks, None)
            if trunk is None:
                return False
            prefixes.queue(trunk)
        opened, most = [], prefixes.pages_held + _PREFILL_PAGES
        while prefixes.waiting and prefixes.pages_held < most:
            if not self._has_room_for(prefixes.next_cost()):
                break
            prompt = prefixes.open_next()
            self.rows = add_root(self.rows, prompt.id, prompt.last_token, prompt.samples)
            opened.append(prompt)
        if opened:
            self._prefill(opened)
        return bool(opened)

    def _has_room_for(self, cost: int) -> bool:
        held = self.prefixes.pages_held + cost
        # Prefixes are never evicted, so they must leave room for the oldest row to finish.
        fits = cost <= self.pages.free and held + pages_for(self.longest) <= self.pages.total
        if not fits and not self.rows.size:
            raise MemoryError("one prompt and one full answer do not fit in the pool")
        return fits and self.rows.size < self._window(held)

    def _prefill(self, opened: list[Prompt]) -> None:
        shared = opened[0].shared
        if not shared.computed and shared.trunk.image is not None:
            with self.counters.timing("vision"):
                shared.features = self.device.encode(shared.trunk)
            self.counters.images_encoded += 1
        batch = prefill_batch(opened)
        with self.counters.timing("prefill"):
            self.device.prefill(batch, shared.features)
        shared.computed = True
        self.counters.tokens_prefilled += len(batch.tokens)

    def _step(self) -> list[Answer]:
        count = self._make_room(min(self.rows.size, self._window(self.prefixes.pages_held)))
        self._give_pages(count)
        rows, counters = self.rows, self.counters
        cached, length = rows.cached[:count], rows.length[:count]
        own = Spans(rows.pages[:count], length, np.arange(count))
        segments = [*self.prefixes.spans(rows.prompt[:count]), own]
        batch = make_batch(rows.tokens[ranges(cached, length)], length - cached, segments)
        with counters.timing("decode"):
            logits = self.device.decode(batch, np.cumsum(length - cached) - 1)
        rows.cached[:count] = length

        row = rows.row[: np.searchsorted(rows.row, count)]
        samples = rows.samples[: len(row)]
        with counters.timing("sample"):
            drawn = self.choose(logits, row, samples, length[row] - 1)
        ended = np.isin(drawn, self.stop_tokens) | (length[row] == self.limits[samples])
        answers = [
            Answer(int(sample), [*rows.tokens[r, 1 : length[r]].tolist(), int(token)])
            for sample, r, token in zip(samples[ended], row[ended], drawn[ended], strict=True)
        ]
        self.drawn += len(drawn)
        self.ended += len(answers)
        counters.count_step(count, len(batch.tokens), len(drawn))
        counters.peak_tokens = max(
            counters.peak_tokens, (self.pages.total - self.pages.free) * PAGE
        )

        self.rows = fork(rows, drawn, ended)
        self.pages.share(self.rows.pages)
        self.pages.release(rows.pages)
        self.prefixes.close_all_but(self.rows.prompt)
        return answers

    def _must_copy(self, count: int) -> Ints:
        """Which of the first rows would write into a page that another row goes on using."""
        rows = self.rows
        writers = np.flatnonzero(rows.cached[:count] % PAGE)
        page = rows.pages[writers, rows.cached[writers] // PAGE]
        pages, last, wanted = np.unique(page[::-1], return_index=True, return_counts=True)
        # If all of a page's holders write now, the youngest may keep it.
        return np.delete(writers, -1 - last[self.pages.holders[pages] == wanted])

    def _make_room(self, count: int) -> int:
        """Evict the youngest rows until the first `count`, or fewer, can run. Return how many."""
        rows = self.rows
        needs = np.zeros(rows.size, np.int64)
        needs[:count] = pages_for(rows.length[:count]) - pages_for(rows.cached[:count])
        needs[self._must_copy(count)] += 1
        # An evicted row returns only if its elders can then grow for some steps.
        returning = np.flatnonzero((rows.cached[:count] == 0) & (rows.length[:count] > 1))
        needs[returning[:1]] += returning[:1] // 2
        if needs.sum() <= self.pages.free:
            return count
        # Keeping a row also costs the pages of which it is the oldest holder.
        pages, first = np.unique(rows.pages, return_index=True)
        held = np.bincount(first[pages != NO_PAGE] // rows.pages.shape[1], minlength=rows.size)
        kept = max(1, int((np.cumsum(needs + held) <= self.pages.free + held.sum()).sum()))
        self.counters.rows_evicted += int(np.count_nonzero(rows.cached[kept:]))
        self.pages.release(rows.pages[kept:])
        rows.pages[kept:], rows.cached[kept:] = NO_PAGE, 0
        return min(count, kept)

    def _give_pages(self, count: int) -> None:
        """Give each of the first rows pages of its own for the tokens that it will write."""
        rows = self.rows
        if len(copying := self._must_copy(count)):
            column = rows.cached[copying] // PAGE
            old, new = rows.pages[copying, column], self.pages.take(len(copying))
            with self.counters.timing("fork"):
                self.device.copy(old, new)
            self.pages.release(old)
            rows.pages[copying, column] = new
        row, column = ranges(pages_for(rows.cached[:count]), pages_for(rows.length[:count]))
        rows.pages[row, column] = self.pages.take(len(row))
