"""The start-up check: the tree's logits against the stock model's, on the user's device."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from llava_probe.engine.counters import Counters
from llava_probe.engine.loading import Checkpoint
from llava_probe.engine.pages import PAGE, Ints, pages_for
from llava_probe.engine.plain import generate_plain
from llava_probe.engine.prefixes import Trunk
from llava_probe.engine.prompting import Prompter
from llava_probe.engine.sampler import NOT_FINITE
from llava_probe.engine.scheduler import Device, Scheduler
from llava_probe.errors import InputError

_SERVED = {"llava", "llava_next", "llava_onevision", "idefics3", "smolvlm"}
_PROMPTS = (
    "Describe what you see in one sentence.",
    "Describe the colours, and name your favourite.",
)
_TEXTS = (
    "The picture shows a grid of squares in many colours, with 12 red ones in the top left corner, "
    "and 7 blue ones that stand in a row along the bottom, under a wide green stripe.",
    "Nobody could say why the old train left at 9:45 that night, or where its two drivers went "
    "after they had crossed the long bridge to the north of the sleeping town.",
)
_STEPS = PAGE + 4
_EDGE = 384  # Few tiles, so that the check is quick.


def why_not_tree(checkpoint: Checkpoint, longest: int) -> str | None:
    """What, in the config, rules the tree out for sequences of this length."""
    config, kind = checkpoint.text_config, checkpoint.model.config.model_type
    rope = getattr(config, "rope_parameters", None) or {}
    if checkpoint.sees and kind not in _SERVED:
        return f"the tree does not know how {kind} models place and attend to images"
    if "mrope_section" in rope or rope.get("rope_type") in ("dynamic", "longrope"):
        return "its positions are not plain RoPE"
    if (window := getattr(config, "sliding_window", None)) and window < longest:
        return f"its sliding window of {window} tokens is shorter than a sequence of {longest}"
    return None


class Script:
    """Stands in for the sampler: picks given tokens, and keeps the logits that it was shown."""

    def __init__(self, answers: Ints) -> None:
        self.answers = answers  # [samples, steps]
        self.logits: dict[tuple[int, int], Tensor] = {}

    def __call__(self, logits: Tensor, rows: Ints, samples: Ints, steps: Ints) -> Ints:
        for row, sample, step in zip(rows, samples, steps, strict=True):
            self.logits[sample, step] = logits[row].to("cpu", torch.float32, copy=True)
        picked: Ints = self.answers[samples, steps]
        return picked

    def stacked(self) -> Tensor:
        """[samples, steps, vocabulary]"""
        ordered = torch.stack([self.logits[key] for key in sorted(self.logits)])
        return ordered.view(-1, self.answers.shape[1], ordered.shape[1])


@dataclass(frozen=True)
class Reference:
    """A small tree with two images, forks and a page boundary, and its stock logits."""

    trunks: list[Trunk]
    answers: Ints
    logits: Tensor
    tolerance: float

    @property
    def pages(self) -> int:
        """The least pool in which it can run."""
        longest = max(len(tokens) for trunk in self.trunks for tokens in trunk.prompts)
        return pages_for(longest) + 1 + pages_for(_STEPS)

    def gap(self, device: Device) -> float:
        """The furthest that one of the tree's logits lies from the stock model's."""
        script, limits = Script(self.answers), np.full(len(self.answers), _STEPS)
        for _ in Scheduler(device, script, limits, (), Counters()).run(iter(self.trunks)):
            pass
        return float((script.stacked() - self.logits).abs().max().nan_to_num(torch.inf))


def take_reference(checkpoint: Checkpoint, prompter: Prompter) -> Reference:
    """Run the stock model. Call this before any of its modules is changed."""
    prompter = _small(prompter)
    one, other = (prompter.tokenizer.encode(t, add_special_tokens=False)[:_STEPS] for t in _TEXTS)
    forks = [one[:at] + other[at:] for at in (3, PAGE + 1)]
    answers = np.array([one, *forks, other, one])
    first, second = _images() if checkpoint.sees else (None, None)
    work = [
        (first, _PROMPTS, [np.array([0, 1, 2]), np.array([3])]),
        (second, _PROMPTS[:1], [np.array([4])]),
    ]
    trunks = [Trunk(*prompter.encode(image, prompts), samples) for image, prompts, samples in work]
    branches = [
        (prompter.inputs(image, prompt), group)
        for image, prompts, samples in work
        for prompt, group in zip(prompts, samples, strict=True)
    ]
    cached, limits = Script(answers), np.full(len(answers), _STEPS)
    with _remembering_images(checkpoint):
        check_processor(checkpoint, prompter)
        uncached = torch.cat(
            [_uncached(checkpoint, inputs, answers[group]) for inputs, group in branches]
        )
        generate_plain(checkpoint, branches[0][0], np.array([0]), cached, limits, (), Counters())
    if not uncached.isfinite().all():
        raise InputError(NOT_FINITE)
    # The stock model disagrees with itself by this much, through rounding alone.
    own_gap = (cached.stacked() - uncached[:1]).abs().max()
    # Some kernels give it no gap at all, so the floor is a few roundings of the largest logit.
    in_int8 = getattr(checkpoint.model, "is_loaded_in_8bit", False)
    rounding = 2**-6 if in_int8 else torch.finfo(checkpoint.model.dtype).eps
    floor = 1e-3 + 4 * rounding * uncached.abs().max()
    return Reference(trunks, answers, uncached, float(max(3 * own_gap, floor)))


@contextmanager
def _remembering_images(checkpoint: Checkpoint) -> Iterator[None]:
    """Run the stock vision tower once for each image, since it is most of the check's time."""
    if not checkpoint.sees:
        yield
        return
    base = checkpoint.model.base_model
    encode, known = base.get_image_features, {}

    @wraps(encode)
    def remembered(pixel_values: Tensor, *others: Any, **options: Any) -> Any:
        key = pixel_values.float().cpu().numpy().tobytes()
        if key not in known:
            known[key] = encode(pixel_values, *others, **options)
        return copy(known[key])

    base.get_image_features = remembered
    try:
        yield
    finally:
        del base.get_image_features


def _images() -> list[Image.Image]:
    squares = np.random.default_rng(0).integers(0, 128, (2, 5, 4, 3), np.uint8)
    squares[1] += 128  # One dark and one light, so that no model could confuse them.
    size = (_EDGE * 4 // 5, _EDGE)
    return [Image.fromarray(grid).resize(size, Image.Resampling.NEAREST) for grid in squares]


def check_processor(checkpoint: Checkpoint, prompter: Prompter) -> None:
    """Stop now, with a clear message, if the processor and the model disagree about an image."""
    if checkpoint.model.config.model_type in _SERVED:
        image, (tokens,) = _small(prompter).encode(_images()[0], _PROMPTS[:1])
        checkpoint.image_features(image, tokens)


def _small(prompter: Prompter) -> Prompter:
    return Prompter(prompter.processor, prompter.pad, _EDGE)


def _uncached(checkpoint: Checkpoint, inputs: dict[str, Tensor], answers: Ints) -> Tensor:
    """[answers, steps, vocabulary], each from one pass over the whole sequence."""
    logits = []
    for answer in torch.from_numpy(answers):
        tokens = torch.cat([inputs["input_ids"], answer[None, :-1]], 1)
        whole = inputs | {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        output = checkpoint.model(
            **checkpoint.on_device(whole), use_cache=False, logits_to_keep=_STEPS
        )
        logits.append(output.logits.float().cpu())
    return torch.cat(logits)
