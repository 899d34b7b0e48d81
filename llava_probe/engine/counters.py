"""How much work the engine did."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter


@dataclass
class Counters:
    images_encoded: int = 0
    tokens_prefilled: int = 0
    tokens_drawn: int = 0
    rows_computed: int = 0  # distinct answers-so-far, summed over steps
    steps: int = 0
    rows_evicted: int = 0
    tokens_recomputed: int = 0  # after eviction
    peak_rows: int = 0
    peak_tokens: int = 0  # of the memory budget
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def count_step(self, rows: int, tokens_fed: int, tokens_drawn: int) -> None:
        self.steps += 1
        self.rows_computed += rows
        self.peak_rows = max(self.peak_rows, rows)
        self.tokens_recomputed += tokens_fed - rows
        self.tokens_drawn += tokens_drawn

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        """Add the host's time in a block to `phase`. A GPU's work lands on the phase that waits."""
        start = perf_counter()
        try:
            yield
        finally:
            self.seconds[phase] += perf_counter() - start
