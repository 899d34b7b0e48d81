"""Answers from a checkpoint on this machine, through the engine. Imports torch only to use it."""

import logging
from collections.abc import Callable, Generator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from PIL import Image

from llava_probe.backends.checkpoints import locate, revision_of
from llava_probe.backends.protocol import Identity
from llava_probe.engine import Completion, Picture, Request
from llava_probe.study.schema import Model

log = logging.getLogger(__name__)

_LIBRARIES = ("torch", "transformers", "accelerate", "bitsandbytes", "numpy", "pillow")


class LocalBackend:
    def __init__(self, model: Model, max_rows: int | None) -> None:
        self.model, self.max_rows = model, max_rows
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
        from llava_probe.engine import Engine

        log.info("Loading %s in %s.", self.model.label, identity["dtype"])
        settings = {"device", "quantize", "pad", "longest_edge", "trust_remote_code"}
        with Engine(
            locate(self.model.id, identity["revision"]),
            dtype=identity["dtype"],
            max_rows=self.max_rows,
            **self.model.model_dump(include=settings),
        ) as engine:
            for completions in engine.generate(requests, saw):
                self._provenance = engine.describe()
                yield completions

    def provenance(self) -> dict[str, Any]:
        return self._provenance | {"versions": {name: version(name) for name in _LIBRARIES}}
