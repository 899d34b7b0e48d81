"""The two operations that Numba lacks, spelled out for LLVM.

Left to itself, Numba would keep a product's sums in memory, and it knows no bfloat16. A word is 32
bits: one float32, or a pair of bfloat16s.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

TARGET = cpu_target.target_context.codegen().magic_tuple()  # system, CPU, features
_FEATURES = TARGET[2].split(",")
ROWS, LANES = 6, 16  # A vector holds one word of each key in a page.
VECTORS = 4 if "+avx512f" in _FEATURES else 1  # in each row: as many as the registers hold
COLUMNS = VECTORS * LANES

_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_spelled_out: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


@_spelled_out
def take_next(_: Any, counter: Any) -> Any:
    """counter[0], which then goes up by one, before any other thread sees it."""

    def write(context: Any, code: Any, signature: Any, values: Any) -> Any:
        place = context.make_array(counter)(context, code, values[0]).data
        return code.atomic_rmw("add", place, cgutils.intp_t(1), "monotonic")

    return types.intp(counter), write


@_spelled_out
def multiply(
    _: Any,
    out: Any,
    at: Any,
    height: Any,
    left: Any,
    picks: Any,
    right: Any,
    rows: Any,
    columns: Any,
) -> Any:
    """out[:height, at : at + COLUMNS] = left[picks] @ right, where `right` lies scattered.

    Its row k is VECTORS vectors, of which the vth starts at word rows[k] + columns[v].
    """

    def write(context: Any, code: Any, signature: Any, values: Any) -> None:
        results, lefts, chosen, rights, starts, offsets = (
            context.make_array(signature.args[i])(context, code, values[i])
            for i in (0, 3, 4, 5, 6, 7)
        )
        chosen = [code.load(cgutils.gep(code, chosen.data, r)) for r in range(ROWS)]
        offsets = [code.load(cgutils.gep(code, offsets.data, v)) for v in range(VECTORS)]

        def product(count: int) -> None:
            cells = list(np.ndindex(count, VECTORS))
            sums = [cgutils.alloca_once_value(code, _FLOATS(None)) for _ in cells]
            with cgutils.for_range(code, starts.nitems) as loop:
                start = code.load(code.gep(starts.data, [loop.index]))
                row = [_word(code, rights, 0, code.add(start, offset)) for offset in offsets]
                for (r, v), total in zip(cells, sums, strict=True):
                    a = _spread(code, code.load(_word(code, lefts, chosen[r], loop.index)))
                    b = code.load(code.bitcast(row[v], _FLOATS.as_pointer()), align=4)
                    code.store(_add_product(code, code.load(total), a, b, left.dtype), total)
            for (r, v), total in zip(cells, sums, strict=True):
                place = _word(code, results, r, code.add(values[1], cgutils.intp_t(v * LANES)))
                code.store(code.load(total), code.bitcast(place, _FLOATS.as_pointer()), align=4)

        with code.if_else(code.icmp_signed(">", values[2], cgutils.intp_t(ROWS // 2))) as branches:
            for branch, count in zip(branches, (ROWS, ROWS // 2), strict=True):
                with branch:
                    product(count)

    return types.void(out, types.intp, types.intp, left, picks, right, rows, columns), write


def _word(code: Any, array: Any, row: Any, column: Any) -> Any:
    row = cgutils.intp_t(row) if isinstance(row, int) else row
    start = code.mul(code.extract_value(array.strides, 0), row)
    start = cgutils.pointer_add(code, array.data, start, ir.FloatType().as_pointer())
    return code.gep(start, [column])


def _spread(code: Any, word: Any) -> Any:
    first = code.insert_element(_FLOATS(None), word, cgutils.int32_t(0))
    return code.shuffle_vector(first, first, _WORDS(None))


def _add_product(code: Any, total: Any, a: Any, b: Any, dtype: Any) -> Any:
    if dtype.bitwidth == 32:
        return _call(code, "llvm.fmuladd.v16f32", _FLOATS, a, b, total)
    pairs = [code.bitcast(x, _WORDS) for x in (a, b)]
    if "+avx512bf16" in _FEATURES:
        return _call(code, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, total, *pairs)
    for take, by in (code.shl, 16), (code.and_, -1 << 16):
        a, b = (code.bitcast(take(x, _WORDS([by] * LANES)), _FLOATS) for x in pairs)
        total = _add_product(code, total, a, b, types.float32)
    return total


def _call(code: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return code.call(cgutils.get_or_insert_function(code.module, kind, name), operands)
