"""Answers from a checkpoint on this machine, through the engine. Imports torch only to use it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from llava_probe.backends.checkpoints import locate, revision_of
from llava_probe.backends.protocol import Identity
from llava_probe.engine import Completion, Picture, Request
from llava_probe.study.models import LocalModel

if TYPE_CHECKING:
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
            from llava_probe.engine.hardware import choose_device

            choose_device(model.device)  # Find a missing GPU before a long download.
        revision = revision or revision_of(model.id, model.revision)
        settings = model.model_dump(include={"quantize", "pad", "longest_edge"})
        return {
            "id": model.id,
            "revision": revision,
            "dtype": dtype or self._dtype(revision),
        } | settings

    def _dtype(self, revision: str) -> str:
        from llava_probe.engine.hardware import choose_device
        from llava_probe.engine.loading import read_config, resolve_dtype

        config = read_config(locate(self.model.id, revision), self.model.trust_remote_code)
        dtype = resolve_dtype("auto", config, choose_device(self.model.device))
        return str(dtype).removeprefix("torch.")

    def generate(
        self,
        identity: Identity,
        requests: Sequence[Request],
        saw: Callable[[Picture, Image.Image], None],
    ) -> Generator[list[Completion], None, None]:
        engine = self._loaded(identity)
        for completions in engine.generate(requests, saw):
            self._provenance = engine.describe()
            yield completions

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
            log.info("Loading %s in %s.", self.model.label, identity["dtype"])
            settings = {"device", "quantize", "pad", "longest_edge", "trust_remote_code"}
            self._engine = Engine(
                locate(self.model.id, identity["revision"]),
                dtype=identity["dtype"],
                max_rows=self.max_rows,
                **self.model.model_dump(include=settings),
            )
        return self._engine

    def close(self) -> None:
        if self._engine:
            self._engine.close()
            self._engine = None

    def provenance(self) -> dict[str, Any]:
        return self._provenance | {"versions": {name: version(name) for name in _LIBRARIES}}
