"""Sending requests through the Batch API, one batch at a time.

An order is written down after its file is uploaded, which is free, and before its batch is started,
which is not. A later job looks for a batch of that file, so nothing is ever submitted twice.
"""

import json
import logging
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar
from uuid import uuid4

from llava_probe.backends.openai.calls import Sent
from llava_probe.backends.openai.faults import GO_ON, Fault, Patience, explain
from llava_probe.backends.openai.replies import Reply, blocked, read_reply
from llava_probe.backends.openai.work import Answers, Work
from llava_probe.errors import InputError, StoppedEarly
from llava_probe.files import read_json, write_json
from llava_probe.hashing import digest

if TYPE_CHECKING:
    from llava_probe.backends.openai.server import Server

log = logging.getLogger(__name__)

MOST_REQUESTS, MOST_BYTES = 50_000, 200_000_000
FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.5, 60.0
_ENDED = ("completed", "expired", "cancelled", "failed")
_FRUITLESS_BATCHES = 3

Result = TypeVar("Result")


class Order(TypedDict):
    file: str
    requests: dict[str, Sent]  # by custom_id


class Batches:
    def __init__(self, server: "Server", work: Work) -> None:
        self.server, self.work, self.model = server, work, work.model
        self.folder = work.folder / "batches"
        self.size = MOST_REQUESTS
        self.fruitless = 0

    def answers(self) -> Generator[Answers, None, None]:
        """Collect the batches that are open, and send the rest too if the study asks for that."""
        while found := self._open_order() or self._new_order():
            path, order = found
            if batch := self._started(path, order):
                yield from self._collect(path, order, self._ended(batch))

    def _open_order(self) -> tuple[Path, Order] | None:
        """An earlier job's order for answers that this one wants. Other shards' are left alone."""
        for path in sorted(self.folder.glob("[!.]*.json")):
            with suppress(FileNotFoundError):  # Another shard has just closed it.
                order: Order = read_json(path)
                slots = (slot for sent in order["requests"].values() for slot in sent["slots"])
                if any(slot in self.work.wanted for slot in slots):
                    return path, order
        return None

    def _new_order(self) -> tuple[Path, Order] | None:
        if not (self.model.batch and self.work.wanted):
            return None
        work, calls, lines = self.work, self.work.calls(), bytearray()
        requests: dict[str, Sent] = {}
        room = max(0.0, work.ledger.room())
        while calls and len(requests) < self.size:
            sent = work.prepare(calls)
            name, body = digest(sent["slots"]), work.body(calls.popleft().question, sent)
            fields = {"custom_id": name, "method": "POST", "url": "/v1/chat/completions"}
            line = json.dumps(fields | {"body": body}).encode() + b"\n"
            room -= sent["most"]
            if room < 0 and not requests:
                raise work.ledger.stop(sent["most"])
            if room < 0 or (requests and len(lines) + len(line) > MOST_BYTES):
                break
            requests[name] = sent
            lines += line
        order = Order(file=self._ask(lambda: self.server.upload(bytes(lines))), requests=requests)
        path = self.folder / f"{uuid4().hex}.json"
        write_json(path, order)
        return path, order

    def _started(self, path: Path, order: Order) -> str | None:
        """The order's batch. None if it never began, and is now unwanted or over the cap."""
        most = sum(sent["most"] for sent in order["requests"].values())

        def find_or_start() -> str | None:
            if batch := self.server.find_batch(order["file"]):
                return batch
            if not (self.model.batch and self.work.ledger.hold(path.stem, most)):
                self._close(path, 0.0, order["file"])
                return None
            try:
                return self.server.start_batch(order["file"])
            except Fault as fault:
                if not fault.passing:
                    self._close(path, 0.0, order["file"])
                raise

        return self._ask(find_or_start)

    def _ended(self, batch: str) -> dict[str, Any]:
        log.info(
            "Waiting for batch %r, which may take 24 hours. You may stop this job: the same "
            "command picks the batch up again.",
            batch,
        )
        pause = FIRST_POLL_SECONDS
        while (state := self._ask(lambda: self.server.batch(batch)))["status"] not in _ENDED:
            sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
        return state

    def _collect(
        self, path: Path, order: Order, state: dict[str, Any]
    ) -> Generator[Answers, None, None]:
        files = [state[name] for name in ("output_file_id", "error_file_id") if state.get(name)]
        lines = [line for file in files for line in self._download(file) if isinstance(line, dict)]
        by_name = {line.get("custom_id"): line for line in lines}  # They come in any order.
        replies: list[tuple[Sent, Reply]] = []
        faults: list[tuple[Sent, Fault]] = []
        for name, sent in order["requests"].items():
            try:
                replies.append((sent, self._reply(by_name.get(name, {}), sent)))
            except Fault as fault:
                faults.append((sent, fault))
        cost = sum(self.work.keep(sent, reply) for sent, reply in replies)
        cost += sum(sent["most"] for sent, fault in faults if fault.maybe_billed)
        self._close(path, cost, order["file"], *files)
        for sent, reply in sorted(replies, key=lambda pair: pair[1].overran):
            yield self.work.learn(sent, reply)
        if state["status"] == "cancelled":
            raise StoppedEarly(f"The batch was cancelled at {self.server.name}. {GO_ON}")
        if state["status"] == "failed":
            self._shrink(state, len(order["requests"]))
        else:
            self._recover(faults, fruitful=any(reply.answers for _, reply in replies))

    def _download(self, file: str) -> list[Any]:
        def unless_gone() -> list[Any]:
            try:
                return self.server.download(file)
            except Fault as fault:
                if fault.status != 404:
                    raise
                raise InputError(
                    f"{self.server.name} no longer has the results of this run's batch. To pay "
                    f"for those answers again, delete {self.folder}."
                ) from None

        return self._ask(unless_gone)

    def _reply(self, line: dict[str, Any], sent: Sent) -> Reply:
        response = line.get("response") or {}
        status, body = response.get("status_code"), response.get("body") or {}
        if status == 200:
            return read_reply(body, sent)
        error = body.get("error") or line.get("error") or "the batch has no reply to a request"
        if (fault := Fault(status, error)).filtered:
            return blocked(sent)
        raise fault

    def _shrink(self, state: dict[str, Any], size: int) -> None:
        """Halve the next batch if this one was over the account's limit on enqueued tokens."""
        fault = Fault(400, ((state.get("errors") or {}).get("data") or [None])[0])
        if "token_limit_exceeded" not in fault.codes:
            raise explain(fault, self.model)
        if size == 1:
            raise StoppedEarly(f"Your queue at {self.server.name} is full ({fault}). {GO_ON}")
        self.size = size // 2

    def _recover(self, faults: list[tuple[Sent, Fault]], *, fruitful: bool) -> None:
        """Learn from the failed requests, which are still wanted and so go in the next batch."""
        adapted = False
        for sent, fault in faults:
            if self.work.dialect.adapt(fault, sent["settings"]):
                adapted = True
            elif not fault.passing:
                raise explain(fault, self.model)
        self.fruitless = 0 if fruitful or adapted else self.fruitless + 1
        if self.fruitless == _FRUITLESS_BATCHES:
            reason = f" ({faults[0][1]})" if faults else ""
            raise StoppedEarly(f"{self.fruitless} batches in a row gave no answer{reason}. {GO_ON}")

    def _close(self, path: Path, cost: float, *files: str) -> None:
        self.work.ledger.settle(path.stem, cost)
        path.unlink(missing_ok=True)
        for file in files:
            try:
                self.server.delete(file)
            except Fault as fault:
                log.warning("Could not delete %r from %s (%s).", file, self.server.name, fault)

    def _ask(self, request: Callable[[], Result]) -> Result:
        patience = Patience(self.server.name)
        while True:
            try:
                return request()
            except Fault as fault:
                if fault.status == 404:
                    raise InputError(
                        f"{self.server.name} has no Batch API, or not this run's batch ({fault}). "
                        "Use the key that began the run. Or else remove batch = true, and delete "
                        f"{self.folder} if it exists."
                    ) from None
                if not fault.passing:
                    raise explain(fault, self.model) from None
                patience.failed(fault)
                sleep(patience.pause)
