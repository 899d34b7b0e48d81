"""Sending requests and waiting for their replies, a bounded number at a time."""

import logging
from collections.abc import Generator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from llava_probe.backends.openai.calls import Call, Sent
from llava_probe.backends.openai.faults import Fault, Patience, explain
from llava_probe.backends.openai.replies import Reply, blocked, read_reply
from llava_probe.backends.openai.work import Answers, Work
from llava_probe.errors import InputError

if TYPE_CHECKING:
    from llava_probe.backends.openai.server import Server

log = logging.getLogger(__name__)

_TICK_SECONDS, _LANDING_SECONDS = 0.25, 60.0


class Live:
    def __init__(self, server: "Server", work: Work) -> None:
        self.server, self.work = server, work
        self.calls = work.calls()
        self.patience = Patience(server.name)
        self.flying: dict[str, tuple[Call, Sent]] = {}
        self.landed: SimpleQueue[tuple[str, Reply | Exception]] = SimpleQueue()
        self.width = 1  # until an answer comes, so that a bad setting costs one request

    def answers(self) -> Generator[Answers, None, None]:
        try:
            while self.calls or self.flying:
                self._launch()
                with suppress(Empty):
                    wait = min(self.patience.pause or _TICK_SECONDS, _TICK_SECONDS)
                    yield self._land(*self.landed.get(timeout=wait))
        except GeneratorExit:
            self._last_answers()  # The journal has them, for the next job to store.
            raise
        except BaseException:
            yield self._last_answers()  # All at once: a caller that is stopping may not ask again.
            raise

    def _launch(self) -> None:
        work, ledger = self.work, self.work.ledger
        while self.calls and len(self.flying) < self.width and not self.patience.pause:
            if not self.landed.empty():
                return  # It may be a reason to stop.
            sent, key = work.prepare(self.calls), uuid4().hex
            body = work.body(self.calls[0].question, sent)
            if not ledger.hold(key, sent["most"]):
                if self.flying or ledger.may_allow(sent["most"]):
                    return
                raise ledger.stop(sent["most"])
            self.flying[key] = self.calls.popleft(), sent
            # A daemon, so that a second Ctrl-C does not wait for it.
            Thread(target=self._send, args=(key, sent, body), daemon=True).start()

    def _send(self, key: str, sent: Sent, body: dict[str, Any]) -> None:
        try:
            self.landed.put((key, self._exchange(key, sent, body)))
        except Exception as error:
            self.landed.put((key, error))

    def _exchange(self, key: str, sent: Sent, body: dict[str, Any]) -> Reply:
        """Runs in a thread, where no signal can come between a reply and its record."""
        try:
            reply = read_reply(self.server.chat(body), sent)
        except Fault as fault:
            if not fault.filtered:
                self.work.ledger.settle(key, sent["most"] if fault.maybe_billed else 0.0)
                raise
            reply = blocked(sent)
        self.work.ledger.settle(key, self.work.keep(sent, reply))
        return reply

    def _land(self, key: str, outcome: Reply | Exception) -> Answers:
        call, sent = self.flying.pop(key)
        if isinstance(outcome, Exception):
            self._recover(call, sent, outcome)
            return {}
        answers = self.work.learn(sent, outcome)
        if not (answers or outcome.overran):
            self._recover(call, sent, Fault(None, "the reply holds no finished answer"))
        elif lacking := [slot for slot in call.slots if slot not in answers]:
            self.calls.appendleft(Call(call.question, lacking))
        if answers:
            self.patience.succeeded()
            self.width = self.work.model.concurrency
        return answers

    def _recover(self, call: Call, sent: Sent, error: Exception) -> None:
        if not isinstance(error, Fault):
            raise error
        if self.work.dialect.adapt(error, sent["settings"]):
            self.calls.appendleft(call)
        elif error.passing:
            self.patience.failed(error)
            self.calls.append(call)  # Last, so that one bad request does not hold up the rest.
        else:
            raise explain(error, self.work.model)

    def _last_answers(self) -> Answers:
        """The replies that are on their way as the job stops, which are paid for either way."""
        if self.flying:
            log.info("Waiting for the requests in flight, since they are paid for.")
        answers: Answers = {}
        deadline = monotonic() + _LANDING_SECONDS
        with suppress(Empty):
            while self.flying:
                key, outcome = self.landed.get(timeout=max(0.0, deadline - monotonic()))
                if (flight := self.flying.pop(key, None)) and isinstance(outcome, Reply):
                    with suppress(InputError):  # The first reason to stop is the one to give.
                        answers |= self.work.learn(flight[1], outcome)
        return answers
