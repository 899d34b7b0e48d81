"""Faster forms of some of transformers' modules, and of the allocator under them."""

import ctypes
import platform
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import GELUTanh

from llava_probe.engine.hardware import free_memory

Forwards = dict[nn.Module, Callable[[Tensor], Tensor]]

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the system, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        # Enough for a step's logits. Older versions of glibc take only the first.
        for size in (32 << 20, 64 << 20):
            libc.mallopt(_M_MMAP_THRESHOLD, size)


def packed_linears(model: nn.Module) -> Forwards:
    """Linear layers with their weights laid out once for oneDNN, if a second copy fits."""
    linears = [module for module in model.modules() if type(module) is nn.Linear]
    if 2 * sum(linear.weight.nbytes for linear in linears) > free_memory(torch.device("cpu")):
        return {}
    pack = torch.ops.mkldnn._reorder_linear_weight
    packed = {linear: partial(_linear, pack(linear.weight, 128), linear.bias) for linear in linears}
    fused: Forwards = {}
    mlps: list[Any] = [m for m in model.modules() if getattr(m, "fc1", None) in packed]
    for mlp in mlps:
        if isinstance(activation := getattr(mlp, "activation_fn", None), GELUTanh):
            fused |= {mlp.fc1: partial(packed[mlp.fc1], then="gelu"), activation: lambda x: x}
    return packed | fused | _contiguous_patches(model)


def quick_gelus(model: nn.Module) -> Forwards:
    gelus: Forwards = {module: _gelu for module in model.modules() if isinstance(module, GELUTanh)}
    return gelus | _contiguous_patches(model)


def _linear(weight: Tensor, bias: Tensor | None, x: Tensor, then: str = "none") -> Tensor:
    form = "tanh" if then == "gelu" else ""
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, then, [], form)
    return y


def _contiguous_patches(model: nn.Module) -> Forwards:
    """Otherwise a vision tower's residual stream is transposed, and every layer copies it."""
    return {m: partial(_patches, m) for m in model.modules() if type(m) is nn.Conv2d}


def _patches(convolution: nn.Conv2d, x: Tensor) -> Tensor:
    return nn.Conv2d.forward(convolution, x).contiguous(memory_format=torch.channels_last)


def _gelu(x: Tensor) -> Tensor:
    """The tanh form, through tanh(u) = 2 sigmoid(2u) - 1: torch's sigmoid is the faster."""
    twice = 2 * (2 / torch.pi) ** 0.5
    return (x * x).mul_(0.044715 * twice).add_(twice).mul_(x).sigmoid_().mul_(x)
