"""Seeded sampling that no batch, shard, device or restart can change.

A draw is Gumbel-max in two levels: a block of tokens by the blocks' log-sum-exp, then a token in
it. That is exact, needs only some 400 random numbers, and, unlike an inverse CDF, seldom changes
its pick when rounding moves the logits. The noise is a function of (seed, step, index).
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from llava_probe.engine.hardware import send
from llava_probe.engine.pages import Ints
from llava_probe.engine.requests import Request, Sampling
from llava_probe.errors import InputError

BLOCK = 256
NOT_FINITE = (
    "The model's logits are not finite numbers, which usually means that float16 overflowed. "
    "Try --dtype bfloat16 or --dtype float32."
)
# SplitMix64's constants (Steele, Lea and Flood 2014), as signed integers.
_GAMMA, _MIX_1, _MIX_2 = (
    constant - (1 << 64)
    for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def _mix(x: Tensor) -> Tensor:
    # The masks turn torch's arithmetic shifts into logical ones.
    x = (x ^ (x >> 30) & (1 << 34) - 1) * _MIX_1
    x = (x ^ (x >> 27) & (1 << 37) - 1) * _MIX_2
    return x ^ (x >> 31) & (1 << 33) - 1


def gumbel(seeds: Tensor, steps: Tensor, count: int) -> Tensor:
    """Noise of shape [samples, count]."""
    stream = _mix(_mix(seeds) + (steps + 1) * _GAMMA)
    counter = torch.arange(1, count + 1, device=seeds.device)
    # 23 bits: with 24, the largest uniform would round to 1, and its noise be infinite.
    bits = _mix(stream[:, None] + counter * _GAMMA) >> 41 & (1 << 23) - 1
    return -(-((bits.float() + 0.5) / (1 << 23)).log()).log()


def block_scores(logits: Tensor, floor: Tensor | None, temperature: Tensor) -> Tensor:
    """T × log-sum-exp(logits / T) for each block of each row. At T = 0 that is the maximum."""
    rows, vocabulary = logits.shape
    padded = logits.new_empty(rows, vocabulary + -vocabulary % BLOCK, dtype=torch.float32)
    padded[:, :vocabulary], padded[:, vocabulary:] = logits, -torch.inf
    if floor is not None:
        padded.masked_fill_(padded < floor, -torch.inf)
    blocks = padded.view(rows, -1, BLOCK)
    top = blocks.amax(-1)
    # A CPU is quicker in base 2, for which CUDA would need a compiler, and is slow to underflow.
    unit, power = (math.log(2), Tensor.exp2_) if logits.is_cpu else (1, Tensor.exp_)
    divisor = unit * temperature.clamp(min=1e-20)[..., None]
    blocks.sub_(top.clamp(min=-1e30)[..., None]).mul_(1 / divisor)
    return top + temperature * power(blocks.clamp_(min=-80)).sum(-1).log()


def least_kept(logits: Tensor, sampling: Sampling) -> Tensor:
    """Each row's smallest logit that is in the top k, and then in the top p of those."""
    ranked = logits.float().topk(min(sampling.top_k or logits.shape[1], logits.shape[1])).values
    if sampling.top_p < 1:
        mass = ((ranked - ranked[:, :1]) / sampling.temperature).softmax(-1)
        ranked = ranked.masked_fill(mass.cumsum(-1) - mass >= sampling.top_p, torch.inf)
    return ranked.amin(-1, keepdim=True)


class Sampler:
    """Draws the next token of each of some requests, on the device, with one wait for it."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.seeds = np.array([r.seed % (1 << 64) for r in requests], np.uint64).view(np.int64)
        numbers = {s: i for i, s in enumerate(dict.fromkeys(r.sampling for r in requests))}
        self.settings = list(numbers)
        self.setting = np.array([numbers[request.sampling] for request in requests])
        self.temperatures = np.array([[s.temperature] for s in self.settings], np.float32)

    def __call__(self, logits: Tensor, rows: Ints, samples: Ints, steps: Ints) -> Ints:
        # A law is a row under one setting. Its samples share all the work but their noise.
        laws, of = np.unique(self.setting[samples] * len(logits) + rows, return_inverse=True)
        setting, row = np.divmod(laws, len(logits))
        temperature = send(self.temperatures[setting], logits.device)
        scores, floor = self._weigh(logits, send(row, logits.device), setting, temperature)

        law, own_row, seed, step = send(
            np.stack([of, rows, self.seeds[samples], steps]), logits.device
        )
        noise = temperature[law] * gumbel(seed, step, BLOCK + scores.shape[1])
        best, block = (scores[law] + noise[:, BLOCK:]).max(-1, keepdim=True)
        ids = block * BLOCK + torch.arange(BLOCK, device=logits.device)
        within = logits[own_row[:, None], ids.clamp(max=logits.shape[1] - 1)].float()
        within.masked_fill_((ids >= logits.shape[1]) | (within < floor[law]), -torch.inf)
        picked = ids.gather(1, (within + noise[:, :BLOCK]).argmax(-1, keepdim=True))
        tokens = picked.where(best.isfinite(), -1).ravel().cpu().numpy()
        if (tokens < 0).any():
            raise InputError(NOT_FINITE)
        return tokens

    def _weigh(
        self, logits: Tensor, row: Tensor, setting: Ints, temperature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each law's block scores, and the least logit that it may draw."""
        scores, floor = [], torch.full_like(temperature, -torch.inf)
        # A few rows at a time: what fits a CPU's cache, or bounds a GPU's scratch memory.
        at_once = max(1, (1 << 19 if logits.is_cpu else 1 << 25) // logits.shape[1])
        for number in np.unique(setting):
            s = self.settings[number]
            truncates = s.temperature > 0 and (s.top_k > 0 or s.top_p < 1)
            first, end = np.searchsorted(setting, [number, number + 1]).tolist()
            for start in range(first, end, at_once):
                part = slice(start, min(start + at_once, end))
                some = logits.index_select(0, row[part])
                if truncates:
                    floor[part] = least_kept(some, s)
                scores.append(
                    block_scores(some, floor[part] if truncates else None, temperature[part])
                )
        return torch.cat(scores), floor
