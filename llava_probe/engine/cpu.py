"""What helps only on a CPU."""

import ctypes
import platform
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from transformers.activations import GELUTanh

from llava_probe.engine.hardware import free_memory

Forwards = dict[nn.Module, Callable[[Tensor], Tensor]]

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the system, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_MMAP_MAX, 0)


def packed_linears(model: nn.Module) -> Forwards:
    """Linear layers with their weights laid out once for oneDNN, if a second copy fits."""
    linears = [module for module in model.modules() if type(module) is nn.Linear]
    if 2 * sum(linear.weight.nbytes for linear in linears) > free_memory(torch.device("cpu")):
        return {}
    pack = torch.ops.mkldnn._reorder_linear_weight
    return {linear: partial(_linear, pack(linear.weight, 128), linear.bias) for linear in linears}


def quick_gelus(model: nn.Module) -> Forwards:
    return {module: _gelu for module in model.modules() if isinstance(module, GELUTanh)}


def _linear(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return y


def _gelu(x: Tensor) -> Tensor:
    """The tanh form, through tanh(u) = 2 sigmoid(2u) - 1: torch's sigmoid is the faster."""
    twice = 2 * (2 / torch.pi) ** 0.5
    return (x * x).mul_(0.044715 * twice).add_(twice).mul_(x).sigmoid_().mul_(x)
