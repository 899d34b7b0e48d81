"""Runs batches through transformers' own modules, with our attention over a pool of pages."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from llava_probe.engine.attention import Attention
from llava_probe.engine.batch import Batch
from llava_probe.engine.loading import Checkpoint
from llava_probe.engine.pages import PAGE, Ints
from llava_probe.engine.prefixes import Trunk

_CHUNK = 2048  # tokens in one forward pass, which bounds scratch memory


def _tree_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    scaling: float,
    attend: Callable[..., Tensor],
    **_: Any,
) -> tuple[Tensor, None]:
    query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))  # [tokens, heads, dim]
    return attend(query, key, value, module.pool, scaling)[None], None


AttentionInterface.register("tree", _tree_attention)


class Runner:
    """The scheduler's `Device`, for a real model."""

    def __init__(self, checkpoint: Checkpoint, pages: int, max_rows: int) -> None:
        self.checkpoint, self.pages, self.max_rows = checkpoint, pages, max_rows
        self.model = checkpoint.model
        self.decoder = self.model.get_decoder()
        self.embed = self.model.get_input_embeddings()
        self.head = self.model.get_output_embeddings()
        self.device = self.embed.weight.device
        heads, kv_heads, dim = checkpoint.attention_shape
        self.group = heads // kv_heads
        self.pools = []
        for layer in self.decoder.layers:
            # On the layer itself, so that it lies on whichever card the layer does.
            shape = (pages + 1, PAGE, 2, kv_heads, dim)
            layer.self_attn.pool = _zeros(shape, self.model.dtype, next(layer.parameters()).device)
            self.pools.append(layer.self_attn.pool)
        checkpoint.set_attention("tree")

    def close(self) -> None:
        """Free the pool, and give the model its own attention back."""
        self.pools.clear()
        for layer in self.decoder.layers:
            del layer.self_attn.pool
        self.checkpoint.set_attention("sdpa")

    def encode(self, trunk: Trunk) -> Tensor:
        return self.checkpoint.image_features(trunk.image, trunk.prompts[0])

    def prefill(self, batch: Batch, features: Tensor | None) -> None:
        if not len(batch.tokens):
            return
        embeds = self.embed(self._send(batch.tokens))
        if features is not None:
            places = np.flatnonzero(batch.tokens == self.model.config.image_token_id)
            # The image's tokens lie in the shared part, or in each prompt if text comes first.
            embeds[self._send(places)] = features[np.arange(len(places)) % len(features)].to(embeds)
        self._forward(batch, embeds)

    def decode(self, batch: Batch, last: Ints) -> Tensor:
        hidden = self._forward(batch, self.embed(self._send(batch.tokens)))
        logits: Tensor = self.head(hidden[self._send(last, hidden.device)])
        return logits

    def copy(self, source: Ints, target: Ints) -> None:
        moves = np.stack([source, target])
        on = {device: self._send(moves, device) for device in {pool.device for pool in self.pools}}
        for pool in self.pools:
            slots, (sources, targets) = pool.flatten(0, 1), on[pool.device]
            slots.index_copy_(0, targets, slots.index_select(0, sources))

    def _forward(self, batch: Batch, embeds: Tensor) -> Tensor:
        hidden = [
            self._layers(batch.part(start, start + _CHUNK), embeds[start : start + _CHUNK])
            for start in range(0, len(embeds), _CHUNK)
        ]
        return torch.cat(hidden)

    def _layers(self, batch: Batch, embeds: Tensor) -> Tensor:
        # accelerate moves no tensors inside a custom keyword, so each card has its own plan.
        devices = {pool.device for pool in self.pools}
        plans = {device: Attention(batch, self.group, device, embeds.dtype) for device in devices}
        output = self.decoder(
            inputs_embeds=embeds[None],
            position_ids=self._send(batch.positions)[None],
            use_cache=False,
            attend=lambda query, *rest: plans[query.device](query, *rest),
        )
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def _send(self, array: Ints, device: torch.device | None = None) -> Tensor:
        return torch.from_numpy(array).to(device or self.device, non_blocking=True)


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros, because attention multiplies unused slots by 0, and 0 × NaN is NaN."""
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    # NumPy's zeros take up memory only once they are written.
    return torch.from_numpy(np.zeros(shape, f"i{dtype.itemsize}")).view(dtype)
