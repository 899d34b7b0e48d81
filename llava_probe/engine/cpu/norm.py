"""RMS norm in one compiled pass, where torch makes eight."""

import numba
import numpy as np
import torch
from numpy import float32
from torch import Tensor

from llava_probe.engine.cpu.arithmetic import Bits, bits_of, narrow, parallel, widen


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    rows = x.reshape(-1, len(weight)).contiguous()
    out = torch.empty_like(rows)
    _normalize(bits_of(rows), bits_of(weight), eps, bits_of(out))
    return out.view(x.shape)


@parallel
def _normalize(x: Bits, weight: Bits, eps: float, out: Bits) -> None:
    for row in numba.prange(len(x)):
        squares = float32(0)
        for d in range(len(weight)):
            squares += widen(x[row], d) ** 2
        factor = float32(1 / np.sqrt(squares / len(weight) + eps))
        for d in range(len(weight)):
            out[row, d] = narrow(widen(x[row], d) * factor * widen(weight, d), out)
