"""How the loops are compiled, and their arithmetic, in forms that Numba can vectorize."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numpy import float32, int32, uint32
from numpy.typing import NDArray

from llava_probe.engine.cpu.vectors import TARGET
from llava_probe.engine.pages import PAGE
from llava_probe.hashing import digest

Bits = NDArray[Any]  # NumPy has no bfloat16: uint16 stands for it, and uint32 for float32.
Floats = NDArray[float32]
Function = TypeVar("Function", bound=Callable[..., Any])

# A least-squares fit to 2 ** x on [-1/2, 1/2], good to 1e-7.
_POWER = tuple(map(float32, (0.0013267, 0.00967547, 0.05550743, 0.24022122, 0.69314695, 1.0000001)))


def bits_of(x: torch.Tensor) -> Bits:
    return x.view(torch.uint16 if x.itemsize == 2 else torch.uint32).numpy()


def _compiler(**options: bool) -> Callable[[Function], Function]:
    # Sums may be reordered, but a NaN still reaches the sampler, which reports it.
    math = {"reassoc", "contract", "nsz", "arcp"}
    return numba.njit(fastmath=math, error_model="numpy", **options)  # type: ignore[no-any-return]


def parallel(function: Function) -> Function:
    """Compiled once, and kept on disk under a name that no other source or CPU shares.

    Numba itself would miss a change to a function or a constant from another file.
    """
    sources = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    function.__qualname__ += digest(sources, PAGE, TARGET)
    return _compiler(parallel=True, cache=True, nogil=True)(function)


compiled = _compiler(no_cpython_wrapper=True, no_cfunc_wrapper=True)
# It counts no references, and so cannot make an array.
inlined = _compiler(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, _nrt=False)


@inlined
def exp2(x: float32) -> float32:
    x = float32(-60) if x < float32(-60) else x  # A CPU is slow to underflow.
    whole, power = np.rint(x), float32(0)
    for coefficient in _POWER:
        power = power * (x - whole) + coefficient
    return power * int32((int32(whole) + 127) << 23).view(float32)


@inlined
def largest(numbers: Floats) -> float32:
    """Through integers in the same order, since Numba compares floats only one at a time."""
    best = _reorder(float32(-np.inf).view(int32))
    for k in range(len(numbers)):
        best = max(best, _reorder(float32(numbers[k]).view(int32)))
    return int32(_reorder(best)).view(float32)


@inlined
def _reorder(bits: int32) -> int32:
    return int32(bits ^ int32(bits >> 31) & 0x7FFFFFFF)


@inlined
def widen(array: Bits, at: int) -> float32:
    return uint32(uint32(array[at]) << 32 - np.iinfo(array.dtype).bits).view(float32)


@inlined
def narrow(x: float32, like: Bits) -> uint32:
    """The bits of x, rounded to the precision of an array."""
    dropped = 32 - np.iinfo(like.dtype).bits
    return uint32(uint32(float32(x).view(uint32) + (1 << dropped >> 1)) >> dropped)
