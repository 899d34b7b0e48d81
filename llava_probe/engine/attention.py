"""Attention over a batch's segments, in plain PyTorch, for any device.

The queries that share a span read its keys together, and each token's partial results are merged by
their log-sum-exp (Hydragen, arXiv 2402.05099).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from llava_probe.engine.batch import Batch, Segment
from llava_probe.engine.pages import PAGE, Ints, pages_for

_TILE = 256  # queries
_GATHERED_PAGES = 512  # at once, which bounds scratch memory


class _Block(NamedTuple):
    """Tiles of like shape, padded to one."""

    tokens: Tensor  # [tiles, queries]
    pages: Tensor  # [tiles, pages]
    bias: Tensor  # [tiles, 1, queries × group or 1, keys]: -inf where a query may not read


class Attention:
    """A batch's attention: planned once on the host, then called for each layer."""

    def __init__(self, batch: Batch, group: int, device: torch.device, dtype: torch.dtype) -> None:
        self.blocks = []
        # Where each token's partial result lies among the blocks' results. 0 stands for none.
        result = np.zeros((len(batch.segments), len(batch.tokens)), np.int64)
        results = 1
        for place, segment in zip(result, batch.segments, strict=True):
            for tokens, pages in _padded_tiles(segment):
                place[tokens.ravel()] = results + np.arange(tokens.size)
                results += tokens.size
                visible = segment.visible[tokens]
                alike = (visible == visible[:, :1]).all()
                visible = visible[:, :1] if alike else visible.repeat(group, axis=1)
                hidden = np.arange(pages.shape[1] * PAGE) >= visible[:, None, :, None]
                bias = torch.zeros(hidden.shape, dtype=dtype)
                bias.masked_fill_(torch.from_numpy(hidden), -torch.inf)
                parts = torch.from_numpy(tokens), torch.from_numpy(pages), bias
                self.blocks.append(_Block(*(part.to(device) for part in parts)))
        self.result, self.results = torch.from_numpy(result).to(device), results

    def __call__(self, query: Tensor, pool: Tensor, scale: float) -> Tensor:
        """[tokens, heads, dim], from queries of that shape whose own keys are in the pool."""
        _, _, _, kv_heads, dim = pool.shape  # [pages, PAGE, key or value, kv heads, dim]
        query = query.unflatten(1, (kv_heads, -1))  # [tokens, kv heads, group, dim]
        outs = query.new_zeros(self.results, *query.shape[1:])
        weights = query.new_full(outs.shape[:-1], -torch.inf, dtype=torch.float32)
        start = 1
        for tokens, pages, bias in self.blocks:
            tiles, queries = tokens.shape
            q = query.index_select(0, tokens.ravel()).unflatten(0, (tiles, queries))
            kv = pool.index_select(0, pages.ravel()).view(tiles, -1, 2, kv_heads, dim)
            k, v = kv.permute(2, 0, 3, 1, 4)  # [tiles, kv heads, keys, dim]
            out, weight = _attend(q.transpose(1, 2).flatten(2, 3), k, v, bias, scale)
            for whole, part in (outs, out), (weights, weight):
                place = whole[start : start + tiles * queries].unflatten(0, (tiles, queries))
                place.copy_(part.unflatten(2, (queries, -1)).transpose(1, 2))
            start += tiles * queries
        shares = weights[self.result].softmax(0)  # [segments, tokens, kv heads, group]
        return (shares[..., None] * outs[self.result]).sum(0).to(query.dtype).flatten(1, 2)


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Attention's output and its log-sum-exp. Every query has at least one key to read."""
    if q.is_cpu:
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        out, weight = flash(q, k, v, attn_mask=bias, scale=scale)
        return out, weight
    scores = q.float() @ k.float().mT * scale + bias
    return scores.softmax(-1).to(v.dtype) @ v, scores.logsumexp(-1)


def _padded_tiles(segment: Segment) -> Iterator[tuple[Ints, Ints]]:
    """The tokens and pages of each block. Short tiles are padded by repeating their last token."""
    first, count, keys = segment.tiles(_TILE)
    first, count, pages = first[keys > 0], count[keys > 0], pages_for(keys[keys > 0])
    shape = np.ceil(np.log2(count)) * 64 + np.ceil(np.log2(pages))
    for like in (np.flatnonzero(shape == each) for each in np.unique(shape)):
        queries, width = count[like].max(), pages[like].max()
        step = max(1, _GATHERED_PAGES // width)
        for tiles in np.split(like, range(step, len(like), step)):
            tokens = first[tiles, None] + np.minimum(np.arange(queries), count[tiles, None] - 1)
            yield tokens, np.ascontiguousarray(segment.pages[segment.span[first[tiles]], :width])
