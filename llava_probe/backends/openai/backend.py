"""The Backend protocol, on the chat endpoint."""

import logging
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import astuple
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from llava_probe.backends.openai.address import Address
from llava_probe.backends.openai.batch import Batches
from llava_probe.backends.openai.calls import Dialect, Question
from llava_probe.backends.openai.costs import estimate
from llava_probe.backends.openai.faults import Fault
from llava_probe.backends.openai.ledger import Ledger
from llava_probe.backends.openai.live import Live
from llava_probe.backends.openai.replies import Answer, chosen
from llava_probe.backends.openai.variety import Variety
from llava_probe.backends.openai.work import Answers, Work
from llava_probe.backends.protocol import Identity
from llava_probe.engine import Completion, Picture, Request, Sampling
from llava_probe.errors import InputError
from llava_probe.hashing import digest
from llava_probe.study.models import ApiModel

if TYPE_CHECKING:
    from llava_probe.backends.openai.server import Server

log = logging.getLogger(__name__)

_JSON_TOKENS = 16  # around a judge's choice


class OpenAIBackend:
    forces = False

    def __init__(self, model: ApiModel, scratch: Path) -> None:
        self.model, self.folder = model, scratch / "api"
        self._dialect = Dialect(model)
        self._ledger = Ledger(self.folder / "spending", model)
        self._variety = Variety()
        self._server: Server | None = None

    def identify(self, adopted: Identity) -> Identity:
        model = self.model
        server = adopted.get("server") or Address.of(model).name
        if not adopted:
            with closing(self):
                self._connected(server)  # So that a mistyped address is never pinned.
        settings = model.model_dump(include={"detail", "reasoning_effort"})
        return {"id": model.id, "revision": model.id, "server": server} | settings

    def generate(
        self,
        identity: Identity,
        requests: Sequence[Request],
        saw: Callable[[Picture, Image.Image], None],
    ) -> Generator[list[Completion], None, None]:
        asked = [(self._question(request), request.seed) for request in requests]
        warned = False
        with closing(self._answers(identity, asked, saw)) as arrivals:
            for answers in arrivals:
                for index, answer in answers.items():
                    if answer["finish_reason"] in ("stop", "length"):
                        self._variety.add(asked[index][0], answer["text"])
                if not warned and (warning := self._warning()):
                    log.warning("%s", warning)
                    warned = True
                yield [Completion(index, **answer) for index, answer in answers.items()]

    def choose(
        self, identity: Identity, prompts: Sequence[str], options: Sequence[str]
    ) -> Generator[dict[int, list[float]], None, None]:
        allowed = tuple(options)
        limit = _JSON_TOKENS + max(len(option.encode()) for option in allowed)
        sampling = Sampling(temperature=0.0, max_new_tokens=limit)
        asked = [(Question(None, prompt, sampling, allowed), 0) for prompt in prompts]
        with closing(self._answers(identity, asked, lambda *_: None)) as arrivals:
            for answers in arrivals:
                yield {index: chosen(answer, allowed) for index, answer in answers.items()}

    def _question(self, request: Request) -> Question:
        if request.forced is not None:
            raise ValueError("An API gives no probability for a forced answer.")
        if request.sampling.top_k:
            raise InputError(
                f"{self.model.label} is behind an API, which has no top_k. Set sampling.top_k = 0."
            )
        return Question(request.picture, request.prompt, request.sampling)

    def _answers(
        self,
        identity: Identity,
        asked: Sequence[tuple[Question, int]],
        saw: Callable[[Picture, Image.Image], None],
    ) -> Generator[dict[int, Answer], None, None]:
        """Yield answers by their index in `asked`. Equal questions with equal seeds share one."""
        names = {
            q: digest(q.picture and q.picture.digest, q.prompt, astuple(q.sampling), q.options)
            for q in {question for question, _ in asked}
        }
        indices: dict[str, list[int]] = {}
        for index, (question, seed) in enumerate(asked):
            indices.setdefault(f"{names[question]}-{seed:x}", []).append(index)

        def by_index(answers: Answers) -> dict[int, Answer]:
            return {index: answer for slot, answer in answers.items() for index in indices[slot]}

        wanted = {slot: asked[first] for slot, (first, *_) in indices.items()}
        work = Work(wanted, self._dialect, self._ledger, self.folder / digest(identity), saw)
        if paid := work.already_paid():
            yield by_index(paid)
        if work.wanted:
            server = self._connected(identity["server"])
            log.info(
                "%s: sending to %s. Spending cap: %s.",
                self.model.label,
                server.name,
                self._ledger.summary(),
            )
            for way in (Batches, Live):
                with closing(way(server, work).answers()) as arrivals:
                    yield from map(by_index, filter(None, arrivals))
            log.info("%s: done. Spending cap: %s.", self.model.label, self._ledger.summary())

    def _connected(self, expected: str) -> "Server":
        if self._server:
            return self._server
        model, address = self.model, Address.of(self.model)
        if not find_spec("openai"):
            raise InputError(
                f"{model.label} is behind an API, which needs the openai package. In llava-probe's "
                'folder, run: pip install ".[openai]"'
            )
        if address.name != expected:
            raise InputError(
                f"This run has its answers of {model.label} from {expected}, but requests would "
                f"now go to {address.name}. Set OPENAI_BASE_URL as it was, or use another folder."
            )
        from llava_probe.backends.openai.server import Server

        self._server = Server(address)
        try:
            if date := self._server.shutdown_date(model.id):
                log.warning("%s is retired from %s. Finish this run before then.", model.id, date)
        except Fault as fault:
            if not fault.maybe_billed:  # It was never reached, as opposed to hanging up.
                raise InputError(
                    f"Cannot reach {address.name} ({fault}). Check the address, that the server "
                    "is up, and that this machine has a way to it."
                ) from None
        return self._server

    def _warning(self) -> str | None:
        doubt = self._variety.doubt
        return doubt and (
            f"{self.model.label} seems to ignore the temperature: {doubt}. Check the server's "
            "settings before you use these answers."
        )

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    def to_fetch(self) -> list[str]:
        return []

    def fetch(self) -> None:
        """An API model has no files."""

    def forecast(self, requests: Sequence[Request]) -> dict[str, str]:
        address = Address.of(self.model)
        server = {"sent to": f"{address.name}, with the key in {address.variable}"}
        costs = estimate(self.model, Counter(map(self._question, requests)))
        return server | costs | {"spending cap": self._ledger.summary()}

    def provenance(self) -> dict[str, Any]:
        return {
            "samples_per_request": self._dialect.samples,
            "left_out": sorted(self._dialect.dropped),
            "warning": self._warning(),
            "versions": {name: version(name) for name in ("openai", "pillow")},
        }
