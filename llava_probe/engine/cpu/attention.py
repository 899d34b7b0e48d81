"""Hands the language model's and the vision tower's attention to the compiled loops."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from llava_probe.engine.batch import Batch, Segment
from llava_probe.engine.cpu import loops
from llava_probe.engine.cpu.arithmetic import bits_of
from llava_probe.engine.cpu.vectors import COLUMNS
from llava_probe.engine.pages import PAGE, pages_for

VISION = "loops"  # as transformers knows it
_TILE = 48  # tokens: few enough that threads get like shares


class LoopAttention:
    """Stores a batch's keys and values, in a layout of its own, and attends over its segments."""

    def __init__(self, batch: Batch) -> None:
        plan = batch.packed([_TILE] * len(batch.segments))
        longest = max(int(segment.visible.max()) for segment in batch.segments)
        self.work = batch.slots, plan, len(batch.segments), longest, _torchs_threads()

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, pool: Tensor, scale: float
    ) -> Tensor:
        out = query.new_empty(query.shape)
        q, k, v = (bits_of(x.contiguous()) for x in (query.flatten(0, 1), key, value))
        pages = bits_of(pool).reshape(len(pool), key.shape[1], 2, -1)
        loops.attend(q, k, v, bits_of(out.flatten(0, 1)), pages, scale, *self.work)
        return out


def _torchs_threads() -> int:
    """Have Numba use as many threads as torch. They share OpenMP, which Numba resets at first."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return threads


def _vision(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Each tile of an image is a sequence whose patches all read each other."""
    _, heads, patches, dim = query.shape
    if mask is not None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    places, pages = np.arange(patches), np.arange(pages_for(patches))
    everything = Segment(pages[None], np.zeros_like(places), np.full_like(places, patches))
    attend = LoopAttention(Batch(places, places, places, (everything,)))
    inputs = [x.transpose(1, 2) for x in (query, key, value)]
    if more := -dim % COLUMNS:  # SigLIP's heads have 72 numbers. Zeros change no score.
        inputs = [pad(x, (0, more)) for x in inputs]
    pool = query.new_zeros(len(pages), PAGE, 2, heads, dim + more)
    tiles = [attend(q, k, v, pool, options["scaling"]) for q, k, v in zip(*inputs, strict=True)]
    return torch.stack([tile[..., :dim] for tile in tiles]), None


AttentionInterface.register(VISION, _vision)
AttentionMaskInterface.register(VISION, sdpa_mask)
