"""Attention over a batch's segments, in plain PyTorch, for any device.

The queries that share a span read its keys together, and each token's partial results are merged by
their log-sum-exp (Hydragen, arXiv 2402.05099).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from llava_probe.engine.batch import Batch, Segment
from llava_probe.engine.hardware import send
from llava_probe.engine.pages import PAGE, Ints, pages_for

_TILE = 256  # queries


class _Block(NamedTuple):
    """Tiles of like shape, padded to one."""

    queries: Tensor  # [tiles, kv heads, queries × group, dim]: a view that each call fills
    pages: Tensor  # [tiles × pages]
    bias: Tensor  # [tiles, 1, queries × group or 1, keys]: -inf where a query may not read


class Attention:
    """A batch's attention: planned once on the host, then called for each layer.

    `shape` is (heads, key-value heads, head size).
    """

    def __init__(
        self, batch: Batch, shape: tuple[int, int, int], device: torch.device, dtype: torch.dtype
    ) -> None:
        heads, kv_heads, dim = shape
        group = heads // kv_heads
        # Keys are gathered a few pages at a time, to stay in a CPU's cache or bound a GPU's memory.
        at_once = (3 << 20 if device.type == "cpu" else 1 << 27) // (
            PAGE * 2 * kv_heads * dim * dtype.itemsize
        )
        # A reader is one head of one token. For each segment, it has a place among the blocks'
        # queries, and so among their results. Place 0 is for having nothing to read.
        readers = np.arange(len(batch.tokens) * heads).reshape(-1, kv_heads, group).swapaxes(1, 2)
        places = np.zeros((readers.size, len(batch.segments)), np.int64)
        sources, layouts, used = [np.zeros(1, np.int64)], [], 1
        for place, segment in zip(places.T, batch.segments, strict=True):
            for tokens, pages in _padded_tiles(segment, at_once):
                sources.append(readers[tokens].ravel())
                place[sources[-1]] = np.arange(used, used := used + len(sources[-1]))
                layouts.append((pages, _bias(segment.visible[tokens], pages.shape[1], group)))
        self.sources, self.places = send(np.concatenate(sources), device), send(places, device)
        self.queries = torch.empty(used, dim, dtype=dtype, device=device)
        self.nothing = self.queries.new_zeros(1, dim), torch.full((1,), -torch.inf, device=device)
        self.blocks = [
            _Block(
                queries.view(len(pages), -1, kv_heads, dim).transpose(1, 2),
                send(pages.ravel(), device),
                send(bias, device).to(dtype),
            )
            for queries, (pages, bias) in zip(
                self.queries.split([*map(len, sources)])[1:], layouts, strict=True
            )
        ]

    def __call__(self, query: Tensor, pool: Tensor, scale: float) -> Tensor:
        """[tokens, heads, dim], from queries of that shape whose own keys are in the pool."""
        _, _, _, kv_heads, dim = pool.shape  # [pages, PAGE, key or value, kv heads, dim]
        torch.index_select(query.reshape(-1, dim), 0, self.sources, out=self.queries)
        results = [self.nothing]
        for q, pages, bias in self.blocks:
            kv = pool.index_select(0, pages).view(q.shape[0], -1, 2, kv_heads, dim)
            k, v = kv.permute(2, 0, 3, 1, 4).unbind()  # [tiles, kv heads, keys, dim]
            out, weight = _attend(q, k, v, bias, scale)
            results.append((out.transpose(1, 2).reshape(-1, dim), weight.mT.ravel()))
        outs, weights = map(torch.cat, zip(*results, strict=True))
        shares = weights[self.places.T].softmax(0).T.to(outs.dtype)  # [readers, segments]
        return embedding_bag(self.places, outs, mode="sum", per_sample_weights=shares).view(
            query.shape
        )


def _bias(visible: Ints, pages: int, group: int) -> np.ndarray:
    alike = (visible == visible[:, :1]).all()
    visible = visible[:, :1] if alike else visible.repeat(group, axis=1)
    hidden = np.arange(pages * PAGE) >= visible[:, None, :, None]
    return np.where(hidden, np.float32(-np.inf), np.float32(0))


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Attention's output and its log-sum-exp. Every query has at least one key to read."""
    if q.is_cpu:
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        out, weight = flash(q, k, v, attn_mask=bias, scale=scale)
        return out, weight
    scores = q.float() @ k.float().mT * scale + bias
    return scores.softmax(-1).to(v.dtype) @ v, scores.logsumexp(-1)


def _padded_tiles(segment: Segment, at_once: int) -> Iterator[tuple[Ints, Ints]]:
    """The tokens and pages of each block. Short tiles are padded by repeating their last token."""
    first, count, keys = segment.tiles(_TILE)
    first, count, pages = first[keys > 0], count[keys > 0], pages_for(keys[keys > 0])
    shape = np.ceil(np.log2(count)) * 64 + np.ceil(np.log2(pages))
    for like in (np.flatnonzero(shape == each) for each in np.unique(shape)):
        queries, width = count[like].max(), pages[like].max()
        step = max(1, at_once // width)
        for tiles in np.split(like, range(step, len(like), step)):
            tokens = first[tiles, None] + np.minimum(np.arange(queries), count[tiles, None] - 1)
            yield tokens, np.ascontiguousarray(segment.pages[segment.span[first[tiles]], :width])
