"""The memory that a checkpoint will take, from its config alone."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from llava_probe.engine.loading import BYTES_PER_WEIGHT, Checkpoint, read_config
from llava_probe.study.models import LocalModel


def memory_needed(folder: Path, model: LocalModel, answer_tokens: int) -> dict[str, str]:
    config = read_config(folder, model.trust_remote_code)
    sees = hasattr(config, "vision_config")
    auto: Any = AutoModelForImageTextToText if sees else AutoModelForCausalLM
    with torch.device("meta"):
        outline = auto.from_config(config, trust_remote_code=model.trust_remote_code)
    dtype = model.dtype
    if dtype == "auto" and model.device == "cpu":
        dtype = "float32"
    width = 4 if dtype == "float32" else 2
    layers = outline.get_decoder().layers
    quantized = sum(m.weight.numel() for m in layers.modules() if isinstance(m, torch.nn.Linear))
    weights = (outline.num_parameters() - quantized) * width
    weights += quantized * BYTES_PER_WEIGHT.get(model.quantize, width)
    _, kv_heads, dim = Checkpoint(outline, frozenset()).attention_shape
    token = 2 * len(layers) * kv_heads * dim * width
    precision = f"in {'half precision' if dtype == 'auto' else dtype}"
    if model.quantize != "none":
        precision += f" with {model.quantize} layers"
    keys = f"{_size(token)} a token"
    if answer_tokens:
        keys += f", so up to {_size(token * answer_tokens)} for each answer decoded at once"
    return {"weights": f"{_size(weights)} {precision}", "keys": keys}


def _size(count: float) -> str:
    power = sum(count >= 1024**n for n in (2, 3))
    return f"{count / 1024 ** (power + 1):.1f} {('KiB', 'MiB', 'GiB')[power]}"
