"""The engine's front: a model, and the choice between the tree and the plain path."""

import gc
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from llava_probe.engine import hardware
from llava_probe.engine.check import check_processor, take_reference, why_not_tree
from llava_probe.engine.counters import Counters
from llava_probe.engine.loading import load_checkpoint, read_config, resolve_dtype
from llava_probe.engine.pages import PAGE, Ints, pages_for
from llava_probe.engine.plain import generate_plain
from llava_probe.engine.prefixes import Trunk
from llava_probe.engine.prompting import Prompter, load_processor
from llava_probe.engine.requests import Completion, Picture, Request, Tree, as_tree
from llava_probe.engine.runner import Runner
from llava_probe.engine.samples import Samples
from llava_probe.engine.scheduler import Answer, Choose, Scheduler
from llava_probe.errors import InputError

log = logging.getLogger(__name__)

Saw = Callable[[Picture, Image.Image], None]


class Engine:
    """A checkpoint, loaded and checked.

    `max_rows` caps the sequences decoded at once, and `budget` the tokens whose keys are held. They
    change only speed, and default to what suits the device. `plain` asks for the plain path.
    """

    def __init__(
        self,
        model: str | Path,
        *,
        device: str = "auto",
        dtype: str = "auto",
        quantize: str = "none",
        pad: bool = True,
        longest_edge: int | None = None,
        trust_remote_code: bool = False,
        max_rows: int | None = None,
        budget: int | None = None,
        plain: bool = False,
    ) -> None:
        self.device = hardware.choose_device(device)
        config = read_config(model, trust_remote_code)
        self.dtype = resolve_dtype(dtype, config, self.device)
        self.prompter = Prompter(
            load_processor(model, config, trust_remote_code), pad, longest_edge
        )
        self.checkpoint = load_checkpoint(
            model,
            config,
            self.prompter.tokenizer,
            self.device,
            self.dtype,
            quantize,
            trust_remote_code,
        )
        check_processor(self.checkpoint, self.prompter)
        self.max_rows = max_rows or (1024 if self.device.type == "cuda" else 256)
        self.budget = budget
        self.counters = Counters()
        self.check: dict[str, float] = {}
        self.runner: Runner | None = None
        self.why_plain: str | None = None
        if reason := "it was asked for" if plain else why_not_tree(self.checkpoint, 0):
            self._use_plain(reason)
        else:
            self._start_tree()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the device's memory for the next model."""
        del self.checkpoint, self.runner
        gc.collect()
        hardware.free_memory(self.device)

    def describe(self) -> dict[str, Any]:
        """How the engine runs, and the work that it has done."""
        return {
            "device": hardware.describe(self.device),
            "path": "plain" if self.why_plain else "tree",
            "why_plain": self.why_plain,
            "check": self.check,
            "padded": self.prompter.pads,
            "stop_tokens": sorted(self.checkpoint.stop_tokens),
            "counters": dict(vars(self.counters)),
        }

    def generate(
        self, requests: Sequence[Request], saw: Saw | None = None
    ) -> Iterator[list[Completion]]:
        """Yield completions as they end, in no set order. `saw` is shown what the model sees."""
        pending = dict(enumerate(requests))
        while pending:
            indices, remaining = list(pending), list(pending.values())
            stops = self.checkpoint.stop_tokens
            samples = Samples(remaining, self.prompter, stops)
            try:
                for answers in self._walk(
                    as_tree(samples.requests), samples.choose, samples.limits, stops, saw
                ):
                    done = [
                        replace(c, index=indices[c.index])
                        for c in map(samples.complete, answers)
                        if c
                    ]
                    for completion in done:
                        del pending[completion.index]
                    yield done
            except torch.OutOfMemoryError:
                pass  # Shrink outside the handler, whose traceback holds the failed step's tensors.
            if pending:
                self._shrink()

    @torch.inference_mode()
    def _start_tree(self) -> None:
        with self.counters.timing("check"):
            reference = take_reference(self.checkpoint, self.prompter)
            try:
                self.runner = Runner(self.checkpoint, self._affordable_pages(), self.max_rows)
                gap = reference.gap(self.runner)
            except Exception as error:
                self._use_plain(f"the start-up check raised {error!r}")
                return
        self.check = {"gap": gap, "tolerance": reference.tolerance}
        if gap > reference.tolerance:
            self._use_plain(
                f"the tree's logits differ from the stock model's by {gap:.3g}, and rounding "
                f"explains only {reference.tolerance:.3g}"
            )

    def _use_plain(self, reason: str) -> None:
        log.warning("Using the plain path, which is slower, because %s.", reason)
        self.why_plain = reason
        if self.runner:
            self.runner.close()
            self.runner = None

    def _affordable_pages(self) -> int:
        _, kv_heads, dim = self.checkpoint.attention_shape
        layer_page = PAGE * 2 * kv_heads * dim * self.dtype.itemsize
        layers = Counter(
            next(layer.parameters()).device for layer in self.checkpoint.model.get_decoder().layers
        )
        pages = min(hardware.pool_bytes(card) // (n * layer_page) for card, n in layers.items())
        return max(0, min(pages, 1 << 15))

    def _shrink(self) -> None:
        if self.max_rows == 1:
            raise InputError(
                "The device is out of memory. Pass --quantize nf4, or use a larger one."
            )
        self.max_rows //= 2
        log.warning("Out of memory. Going on with %d rows at a time.", self.max_rows)
        if self.runner:
            pages = self.runner.pages * 3 // 4
            self.runner.close()
            self.runner = Runner(self.checkpoint, pages, self.max_rows)

    @torch.inference_mode()
    def _walk(
        self, tree: Tree, choose: Choose, limits: Ints, stops: Collection[int], saw: Saw | None
    ) -> Iterator[list[Answer]]:
        prefix, answer = self._longest_prefix(tree), int(limits.max())
        context = getattr(self.checkpoint.text_config, "max_position_embeddings", None)
        if context and prefix + answer > context:
            raise InputError(
                f"A prompt of {prefix} tokens and an answer of {answer} exceed the model's "
                f"{context}. Lower --max-new-tokens, or the model's longest_edge."
            )
        if self.runner and (reason := why_not_tree(self.checkpoint, prefix + answer)):
            self._use_plain(reason)
        if self.runner:
            pages = min(self.runner.pages, (self.budget or self.runner.pages * PAGE) // PAGE)
            # The prefix is two segments, and each starts a page of its own.
            if (needed := pages_for(prefix) + 1 + pages_for(answer)) > pages:
                raise InputError(
                    f"One prompt and one full answer need memory for {needed * PAGE} tokens, and "
                    f"there is room for {pages * PAGE}. Lower --max-new-tokens, or pass "
                    "--quantize nf4."
                )
            scheduler = Scheduler(self.runner, choose, limits, stops, self.counters, pages)
            yield from scheduler.run(self._trunks(tree, saw))
            return
        for picture, prompts in tree.items():
            image = picture.load() if picture else None
            for number, (prompt, samples) in enumerate(prompts.items()):
                inputs = self.prompter.inputs(image, prompt)
                if number == 0:
                    self._show(picture, inputs, saw)
                rows = min(self.max_rows, _PLAIN_ROWS)
                for group in np.split(np.array(samples), range(rows, len(samples), rows)):
                    yield generate_plain(
                        self.checkpoint, inputs, group, choose, limits, stops, self.counters
                    )

    def _longest_prefix(self, tree: Tree) -> int:
        """Check every prompt, and measure them on one blank image of each size."""
        by_size: dict[tuple[int, int] | None, set[str]] = {}
        for picture, prompts in tree.items():
            by_size.setdefault(picture.size if picture else None, set()).update(prompts)
        longest = 0
        for size, texts in by_size.items():
            for text in texts:
                self.prompter.check(text, size is not None)
            _, sequences = self.prompter.encode(
                Image.new("RGB", size) if size else None, list(texts)
            )
            longest = max(longest, *map(len, sequences))
        return longest

    def _trunks(self, tree: Tree, saw: Saw | None) -> Iterator[Trunk]:
        """Each image is loaded and processed while the one before it is decoded."""

        def prepare(picture: Picture | None) -> Trunk:
            prompts = tree[picture]
            pixels, tokens = self.prompter.encode(
                picture.load() if picture else None, list(prompts)
            )
            self._show(picture, pixels, saw)
            return Trunk(pixels, tokens, [np.array(samples) for samples in prompts.values()])

        with ThreadPoolExecutor(1) as thread:
            first, *rest = tree
            ahead = thread.submit(prepare, first)
            for picture in rest:
                ready, ahead = ahead, thread.submit(prepare, picture)
                yield ready.result()
            yield ahead.result()

    def _show(
        self, picture: Picture | None, pixels: dict[str, torch.Tensor] | None, saw: Saw | None
    ) -> None:
        if saw and picture and pixels and (view := self.prompter.view(pixels)):
            saw(picture, view)


_PLAIN_ROWS = 64  # Each holds a copy of the whole prefix.
