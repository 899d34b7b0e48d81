"""What a run needs from a backend."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol

from PIL import Image

from llava_probe.engine import Completion, Picture, Request

# All about a model that shapes its answers, and its `id`, which only names it.
Identity = dict[str, Any]


class Backend(Protocol):
    def identify(self, adopted: Identity) -> Identity:
        """Settle what the study leaves open, as `adopted` has it if it does. Loads no model."""

    def generate(
        self,
        identity: Identity,
        requests: Sequence[Request],
        saw: Callable[[Picture, Image.Image], None],
    ) -> Generator[list[Completion], None, None]:
        """Yield completions as they end, and show `saw` each picture as the model is given it."""

    def provenance(self) -> dict[str, Any]:
        """How the answers so far were made: device, library versions, work done."""
