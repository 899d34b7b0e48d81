"""The tree path, with every speed-up that proves itself on this checkpoint and device."""

import logging
from collections import Counter

import torch

from llava_probe.engine import hardware, speedups
from llava_probe.engine.check import Reference
from llava_probe.engine.cpu.modules import keep_freed_memory
from llava_probe.engine.loading import Checkpoint
from llava_probe.engine.pages import PAGE
from llava_probe.engine.runner import Runner
from llava_probe.errors import DeviceLost, InputError

log = logging.getLogger(__name__)

_MOST_PAGES = 1 << 15
_TRITON_NEEDS = ". Triton needs a C compiler and Python's headers: try `module load gcc`"


class TreePath:
    """`runner` is None if even the portable tree fails the check, and `fault` then says how."""

    def __init__(self, checkpoint: Checkpoint, reference: Reference, max_rows: int) -> None:
        self.checkpoint, self.reference, self.max_rows = checkpoint, reference, max_rows
        self.runner: Runner | None = None
        self.speedups: list[str] = []
        self.given_up: dict[str, str] = {}  # why, by speed-up
        self.gaps: dict[str, float] = {}
        self.tolerance = reference.tolerance
        self.pages = self._affordable_pages()
        if self.pages < reference.pages:
            raise InputError(
                "The weights leave no room for answers. Try --quantize nf4, or a larger device."
            )
        if checkpoint.model.device.type == "cpu":
            keep_freed_memory()
        self._try(speedups.suited_to(checkpoint))
        self.fault = None if self.speedups else self._check(None)
        if not self.fault and not self.runner:
            self._build(self.speedups)

    def compile(self) -> None:
        """Add the speed-ups that wait for a compiler, unless they have been tried."""
        tried = {*self.speedups, *self.given_up}
        self._try([name for name in speedups.compiled_for(self.checkpoint) if name not in tried])
        if not self.runner:
            self._build(self.speedups)

    def describe(self) -> dict[str, object]:
        check = {"gaps": self.gaps, "tolerance": self.tolerance}
        return {"speedups": list(self.speedups), "given_up": self.given_up, "check": check}

    def close(self) -> None:
        if self.runner:
            self.runner.close()
            self.runner = None

    def shrink(self, max_rows: int) -> None:
        self.pages, self.max_rows = self.pages * 3 // 4, max_rows
        self._build(self.speedups)

    def give_way(self, fault: str) -> None:
        """Go on without the last speed-up, after an error in the middle of a run."""
        name = self.speedups.pop()
        self._require_device(name, fault)
        self._give_up(name, fault)
        self._build(self.speedups)

    def _try(self, names: list[str]) -> None:
        """One at a time, so that the blame is sure even if a fault leaves the device unusable."""
        for name in names:
            if name in speedups.switched_off():
                self._give_up(name, "it failed before a restart, or LLAVA_PROBE_WITHOUT names it")
            elif name == "graphs" and "kernel" not in self.speedups:
                self._give_up(name, "it needs the kernel")
            elif fault := self._check(name):
                self._give_up(name, fault)
            else:
                self.speedups.append(name)

    def _build(self, names: list[str]) -> Runner:
        self.close()
        torch.cuda.empty_cache()  # Or a smaller pool would be cut from the old one's blocks.
        self.runner = Runner(self.checkpoint, self.pages, self.max_rows, names)
        return self.runner

    def _check(self, name: str | None) -> str | None:
        """How the tree fails with one more speed-up, if it does."""
        try:
            gap = self.reference.gap(self._build([*self.speedups, name] if name else []))
        except Exception as error:
            fault = f"the start-up check raised {error!r:.300}"
            fault += _TRITON_NEEDS * (name == "kernel")
        else:
            if gap <= self.tolerance:
                self.gaps[name or "portable"] = gap
                return None
            fault = (
                f"the tree's logits differ from the stock model's by {gap:.3g}, and rounding "
                f"explains only {self.tolerance:.3g}"
            )
        if name:
            self._require_device(name, fault)
        self.close()
        return fault

    def _require_device(self, name: str, fault: str) -> None:
        """After an illegal memory access, CUDA fails every call until the process ends."""
        if any(map(hardware.failure_of, set(self.checkpoint.layer_devices))):
            log.warning('The speed-up "%s" left the device unusable: %s.', name, fault)
            raise DeviceLost(name)

    def _give_up(self, name: str, reason: str) -> None:
        log.warning('Going on without the speed-up "%s", because %s.', name, reason)
        self.given_up[name] = reason

    def _affordable_pages(self) -> int:
        _, kv_heads, dim = self.checkpoint.attention_shape
        layer_page = PAGE * 2 * kv_heads * dim * self.checkpoint.model.dtype.itemsize
        layers = Counter(self.checkpoint.layer_devices)
        pages = min(hardware.pool_bytes(card) // (n * layer_page) for card, n in layers.items())
        return min(pages, _MOST_PAGES)
