"""The tree's optional speed-ups. Each is used only once it has passed the start-up check."""

import os
from collections.abc import Collection
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.functional import rms_norm

from llava_probe.engine import cpu
from llava_probe.engine.loading import Checkpoint

_PLAIN_NORMS = {"LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm"}


def suited_to(checkpoint: Checkpoint) -> list[str]:
    """The speed-ups worth trying, in order."""
    model, cards = checkpoint.model, set(checkpoint.layer_devices)
    if model.device.type == "cpu":
        if model.dtype != torch.bfloat16:  # In float32, torch's own matrix product is the faster.
            return ["gelu"] if model.dtype == torch.float32 else []
        slow_attention = checkpoint.sees and not torch.cpu._is_amx_tile_supported()
        return ["packing", "products"] if slow_attention else ["packing"]
    if model.device.type != "cuda":
        return []
    if len(cards) > 1:  # accelerate's hooks own each module's forward, and move data between cards.
        return ["kernel"]
    # int8 waits for the host in every layer, to look for outliers.
    return ["kernel", "norms"] + ([] if getattr(model, "is_loaded_in_8bit", False) else ["graphs"])


def switched_off() -> set[str]:
    return set(os.environ.get("LLAVA_PROBE_WITHOUT", "").replace(",", " ").split())


def faster_forwards(model: nn.Module, speedups: Collection[str]) -> cpu.Forwards:
    """What to call in place of some modules' own `forward`."""
    makers = {"gelu": cpu.quick_gelus, "packing": cpu.packed_linears, "norms": _fused_norms}
    return {m: f for name in makers if name in speedups for m, f in makers[name](model).items()}


def _fused_norms(model: nn.Module) -> cpu.Forwards:
    """One CUDA kernel in place of eight."""
    norms: list[Any] = [m for m in model.modules() if type(m).__name__ in _PLAIN_NORMS]
    return {
        norm: partial(
            rms_norm,
            normalized_shape=norm.weight.shape,
            weight=norm.weight,
            eps=norm.variance_epsilon,
        )
        for norm in norms
    }
