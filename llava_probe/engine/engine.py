"""The engine's front: a model, and the choice between the tree and the plain path."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from llava_probe.engine import hardware
from llava_probe.engine.check import check_processor, take_reference, why_not_tree
from llava_probe.engine.counters import Counters
from llava_probe.engine.feeding import Saw, longest_prefix, trunks
from llava_probe.engine.loading import load_checkpoint, read_config, resolve_dtype
from llava_probe.engine.pages import PAGE, pages_for
from llava_probe.engine.plain import generate_plain
from llava_probe.engine.prompting import Prompter, load_processor
from llava_probe.engine.requests import Completion, Picture, Request, Sampling, Tree, as_tree
from llava_probe.engine.samples import Samples
from llava_probe.engine.scheduler import Answer, Scheduler
from llava_probe.engine.tree import TreePath
from llava_probe.errors import InputError
from llava_probe.hashing import digest

log = logging.getLogger(__name__)

_FEW_ANSWERS = 10
_MANY_TOKENS, _MANY_IMAGES = 1 << 15, 8  # From either on, a job repays a compiler.
_PLAIN_ROWS = 64  # Each holds a copy of the whole prefix.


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
        self.max_rows = max_rows or (1024 if self.device.type == "cuda" else 512)
        self.budget = budget
        self.counters = Counters()
        self.tree: TreePath | None = None
        self.why_plain = "it was asked for" if plain else why_not_tree(self.checkpoint, 0)
        with torch.inference_mode(), self.counters.timing("check"):
            if self.why_plain:
                check_processor(self.checkpoint, self.prompter)
            else:
                reference = take_reference(self.checkpoint, self.prompter)
                self.tree = TreePath(self.checkpoint, reference, self.max_rows)
                self.why_plain = self.tree.fault
        if self.why_plain:
            self._use_plain(self.why_plain)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the device's memory for the next model."""
        if self.tree:
            self.tree.close()
        del self.checkpoint, self.tree
        gc.collect()
        if not hardware.failure_of(self.device):
            hardware.free_memory(self.device)

    def describe(self) -> dict[str, Any]:
        """How the engine runs, and the work that it has done."""
        return {
            "device": hardware.describe(self.device),
            "path": "plain" if self.why_plain else "tree",
            "why_plain": self.why_plain,
            **(self.tree.describe() if self.tree else {}),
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
            mend: Callable[[], None] | None = None
            indices = list(pending)
            samples = Samples(list(pending.values()), self.prompter, self.checkpoint.stop_tokens)
            try:
                for answers in self._walk(samples, saw):
                    done = [
                        replace(c, index=indices[c.index])
                        for c in map(samples.complete, answers)
                        if c
                    ]
                    for completion in done:
                        del pending[completion.index]
                    yield done
            except (InputError, OSError):
                raise
            except Exception as error:
                if hardware.ran_out_of_memory(error):
                    mend = self._shrink
                elif self.tree and self.tree.speedups and not self.why_plain:
                    mend = partial(self.tree.give_way, f"a step raised {error!r:.300}")
                else:
                    raise
            if mend:  # Outside the handler, whose traceback holds the failed step's tensors.
                with torch.inference_mode():
                    mend()

    def answer(
        self,
        images: Sequence[Image.Image | None],
        prompts: Sequence[str],
        samples: int = 1,
        *,
        seed: int = 0,
        **sampling: Any,
    ) -> list[list[list[str]]]:
        """Texts by image, prompt and sample. `sampling` takes the fields of `Sampling`."""
        listed = isinstance(images, Sequence) and not isinstance(prompts, str)
        if not (listed and all(isinstance(image, Image.Image | None) for image in images)):
            raise InputError("Give a list of PIL images and a list of prompts, even for one.")
        settings = Sampling(**sampling)
        pictures = [Picture.of(image) if image else None for image in images]
        requests = [
            Request(
                picture,
                prompt,
                int(digest(seed, picture and picture.digest, prompt, n), 16),
                settings,
            )
            for picture, prompt, n in product(pictures, prompts, range(samples))
        ]
        texts = np.empty(len(requests), object)
        for completion in chain.from_iterable(self.generate(requests)):
            texts[completion.index] = completion.text
        nested: list[list[list[str]]] = texts.reshape(len(images), len(prompts), samples).tolist()
        return nested

    def _use_plain(self, reason: str) -> None:
        log.warning("Using the plain path, which is slower, because %s.", reason)
        self.why_plain = reason
        if self.tree:
            self.tree.close()

    def _shrink(self) -> None:
        if self.max_rows == 1:
            raise InputError(
                "The device is out of memory. Pass --quantize nf4, or use a larger one."
            )
        self.max_rows //= 2
        log.warning("Out of memory. Going on with %d rows at a time.", self.max_rows)
        if self.tree and not self.why_plain:
            self.tree.shrink(self.max_rows)

    def _repays_compiling(self, tree: Tree, samples: Samples, prefix: int) -> bool:
        """Count the work done as well as the work to come, since a job may come in small parts."""
        done, drawn = self.counters, [r.sampling.temperature > 0 for r in samples.requests]
        prompts = sum(map(len, tree.values()))
        tokens = prompts * prefix + int(samples.limits[drawn].sum())
        tokens += done.tokens_prefilled + done.rows_computed
        images = len(tree.keys() - {None}) + done.images_encoded
        return tokens >= _MANY_TOKENS or images >= _MANY_IMAGES

    @torch.inference_mode()
    def _walk(self, samples: Samples, saw: Saw | None) -> Iterator[list[Answer]]:
        tree = as_tree(samples.requests)
        prefix, answer = longest_prefix(tree, self.prompter), int(samples.limits.max())
        context = getattr(self.checkpoint.text_config, "max_position_embeddings", None)
        if context and prefix + answer > context:
            raise InputError(
                f"A prompt of {prefix} tokens and an answer of {answer} exceed the model's "
                f"{context}. Lower --max-new-tokens, or the model's longest_edge."
            )
        if not self.why_plain and (reason := why_not_tree(self.checkpoint, prefix + answer)):
            self._use_plain(reason)
        if self.tree and not self.why_plain and self._repays_compiling(tree, samples, prefix):
            with self.counters.timing("check"):
                self.tree.compile()
        drawing = samples.choose, samples.limits, samples.stops, self.counters
        fed = trunks(tree, self.prompter, saw)
        if runner := self.tree and self.tree.runner:
            pages = min(runner.pages, (self.budget or runner.pages * PAGE) // PAGE)
            # The prefix is two segments, and each starts a page of its own.
            if (needed := pages_for(prefix) + 1 + pages_for(answer)) > pages:
                raise InputError(
                    f"One prompt and one full answer need memory for {needed * PAGE} tokens, and "
                    f"there is room for {pages * PAGE}. Lower --max-new-tokens, or pass "
                    "--quantize nf4."
                )
            if not self.budget and (answers := pages // pages_for(answer)) < _FEW_ANSWERS:
                log.warning(
                    "There is memory for only %d full answers at once, so this will be slow. Use a "
                    "larger device, or --quantize nf4.",
                    answers,
                )
            yield from Scheduler(runner, *drawing, pages).run(fed)
            return
        rows = min(self.max_rows, _PLAIN_ROWS)
        for (picture, prompts), trunk in zip(tree.items(), fed, strict=True):
            image = picture.load() if picture else None
            for prompt, asked in zip(prompts, trunk.samples, strict=True):
                inputs = self.prompter.inputs(image, prompt)
                for group in np.split(asked, range(rows, len(asked), rows)):
                    yield generate_plain(self.checkpoint, inputs, group, *drawing)
