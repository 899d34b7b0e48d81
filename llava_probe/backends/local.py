"""Answers from a checkpoint on this machine, through the engine. Imports torch only to use it."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from llava_probe.backends.checkpoints import find, locate, pin, revision_of
from llava_probe.backends.protocol import Identity
from llava_probe.engine import Completion, Picture, Request
from llava_probe.errors import DeviceLost, InputError
from llava_probe.study.models import LocalModel

if TYPE_CHECKING:
    import torch

    from llava_probe.engine import Engine

log = logging.getLogger(__name__)

_LIBRARIES = ("torch", "transformers", "accelerate", "bitsandbytes", "numpy", "pillow")


class LocalBackend:
    forces = True

    def __init__(self, model: LocalModel, max_rows: int | None) -> None:
        self.model, self.max_rows = model, max_rows
        self._engine: Engine | None = None
        self._provenance: dict[str, Any] = {}

    def identify(self, adopted: Identity) -> Identity:
        model = self.model
        revision = None if Path(model.id).is_dir() else adopted.get("revision")
        dtype = adopted.get("dtype") if model.dtype == "auto" else model.dtype
        if not adopted:
            self._device()  # Find a missing GPU before a long download.
        revision = revision or revision_of(model.id, model.revision, model.trust_remote_code)
        settings = model.model_dump(include={"quantize", "pad", "longest_edge"})
        return {
            "id": model.id,
            "revision": revision,
            "dtype": dtype or self._dtype(revision),
        } | settings

    def _device(self) -> "torch.device":
        from llava_probe.engine.hardware import choose_device

        device = choose_device(self.model.device)
        given = self.model.device == "auto" and os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0"
        if given and device.type == "cpu":
            raise InputError(
                "Slurm gave this job a GPU, but torch sees none. Load your site's CUDA module, or "
                "install a torch build that suits its driver. To use the CPU, pass --device cpu."
            )
        return device

    def _folder(self, revision: str | None) -> Path:
        return locate(self.model.id, revision, self.model.trust_remote_code)

    def _dtype(self, revision: str) -> str:
        from llava_probe.engine.loading import read_config, resolve_dtype

        config = read_config(self._folder(revision), self.model.trust_remote_code)
        dtype = resolve_dtype("auto", config, self._device())
        return str(dtype).removeprefix("torch.")

    def generate(
        self,
        identity: Identity,
        requests: Sequence[Request],
        saw: Callable[[Picture, Image.Image], None],
    ) -> Generator[list[Completion], None, None]:
        engine = self._loaded(identity)
        try:
            for completions in engine.generate(requests, saw):
                self._provenance = engine.describe()
                yield completions
        except DeviceLost:
            self._engine = None  # Freeing its memory would raise too, and hide this error.
            raise

    def choose(
        self, identity: Identity, prompts: Sequence[str], options: Sequence[str]
    ) -> Generator[dict[int, list[float]], None, None]:
        requests = [Request(None, prompt, 0, forced=o) for prompt in prompts for o in options]
        partial: defaultdict[int, dict[int, float]] = defaultdict(dict)
        for completions in self.generate(identity, requests, lambda *_: None):
            for completion in completions:
                prompt, option = divmod(completion.index, len(options))
                partial[prompt][option] = completion.probability or 0.0
            whole = [prompt for prompt, known in partial.items() if len(known) == len(options)]
            yield {i: [p for _, p in sorted(partial.pop(i).items())] for i in whole}

    def _loaded(self, identity: Identity) -> "Engine":
        from llava_probe.engine import Engine

        if not self._engine:
            self._device()
            log.info("Loading %s in %s.", self.model.label, identity["dtype"])
            settings = {"device", "quantize", "pad", "longest_edge", "trust_remote_code"}
            self._engine = Engine(
                self._folder(identity["revision"]),
                dtype=identity["dtype"],
                max_rows=self.max_rows,
                **self.model.model_dump(include=settings),
            )
        return self._engine

    def close(self) -> None:
        if self._engine:
            self._engine.close()
            self._engine = None

    def _found(self) -> Path | None:
        return find(self.model.id, self.model.revision, self.model.trust_remote_code)

    def to_fetch(self) -> list[str]:
        return [] if self._found() else [self.model.id]

    def fetch(self) -> None:
        folder = self._folder(self.model.revision)
        pin(self.model.id, self.model.revision, folder)
        if not Path(self.model.id).is_dir():
            log.info("%s is here, at revision %s.", self.model.id, folder.name)

    def forecast(self, requests: Sequence[Request]) -> dict[str, str]:
        if not (folder := self._found()):
            return {"memory": "known once the model is fetched"}
        from llava_probe.backends.memory import memory_needed

        longest = max((request.sampling.max_new_tokens for request in requests), default=0)
        return memory_needed(folder, self.model, longest)

    def provenance(self) -> dict[str, Any]:
        used = _LIBRARIES + ("numba",) * ("loops" in self._provenance.get("speedups", ()))
        return self._provenance | {"versions": {name: version(name) for name in used}}
