"""What a run needs from a backend."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol

from PIL import Image

from llava_probe.engine import Completion, Picture, Request

# All about a model that shapes its answers, and its `id`, which only names it.
Identity = dict[str, Any]


class Backend(Protocol):
    forces: bool  # whether requests may have `forced` answers

    def identify(self, adopted: Identity) -> Identity:
        """Settle what the study leaves open, as `adopted` has it if it does. Loads no model."""

    def generate(
        self,
        identity: Identity,
        requests: Sequence[Request],
        saw: Callable[[Picture, Image.Image], None],
    ) -> Generator[list[Completion], None, None]:
        """Yield completions as they end, and show `saw` each picture as the model is given it."""

    def choose(
        self, identity: Identity, prompts: Sequence[str], options: Sequence[str]
    ) -> Generator[dict[int, list[float]], None, None]:
        """Yield, by a prompt's index, the probability that each option is its whole answer."""

    def close(self) -> None:
        """Free the model, which `generate` and `choose` load when first called."""

    def to_fetch(self) -> list[str]:
        """What `fetch` would download. Opens no connection."""

    def fetch(self) -> None: ...

    def forecast(self, requests: Sequence[Request]) -> dict[str, str]:
        """What these requests will take, such as memory or money. Loads and sends nothing."""

    def provenance(self) -> dict[str, Any]:
        """How the answers so far were made: device, library versions, work done."""
