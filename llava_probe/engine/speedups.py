"""The tree's optional speed-ups. Each is used only once it has passed the start-up check."""

import os
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from llava_probe.engine.cpu import modules as cpu
from llava_probe.engine.loading import Checkpoint

_WIDEST_PRODUCT = 64  # The loops take this many of a head's numbers at a time.
_PLAIN_NORMS = {"LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm"}


def suited_to(checkpoint: Checkpoint) -> list[str]:
    """The speed-ups worth trying, in order."""
    model, cards = checkpoint.model, set(checkpoint.layer_devices)
    if model.device.type == "cpu":
        # In float32, torch's own matrix product is faster than a packed one.
        return {torch.bfloat16: ["packing"], torch.float32: ["gelu"]}.get(model.dtype, [])
    if model.device.type != "cuda":
        return []
    if len(cards) > 1:  # accelerate's hooks own each module's forward, and move data between cards.
        return ["kernel"]
    # int8 waits for the host in every layer, to look for outliers.
    return ["kernel", "norms"] + ([] if getattr(model, "is_loaded_in_8bit", False) else ["graphs"])


def compiled_for(checkpoint: Checkpoint) -> list[str]:
    """The speed-ups that only a large job repays."""
    model, (_, _, dim) = checkpoint.model, checkpoint.attention_shape
    fits = model.dtype in (torch.bfloat16, torch.float32) and dim % _WIDEST_PRODUCT == 0
    return ["loops"] if model.device.type == "cpu" and fits else []


def vision_attention(speedups: Collection[str]) -> str:
    """With AMX, torch's own is the faster."""
    if "loops" not in speedups or torch.cpu._is_amx_tile_supported():
        return "sdpa"
    from llava_probe.engine.cpu.attention import VISION

    return VISION


def switched_off() -> set[str]:
    return set(os.environ.get("LLAVA_PROBE_WITHOUT", "").replace(",", " ").split())


def faster_forwards(model: nn.Module, speedups: Collection[str]) -> cpu.Forwards:
    """What to call in place of some modules' own `forward`."""
    makers = {
        "gelu": cpu.quick_gelus,
        "packing": cpu.packed_linears,
        "norms": _fused_norms,
        "loops": _compiled_norms,
    }
    return {m: f for name in makers if name in speedups for m, f in makers[name](model).items()}


def _fused_norms(model: nn.Module) -> cpu.Forwards:
    """One CUDA kernel in place of eight."""
    return _norms_as(lambda x, weight, eps: rms_norm(x, weight.shape, weight, eps), model)


def _compiled_norms(model: nn.Module) -> cpu.Forwards:
    from llava_probe.engine.cpu import norm

    return _norms_as(norm.rms_norm, model)


def _norms_as(function: Callable[..., Tensor], model: nn.Module) -> cpu.Forwards:
    norms: list[Any] = [m for m in model.modules() if type(m).__name__ in _PLAIN_NORMS]
    return {m: partial(function, weight=m.weight, eps=m.variance_epsilon) for m in norms}
