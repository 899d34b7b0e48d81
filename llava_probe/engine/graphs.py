"""Decoding steps as CUDA graphs: one for each bucket of sizes, captured once it recurs."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from llava_probe.engine.hardware import send
from llava_probe.engine.pages import Ints

_CAPACITY = 1 << 20  # numbers in a step's description
_EAGER_STEPS = 2  # of each size: a batch that is filling up passes through most sizes only once


def bucket(rows: int) -> int:
    """The size that a step of `rows` rows is padded to: by an eighth at most, once that matters."""
    unit = max(16, 1 << max(rows.bit_length() - 4, 0))
    return -(-rows // unit) * unit


def capture(step: Callable[[], Tensor], memory: Any, side: Any) -> Callable[[], Tensor]:
    """A function that replays `step`, and returns a tensor that the next replay overwrites."""
    # A first run compiles kernels and sets up cuBLAS. It only writes the same keys twice.
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    # Thread-local, because another thread is meanwhile preparing the next image.
    with torch.cuda.graph(graph, memory, side, capture_error_mode="thread_local"):
        output = step()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


class Graphs:
    def __init__(self, device: torch.device) -> None:
        self.inputs = torch.zeros(_CAPACITY, dtype=torch.int64, device=device)
        self.memory = torch.cuda.graph_pool_handle() if device.type == "cuda" else None
        # One stream for all, since cuBLAS keeps a workspace for each.
        self.side = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.steps: Counter[int] = Counter()
        self.replays: dict[int, Callable[[], Tensor]] = {}

    def run(self, step: Callable[[Tensor, int], Tensor], inputs: Ints, size: int) -> Tensor:
        """`step(inputs, size)`, whose shapes may depend on `size` alone."""
        sent = send(inputs, self.inputs.device)
        self.steps[size] += 1
        if self.steps[size] <= _EAGER_STEPS or len(inputs) > _CAPACITY:
            return step(sent, size)
        self.inputs[: len(inputs)] = sent
        with torch.cuda.device_of(self.inputs):
            if size not in self.replays:
                self.replays[size] = capture(
                    lambda: step(self.inputs, size), self.memory, self.side
                )
            return self.replays[size]()
