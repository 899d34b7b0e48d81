"""Loading a checkpoint folder: weights, precision, quantization and stop tokens."""

import inspect
import logging
import sys
from copy import deepcopy
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from llava_probe.engine import hardware
from llava_probe.engine.pages import Ints
from llava_probe.engine.prompting import STALE_FIELDS
from llava_probe.errors import InputError

# Activations above this go through int8 layers in half precision. See docs/architecture.md.
INT8_THRESHOLD = 6.0
BYTES_PER_WEIGHT = {"int8": 1.0, "nf4": 0.57}


@dataclass(frozen=True)
class Checkpoint:
    model: Any
    stop_tokens: frozenset[int]

    @property
    def sees(self) -> bool:
        return _sees(self.model.config)

    @property
    def text_config(self) -> Any:
        return self.model.config.get_text_config()

    @property
    def attention_shape(self) -> tuple[int, int, int]:
        """Heads, key-value heads, and the size of one."""
        config = self.text_config
        heads = config.num_attention_heads
        dim = getattr(config, "head_dim", None) or config.hidden_size // heads
        return heads, getattr(config, "num_key_value_heads", None) or heads, dim

    @property
    def layer_devices(self) -> list[torch.device]:
        return [next(layer.parameters()).device for layer in self.model.get_decoder().layers]

    def set_attention(self, text: str, vision: str = "sdpa") -> None:
        both = {"text_config": text, "vision_config": vision}
        self.model.set_attn_implementation(both if self.sees else text)

    def on_device(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: x.to(self.model.device, self.model.dtype if x.is_floating_point() else x.dtype)
            for name, x in inputs.items()
        }

    def image_features(self, image: Any, tokens: Ints) -> Tensor:
        """[placeholders, hidden], from the processor's tensors for one image."""
        encode = self.model.base_model.get_image_features
        known = inspect.signature(encode).parameters
        inputs = self.on_device({name: x for name, x in image.items() if name in known})
        parts = encode(**inputs, return_dict=True).pooler_output
        features = torch.cat([part.flatten(0, -2) for part in parts])
        if (placeholders := (tokens == self.model.config.image_token_id).sum()) != len(features):
            raise InputError(
                f"The processor makes {placeholders} image placeholders, but the model makes "
                f"{len(features)} features. In its processor_config.json, check {STALE_FIELDS}."
            )
        return features


def read_config(source: str | Path, trust_remote_code: bool = False) -> Any:
    try:
        return AutoConfig.from_pretrained(source, trust_remote_code=trust_remote_code)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{source} needs its own Python code to load. If you trust that code, set "
                "trust_remote_code = true for this model in the study file."
            ) from None
        raise InputError(f"{source} is not a checkpoint that transformers reads: {error}") from None


def resolve_dtype(name: str, config: Any, device: torch.device) -> torch.dtype:
    if name == "auto":
        return hardware.choose_dtype(device, config.dtype or config.get_text_config().dtype)
    if name not in ("float32", "float16", "bfloat16"):
        raise InputError(f'dtype "{name}" is not one of: auto, float32, float16, bfloat16.')
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def load_checkpoint(
    source: str | Path,
    config: Any,
    tokenizer: Any,
    device: torch.device,
    dtype: torch.dtype,
    quantize: str,
    trust_remote_code: bool,
) -> Checkpoint:
    if quantize not in ("none", *BYTES_PER_WEIGHT):
        raise InputError(f'quantize "{quantize}" is not one of: none, int8, nf4.')
    auto: Any = AutoModelForImageTextToText if _sees(config) else AutoModelForCausalLM
    with torch.device("meta"):
        outline = auto.from_config(deepcopy(config), trust_remote_code=trust_remote_code)
    text_linears = {m for m in outline.get_decoder().modules() if isinstance(m, nn.Linear)}
    text_linears.discard(outline.get_output_embeddings())
    # Only the language model's layers are quantized. Others must be named by their full paths.
    kept = [
        n for n, m in outline.named_modules() if isinstance(m, nn.Linear) and m not in text_linears
    ]
    saving = dtype.itemsize - BYTES_PER_WEIGHT.get(quantize, dtype.itemsize)
    size = outline.num_parameters() * dtype.itemsize
    size -= int(saving * sum(linear.weight.numel() for linear in text_linears))
    hint = "Use a larger device." if quantize == "nf4" else "Pass --quantize nf4 to shrink them."
    options = {} if quantize == "none" else {"quantization_config": _bnb(quantize, dtype, kept)}
    try:
        model, report = auto.from_pretrained(
            source,
            dtype=dtype,
            device_map=hardware.place_weights(device, size, hint),
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
            **options,
        )
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read the weights of {source}: {error}") from None
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{source} lacks {len(missing)} weights, such as {missing[0]}, and would answer with "
            "random ones. Use a complete checkpoint in transformers' format."
        )
    if any(weight.device.type != device.type for weight in model.parameters()):
        raise InputError(f"The model's weights do not fit on {hardware.describe(device)}. {hint}")
    if quantize != "none":
        _verify_quantized(model, kept)
    stop_tokens = _stop_tokens(model, tokenizer)
    model.generation_config = transformers.GenerationConfig()  # Only the request's settings apply.
    return Checkpoint(model.eval().requires_grad_(False), stop_tokens)


def _sees(config: Any) -> bool:
    return hasattr(config, "vision_config")


def _bnb(quantize: str, dtype: torch.dtype, kept: list[str]) -> Any:
    _import_bitsandbytes()
    return transformers.BitsAndBytesConfig(
        load_in_8bit=quantize == "int8",
        load_in_4bit=quantize == "nf4",
        llm_int8_threshold=INT8_THRESHOLD,
        llm_int8_skip_modules=kept,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=dtype,
    )


def _import_bitsandbytes() -> None:
    """On import it would use `kernels` to fetch code from the hub and run it. It has its own."""
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    modules: dict[str, Any] = sys.modules
    kernels, modules["kernels"] = modules.get("kernels"), None
    try:
        import_module("bitsandbytes")
    finally:
        del modules["kernels"]
        if kernels:
            modules["kernels"] = kernels


def _verify_quantized(model: Any, kept: list[str]) -> None:
    plain = {name for name, module in model.named_modules() if type(module) is nn.Linear}
    if wrong := sorted(plain ^ set(kept)):
        raise RuntimeError(f"transformers quantized other layers than asked, such as {wrong[0]}")


def _stop_tokens(model: Any, tokenizer: Any) -> frozenset[int]:
    """The union of all the config files' stop tokens, since each may name only some."""

    def named_by(source: Any) -> set[int]:
        ids = getattr(source, "eos_token_id", None)
        return {ids} if isinstance(ids, int) else set(ids or ())

    # A model config that names none gets its class's default, which may be an ordinary token.
    configured = named_by(model.config) | named_by(model.config.get_text_config())
    special = configured & set(tokenizer.added_tokens_decoder)
    return frozenset(named_by(model.generation_config) | named_by(tokenizer) | special)
