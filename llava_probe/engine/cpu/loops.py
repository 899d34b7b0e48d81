"""Attention over a batch's segments, as Numba loops that read the keys where they lie.

As in the Triton kernel, each segment carries on the softmax of the one before. A reader is one head
of one token. A page is laid out as `multiply` reads it: for each head, its keys as [dim, PAGE] and
then its values as [PAGE, dim], with each two rows interleaved in bfloat16.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy import float32, uint32, uint64

from llava_probe.engine.cpu.arithmetic import (
    Bits,
    Floats,
    compiled,
    exp2,
    inlined,
    largest,
    narrow,
    parallel,
)
from llava_probe.engine.cpu.vectors import COLUMNS, LANES, ROWS, multiply, take_next
from llava_probe.engine.pages import PAGE, Ints

_LOW = float32(-1e30)  # Finite, so that having no keys yet never makes a NaN.
_HIDDEN = float32(-1e36)


class _Softmax(NamedTuple):
    """Each reader's attention over the keys so far, with scores in base 2."""

    scale: float32
    top: Floats  # the highest score
    total: Floats  # of 2 ** (score - top)
    sums: Floats  # [readers, dim] of that times the value
    out: Bits  # sums / total


class _Block(NamedTuple):
    """One thread's scratch space, for ROWS readers at a time."""

    readers: Ints
    visible: Ints
    scores: Floats
    shares: Bits
    kept: Floats  # what the sums so far shrink by
    results: Floats
    in_order: Ints
    keys: tuple[Ints, Ints]  # where their rows and columns lie in the pool
    values: tuple[Ints, Ints]


@parallel
def attend(
    query: Bits,  # [readers, dim]
    key: Bits,  # [tokens, kv heads, dim]
    value: Bits,
    out: Bits,  # like query
    pool: Bits,  # [pages, kv heads, key or value, PAGE × dim]
    scale: float,
    slots: Ints,
    plan: Ints,  # from Batch.packed
    segments: int,
    longest: int,
    threads: int,
) -> None:
    for token in numba.prange(len(slots)):
        _store(key[token], value[token], pool[slots[token] // PAGE], slots[token] % PAGE)
    top, total = np.empty(len(query), float32), np.empty(len(query), float32)
    sums, taken = np.empty(query.shape, float32), np.empty(1, np.int64)
    group = query.size // key.size
    for segment in range(segments):
        taken[0] = 0
        for _ in numba.prange(threads):
            so_far = _Softmax(float32(scale / np.log(2)), top, total, sums, out)
            _take_tiles(query, pool, plan, segment, group, longest, taken, so_far)


@compiled
def _take_tiles(
    query: Bits,
    pool: Bits,
    plan: Ints,
    segment: int,
    group: int,
    longest: int,
    taken: Ints,
    so_far: _Softmax,
) -> None:
    """Each thread takes the next head of the next tile, so that none waits for a slower one."""
    count, tiles, visible = plan[3 * segment], plan[3 * segment + 1], plan[3 * segment + 2]
    block = _new_block(query, longest)
    job = take_next(taken)  # Numba cannot type this as a walrus.
    while job < pool.shape[1] * count:
        head, tile = job // count, plan[tiles + job % count * 4 :]
        _locate(pool, plan[tile[3] :], tile[2], head, block)
        _attend_tile(query, pool, tile, plan[visible:], head, group, segment, so_far, block)
        job = take_next(taken)


@inlined
def _store(key: Bits, value: Bits, page: Bits, slot: int) -> None:
    pair, dim = 4 // key.itemsize, key.shape[1]
    for head in range(len(key)):
        words, keys = key[head].view(uint32), page[head, 0].view(uint32)[slot:]
        for d in range(len(words)):
            keys[uint64(d * PAGE)] = words[d]
        values = page[head, 1, (slot - slot % pair) * dim + slot % pair :]
        for d in range(dim):
            values[uint64(d * pair)] = value[head, d]


@compiled
def _new_block(query: Bits, longest: int) -> _Block:
    dim, keys = query.shape[1], (longest // COLUMNS + 1) * COLUMNS
    return _Block(
        np.zeros(ROWS, np.int64),
        np.zeros(ROWS, np.int64),
        np.empty((ROWS, keys), float32),
        np.zeros((ROWS, keys), query.dtype),
        np.empty(ROWS, float32),
        np.empty((ROWS, dim), float32),
        np.arange(0, ROWS, 1),
        (np.arange(0, dim * query.itemsize // 4 * PAGE, PAGE), np.zeros(keys, np.int64)),
        (np.zeros(keys, np.int64), np.arange(0, dim, LANES)),
    )


@inlined
def _locate(pool: Bits, pages: Ints, keys: int, head: int, block: _Block) -> None:
    """Note where one head's keys and values lie."""
    dim, rows = pool.shape[3] // PAGE, PAGE * pool.itemsize // 4
    for p in range(-(-keys // PAGE)):
        block.keys[1][p] = start = (pages[p] * pool.shape[1] + head) * 2 * rows * dim
        for row in range(rows):
            block.values[0][uint64(p * rows + row)] = start + (rows + row) * dim


@inlined
def _attend_tile(
    query: Bits,
    pool: Bits,
    tile: Ints,
    visible: Ints,
    head: int,
    group: int,
    segment: int,
    so_far: _Softmax,
    block: _Block,
) -> None:
    first, end, keys, rows = tile[0], tile[0] + tile[1], tile[2], 0
    (key_rows, key_columns), (value_rows, value_columns) = block.keys, block.values
    depth = -(-keys * pool.itemsize // 4)  # in words
    for token in range(first, end):
        for member in range(group):
            block.readers[rows] = (token * pool.shape[1] + head) * group + member
            block.visible[rows] = visible[token]
            rows += 1
            if rows < ROWS and (token + 1 < end or member + 1 < group):
                continue
            for at in range(0, keys, COLUMNS):
                place = key_rows, key_columns[at // PAGE :]
                multiply(block.scores, at, rows, query, block.readers, pool, *place)
            _weigh(rows, -(-keys // COLUMNS) * COLUMNS, segment == 0, so_far, block)
            for at in range(0, query.shape[1], COLUMNS):
                place = value_rows[:depth], value_columns[at // LANES :]
                multiply(block.results, at, rows, block.shares, block.in_order, pool, *place)
            _merge(rows, segment == 0, so_far, block)
            rows = 0


@inlined
def _weigh(rows: int, width: int, opens: bool, so_far: _Softmax, block: _Block) -> None:
    """Turn scores into shares. Two loops, so that one row's steps need not wait for each other."""
    for r in range(rows):
        reader, hidden = block.readers[r], block.scores[r, block.visible[r] : width]
        for k in range(len(hidden)):
            hidden[k] = _HIDDEN
        before = _LOW if opens else so_far.top[reader]
        so_far.top[reader] = max(before, largest(block.scores[r, :width]) * so_far.scale)
        block.kept[r] = exp2(before - so_far.top[reader])
    for r in range(rows):
        reader, scores, shares = block.readers[r], block.scores[r], block.shares[r]
        top, total = so_far.top[reader], float32(0)
        for k in range(width):
            share = exp2(scores[k] * so_far.scale - top)
            shares[k] = narrow(share, shares)
            total += share
        so_far.total[reader] = total if opens else total + so_far.total[reader] * block.kept[r]


@inlined
def _merge(rows: int, opens: bool, so_far: _Softmax, block: _Block) -> None:
    for r in range(rows):
        reader, result, kept = block.readers[r], block.results[r], block.kept[r]
        sums, out, total = so_far.sums[reader], so_far.out[reader], so_far.total[reader]
        for d in range(len(sums)):
            sums[d] = result[d] if opens else result[d] + sums[d] * kept
        for d in range(len(sums)):
            out[d] = narrow(sums[d] / total, out)
