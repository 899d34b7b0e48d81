"""Seeded sampling that no batch, shard, device or restart can change.

A draw is Gumbel-max in two levels: a block of tokens by the blocks' log-sum-exp, then a token in
it. That is exact, needs only some 400 random numbers, and, unlike an inverse CDF, seldom changes
its pick when rounding moves the logits. The noise is a function of (seed, step, index).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from llava_probe.engine.pages import Ints
from llava_probe.engine.requests import Request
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


def block_scores(blocks: Tensor, temperature: Tensor) -> Tensor:
    """T × log-sum-exp(logits / T) of [rows, blocks, BLOCK], which at T = 0 is the maximum."""
    blocks = blocks.float()
    top = blocks.amax(-1)
    shifted = blocks - top.clamp(min=-1e30)[..., None]
    mass = (shifted * (1 / temperature.clamp(min=1e-20))[:, None, None]).exp().sum(-1)
    return top + temperature[:, None] * mass.clamp(min=1).log()


def truncate(logits: Tensor, temperature: float, top_k: int, top_p: float) -> Tensor:
    """Drop the tokens outside the top k, and then those outside the top p of what is left."""
    ranked = logits.float().topk(min(top_k or logits.shape[1], logits.shape[1])).values
    if top_p < 1:
        mass = ((ranked - ranked[:, :1]) / temperature).softmax(-1)
        ranked = ranked.masked_fill(mass.cumsum(-1) - mass >= top_p, torch.inf)
    return logits.masked_fill(logits < ranked.amin(-1, keepdim=True), -torch.inf)


class Sampler:
    """Draws the next token of each of some requests."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.seeds = np.array([r.seed % (1 << 64) for r in requests], np.uint64).view(np.int64)
        numbers = {s: i for i, s in enumerate(dict.fromkeys(r.sampling for r in requests))}
        self.settings = list(numbers)
        self.setting = np.array([numbers[request.sampling] for request in requests])
        self.temperatures = np.array([s.temperature for s in self.settings], np.float32)

    def __call__(self, logits: Tensor, rows: Ints, samples: Ints, steps: Ints) -> Ints:
        def send(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(logits.device, non_blocking=True)

        # A law is a row under one setting. Its samples share all the work but their noise.
        laws, law = np.unique(self.setting[samples] * len(logits) + rows, return_inverse=True)
        setting, row = np.divmod(laws, len(logits))
        logits = logits[send(row)]
        for number, s in enumerate(self.settings):
            start, stop = np.searchsorted(setting, [number, number + 1])
            if start < stop and s.temperature and (s.top_k or s.top_p < 1):
                logits[start:stop] = truncate(logits[start:stop], s.temperature, s.top_k, s.top_p)
        blocks = pad(logits, (0, -logits.shape[1] % BLOCK), value=-torch.inf).unflatten(
            1, (-1, BLOCK)
        )
        draws = send(np.stack([law, self.seeds[samples], steps]))
        tokens = draw(blocks, send(self.temperatures[setting]), *draws).cpu().numpy()
        if (tokens < 0).any():
            raise InputError(NOT_FINITE)
        return tokens


def draw(blocks: Tensor, temperature: Tensor, law: Tensor, seeds: Tensor, steps: Tensor) -> Tensor:
    """Each sample's token, or -1 where its logits are not a distribution."""
    scores = block_scores(blocks, temperature)[law]  # [samples, blocks]
    noise = temperature[law, None] * gumbel(seeds, steps, BLOCK + scores.shape[1])
    block = (scores + noise[:, BLOCK:]).argmax(-1)
    token = block * BLOCK + (blocks[law, block].float() + noise[:, :BLOCK]).argmax(-1)
    return token.where(scores.amax(-1).isfinite(), -1)
