"""Runs batches through transformers' own modules, with our attention over a pool of pages."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from llava_probe.engine.attention import Attention
from llava_probe.engine.batch import Batch
from llava_probe.engine.graphs import Graphs, bucket
from llava_probe.engine.hardware import send
from llava_probe.engine.loading import Checkpoint
from llava_probe.engine.pages import PAGE, Ints
from llava_probe.engine.prefixes import Trunk
from llava_probe.engine.speedups import faster_forwards, vision_attention

_CHUNK = 2048  # tokens in one forward pass, which bounds scratch memory

# (queries, keys, values, pool, scale) -> attention, once the keys and values are in the pool
Attend = Callable[[Tensor, Tensor, Tensor, Tensor, float], Tensor]
Plans = dict[torch.device, Attend]


def _tree_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    scaling: float,
    plans: Plans,
    **_: Any,
) -> tuple[Tensor, None]:
    query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))  # [tokens, heads, dim]
    return plans[query.device](query, key, value, module.pool, scaling)[None], None


def _storing(slots: Tensor, read: Callable[[Tensor, Tensor, float], Tensor]) -> Attend:
    def attend(query: Tensor, key: Tensor, value: Tensor, pool: Tensor, scale: float) -> Tensor:
        pool.flatten(0, 1).index_copy_(0, slots, torch.stack([key, value], 1))
        return read(query, pool, scale)

    return attend


AttentionInterface.register("tree", _tree_attention)


class Runner:
    """The scheduler's `Device`, for a real model."""

    def __init__(
        self, checkpoint: Checkpoint, pages: int, max_rows: int, speedups: Collection[str] = ()
    ) -> None:
        self.checkpoint, self.pages, self.max_rows = checkpoint, pages, max_rows
        self.model = checkpoint.model
        self.decoder = self.model.get_decoder()
        self.embed = self.model.get_input_embeddings()
        self.head = self.model.get_output_embeddings()
        self.device = self.embed.weight.device
        self.speedups = set(speedups)
        self.graphs = Graphs(self.device) if "graphs" in speedups else None
        heads, kv_heads, dim = checkpoint.attention_shape
        self.group = heads // kv_heads
        shape = (pages + 1, PAGE, 2, kv_heads, dim)  # The loops order each page their own way.
        self.pools = [_zeros(shape, self.model.dtype, card) for card in checkpoint.layer_devices]
        self.cards = set(checkpoint.layer_devices)
        for layer, pool in zip(self.decoder.layers, self.pools, strict=True):
            layer.self_attn.pool = pool
        self.forwards = faster_forwards(self.model, speedups)
        checkpoint.set_attention("tree", vision_attention(speedups))
        # Last, since a runner that fails to start is never closed.
        for module, forward in self.forwards.items():
            module.forward = forward

    def close(self) -> None:
        """Free the pool, and give the model its own modules back."""
        for module in self.forwards:
            del module.forward
        self.pools, self.graphs, self.forwards = [], None, {}
        for layer in self.decoder.layers:
            layer.self_attn.pool = None
        self.checkpoint.set_attention("sdpa")

    def encode(self, trunk: Trunk) -> Tensor:
        return self.checkpoint.image_features(trunk.image, trunk.prompts[0])

    def prefill(self, batch: Batch, features: Tensor | None) -> None:
        if not len(batch.tokens):
            return
        embeds = self.embed(send(batch.tokens, self.device))
        if features is not None:
            places = np.flatnonzero(batch.tokens == self.model.config.image_token_id)
            # The image's tokens lie in the shared part, or in each prompt if text comes first.
            features = features.to(embeds).repeat(len(places) // len(features), 1)
            embeds[send(places, self.device)] = features
        for _ in self._forward(batch, embeds):
            pass  # Only the keys and values are wanted.

    def decode(self, batch: Batch, last: Ints) -> Tensor:
        # Each size of graph holds memory, so the long steps that follow evictions get none.
        if self.graphs and len(batch.tokens) <= min(2 * len(last), _CHUNK):
            from llava_probe.engine.kernel import pack

            batch = batch.padded(bucket(len(batch.tokens)))
            inputs = np.concatenate([*batch[:3], pack(batch, self.group)])
            hidden = self.graphs.run(self._packed_step, inputs, len(batch.tokens))
        else:
            hidden = torch.cat([*self._forward(batch, self.embed(send(batch.tokens, self.device)))])
        logits: Tensor = self.head(hidden[send(last, hidden.device)])
        return logits

    def copy(self, source: Ints, target: Ints) -> None:
        moves = {card: send(np.stack([source, target]), card).unbind() for card in self.cards}
        for pool in self.pools:
            sources, targets = moves[pool.device]
            pool.index_copy_(0, targets, pool.index_select(0, sources))

    def _forward(self, batch: Batch, embeds: Tensor) -> Iterator[Tensor]:
        for start in range(0, len(embeds), _CHUNK):
            part = batch.part(start, start + _CHUNK)
            # accelerate moves no tensors inside a custom keyword, so each card has its own plan.
            plans = {card: self._attention(part, card) for card in self.cards}
            positions = send(part.positions, self.device)
            yield self._layers(embeds[start : start + _CHUNK], positions, plans)

    def _attention(self, batch: Batch, card: torch.device) -> Attend:
        if "loops" in self.speedups:
            from llava_probe.engine.cpu.attention import LoopAttention

            return LoopAttention(batch)
        slots, shape = send(batch.slots, card), self.checkpoint.attention_shape
        if "kernel" in self.speedups:
            from llava_probe.engine.kernel import KernelAttention, pack

            plan = send(pack(batch, self.group), card)
            return _storing(slots, KernelAttention(plan, len(batch.segments)))
        return _storing(slots, Attention(batch, shape, card, self.model.dtype))

    def _packed_step(self, inputs: Tensor, size: int) -> Tensor:
        from llava_probe.engine.kernel import KernelAttention

        tokens, positions, slots = inputs[: 3 * size].view(3, size)
        plans: Plans = {self.device: _storing(slots, KernelAttention(inputs[3 * size :], 3))}
        return self._layers(self.embed(tokens), positions, plans)

    def _layers(self, embeds: Tensor, positions: Tensor, plans: Plans) -> Tensor:
        output = self.decoder(
            inputs_embeds=embeds[None], position_ids=positions[None], use_cache=False, plans=plans
        )
        hidden: Tensor = output.last_hidden_state[0]
        return hidden


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros, because attention multiplies unused slots by 0, and 0 × NaN is NaN."""
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    # NumPy's zeros take up memory only once they are written.
    return torch.from_numpy(np.zeros(shape, f"i{dtype.itemsize}")).view(dtype)
