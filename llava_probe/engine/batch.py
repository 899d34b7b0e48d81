"""One forward pass, described on the host: which tokens, and which keys each may read.

A sequence has three segments: the part that all prompts on its image share, the rest of its prompt,
and its own answer. Prefilling, decoding and recomputing after an eviction are all just stretches of
such sequences.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from llava_probe.engine.pages import NO_PAGE, PAGE, Ints, pages_for


class Spans(NamedTuple):
    """One segment of several sequences."""

    pages: Ints  # [spans, most pages]
    length: Ints  # [spans] in tokens
    of: Ints  # [sequences] the span that each has; sequences that share one are neighbours


class Segment(NamedTuple):
    """One segment, as the tokens of a batch see it."""

    pages: Ints  # [spans, most pages]
    span: Ints  # [tokens]
    visible: Ints  # [tokens] how many of its span's keys each token reads

    def tiles(self, most: int) -> tuple[Ints, Ints, Ints]:
        """Neighbouring tokens that read one span, `most` at a time: first, count, keys to read."""
        index = np.arange(len(self.span))
        new_span = np.diff(self.span, prepend=-1) != 0
        within = index - np.maximum.accumulate(np.where(new_span, index, 0))
        first = np.flatnonzero(within % most == 0)
        return first, np.diff(first, append=len(index)), np.maximum.reduceat(self.visible, first)


class Batch(NamedTuple):
    tokens: Ints  # [tokens]
    positions: Ints  # [tokens]
    slots: Ints  # [tokens] where in the pool each token's key and value go
    segments: tuple[Segment, ...]

    def part(self, start: int, stop: int) -> Batch:
        cut = slice(start, stop)
        segments = tuple(Segment(s.pages, s.span[cut], s.visible[cut]) for s in self.segments)
        return Batch(self.tokens[cut], self.positions[cut], self.slots[cut], segments)

    def padded(self, size: int) -> Batch:
        """With idle tokens added, which read nothing and write to the page that is never lent."""
        more = (0, size - len(self.tokens))
        segments = tuple(
            Segment(s.pages, np.pad(s.span, more, "edge"), np.pad(s.visible, more))
            for s in self.segments
        )
        tokens, positions, slots = (np.pad(column, more) for column in self[:3])
        return Batch(tokens, positions, slots, segments)

    def packed(self, tile_sizes: Sequence[int]) -> Ints:
        """The segments in one array, for a kernel: each one's header, and then their contents.

        A header is (tiles, where they lie, where `visible` lies). A tile is (first token, tokens,
        keys, where its span's pages lie).
        """
        header, body, at = [], [], 3 * len(self.segments)
        for segment, most in zip(self.segments, tile_sizes, strict=True):
            first, count, keys = segment.tiles(most)
            pages = segment.pages
            tiles = np.stack([first, count, keys, at + segment.span[first] * pages.shape[1]], 1)
            header.append([len(tiles), at + pages.size, at + pages.size + tiles.size])
            body += [pages.ravel(), tiles.ravel(), segment.visible]
            at += pages.size + tiles.size + len(segment.visible)
        return np.concatenate([*header, *body])


def ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """The ranges laid end to end: which range each number is from, and the number."""
    counts = stops - starts
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (stops - np.cumsum(counts))[owner]


def stack_spans(pages: Sequence[Ints], lengths: Sequence[int], of: Ints) -> Spans:
    table = np.full((len(pages), max(1, pages_for(max(lengths)))), NO_PAGE)
    for row, held in zip(table, pages, strict=True):
        row[: len(held)] = held
    return Spans(table, np.array(lengths), of)


def make_batch(tokens: Ints, counts: Ints, segments: Sequence[Spans]) -> Batch:
    """The batch that computes the last `counts` tokens of each sequence, given end to end."""
    lengths = np.stack([spans.length[spans.of] for spans in segments])  # [segments, sequences]
    ends = np.cumsum(lengths, axis=0)
    sequence, positions = ranges(ends[-1] - counts, ends[-1])
    slots = np.empty_like(positions)
    seen = []
    for spans, length, end in zip(segments, lengths[:, sequence], ends[:, sequence], strict=True):
        span, offset = spans.of[sequence], positions - (end - length)
        here = (offset >= 0) & (offset < length)
        slots[here] = spans.pages[span[here], offset[here] // PAGE] * PAGE + offset[here] % PAGE
        seen.append(Segment(spans.pages, span, np.clip(offset + 1, 0, length)))
    return Batch(tokens, positions, slots, tuple(seen))
