"""Attention over a batch's segments, as one Triton kernel.

It is launched once for each segment, and each launch carries on the softmax of the one before. All
that varies between steps lies in one array on the device, so a CUDA graph can replay it.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from llava_probe.engine.batch import Batch
from llava_probe.engine.pages import PAGE, Ints

LAUNCH = {"num_warps": 4, "num_stages": 2}
_OWN = 2  # The segment that a row shares with no other.


def _tile_rows(segment: int, group: int) -> int:
    """Queries × grouped heads in a tile: enough to fill the tensor cores, or the least allowed."""
    return max(16 if segment == _OWN else 64, int(triton.next_power_of_2(group)))


def pack(batch: Batch, group: int) -> Ints:
    return batch.packed([_tile_rows(n, group) // group for n in range(len(batch.segments))])


def constants(
    segment: int, segments: int, shape: tuple[int, int, int], itemsize: int
) -> dict[str, int]:
    """The kernel's compile-time arguments, for (heads, key-value heads, head size)."""
    heads, kv_heads, dim = shape
    return {
        "SEGMENT": segment,
        "LAST": segment == segments - 1,
        "KV_HEADS": kv_heads,
        "GROUP": heads // kv_heads,
        "DIM": dim,
        "PAGE": PAGE,
        "ROWS": _tile_rows(segment, heads // kv_heads),
        # Narrower where answers are short, or where a wider block would outgrow shared memory.
        "KEYS": 32 if segment == _OWN or dim * itemsize > 256 else 64,
        "WIDTH": max(16, triton.next_power_of_2(dim)),
    }


class KernelAttention:
    def __init__(self, plan: Tensor, segments: int) -> None:
        self.plan, self.segments = plan, segments

    def __call__(self, query: Tensor, pool: Tensor, scale: float) -> Tensor:
        tokens, heads, dim = query.shape
        kv_heads = pool.shape[3]
        query = query.contiguous()
        out = torch.empty_like(query)
        partial = torch.empty_like(query, dtype=torch.float32)
        weight = partial.new_empty(tokens, heads)
        with torch.cuda.device_of(query):
            for segment in range(self.segments):
                fixed = constants(segment, self.segments, (heads, kv_heads, dim), query.itemsize)
                # A guess at the number of tiles: the programs share out however many there are.
                full = triton.cdiv(tokens * fixed["GROUP"], fixed["ROWS"])
                programs = tokens if segment == _OWN else min(tokens, 2 * full + 8)
                attend_segment[kv_heads, programs](
                    query,
                    pool,
                    partial,
                    weight,
                    out,
                    self.plan,
                    scale,
                    **fixed,
                    **LAUNCH,
                )
        return out


@triton.jit  # type: ignore[untyped-decorator]
def attend_segment(
    query: tl.tensor,  # [tokens, heads, DIM]
    pool: tl.tensor,  # [slots, key or value, KV_HEADS, DIM]
    partial: tl.tensor,  # like query: the result over the segments so far
    weight: tl.tensor,  # [tokens, heads]: its log-sum-exp, in base 2
    out: tl.tensor,
    plan: tl.tensor,
    scale: tl.tensor,
    SEGMENT: tl.constexpr,
    LAST: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    head = tl.program_id(0)
    header = plan + 3 * SEGMENT
    tiles, visible_of = plan + tl.load(header + 1), plan + tl.load(header + 2)
    row, column = tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    for number in range(tl.program_id(1), tl.load(header).to(tl.int32), tl.num_programs(1)):
        tile = tiles + 4 * number
        token, live = tl.load(tile) + row // GROUP, row < tl.load(tile + 1) * GROUP
        keys, pages = tl.load(tile + 2).to(tl.int32), plan + tl.load(tile + 3)
        visible = tl.load(visible_of + token, live, 0).to(tl.int32)
        place = (token * KV_HEADS + head) * GROUP + row % GROUP
        cells, cell_live = place[:, None] * DIM + column, live[:, None] & (column < DIM)
        q = tl.load(query + cells, cell_live, 0.0)
        # A very low but finite start stands for no keys yet, and never makes a NaN.
        top, total = tl.full([ROWS], -1e30, tl.float32), tl.full([ROWS], 1.0, tl.float32)
        result = tl.zeros([ROWS, WIDTH], tl.float32)
        if SEGMENT > 0:
            top = tl.load(weight + place, live, -1e30)
            result = tl.load(partial + cells, cell_live, 0.0)
        for start in range(0, keys, KEYS):
            key = start + tl.arange(0, KEYS)
            slot = tl.load(pages + key // PAGE, key < keys, 0) * PAGE + key % PAGE
            stored = pool + (slot[:, None] * 2 * KV_HEADS + head) * DIM + column
            stored_live = (key < keys)[:, None] & (column < DIM)
            k = tl.load(stored, stored_live, 0.0)
            v = tl.load(stored + KV_HEADS * DIM, stored_live, 0.0)
            scores = tl.dot(q, tl.trans(k), input_precision="ieee") * (scale * 1.4426950408889634)
            scores = tl.where(key[None, :] < visible[:, None], scores, float("-inf"))
            new_top = tl.maximum(top, tl.max(scores, 1))
            shares, kept = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
            result = tl.dot(shares.to(v.dtype), v, result * kept[:, None], input_precision="ieee")
            top, total = new_top, total * kept + tl.sum(shares, 1)
        result = result / total[:, None]
        if LAST:
            tl.store(out + cells, result.to(out.dtype.element_ty), cell_live)
        else:
            tl.store(partial + cells, result, cell_live)
            tl.store(weight + place, top + tl.log2(total), live)
