"""What can go wrong with a request: which faults to wait out, and what to say of the others."""

import logging
import re
from collections.abc import Iterable
from time import monotonic
from typing import Any

from llava_probe.backends.openai.address import Address
from llava_probe.errors import InputError, StoppedEarly
from llava_probe.study.models import ApiModel

log = logging.getLogger(__name__)

FIRST_WAIT, LONGEST_WAIT = 0.5, 30.0
OUTAGE_SECONDS, RATE_LIMIT_SECONDS = 120.0, 3600.0  # of waiting with no success
GO_ON = "Finished answers are saved: run the same command again to go on."

_NO_MONEY = re.compile(r"insufficient_quota|billing_|spend_limit_exceeded|credit_balance_exhausted")


class Fault(Exception):
    """A request that gave no answer. `error` is the server's own account, with no key in it."""

    def __init__(
        self, status: int | None, error: Any, *, wait: float = 0.0, maybe_billed: bool = False
    ) -> None:
        fields = error if isinstance(error, dict) else {"message": error}
        said = fields.get("message") or fields.get("detail") or fields.get("error") or "no reason"
        self.said = " ".join("".join(c if c.isprintable() else " " for c in str(said)).split())
        self.status, self.wait, self.maybe_billed = status, wait, maybe_billed
        self.codes = f"{fields.get('type')} {fields.get('code')}"
        self.param = fields.get("param")
        super().__init__(f"{status}, " * bool(status) + self.said[:300].rstrip("."))

    @property
    def out_of_money(self) -> bool:
        return self.status == 402 or bool(_NO_MONEY.search(self.codes))

    @property
    def filtered(self) -> bool:
        """Whether a content filter blocked the ad or the prompt."""
        return self.status == 400 and bool(re.search(r"content_(filter|policy)", self.codes))

    @property
    def too_large(self) -> bool:
        """Whether this one request is over a rate limit, so that no wait would help."""
        return self.status == 429 and "request too large" in self.said.lower()

    @property
    def invalid(self) -> bool:
        return self.status in (400, 422)

    @property
    def passing(self) -> bool:
        status = self.status or 500
        return (status in (408, 409, 429) or status >= 500) and not (
            self.out_of_money or self.too_large
        )

    def blames(self, parameters: Iterable[str]) -> str:
        """The parameter that the server names first, if any."""
        found = re.search(rf"\b({'|'.join(parameters)})\b", str(self.param or self.said))
        return found[1] if found else ""


def explain(fault: Fault, model: ApiModel) -> Exception:
    """The error that ends a run, for a fault that neither waiting nor rephrasing mends."""
    address = Address.of(model)
    server = address.name
    if fault.out_of_money:
        return StoppedEarly(f"Your quota at {server} is spent ({fault}). Add credit. {GO_ON}")
    if fault.status == 401:  # Not quoted: servers repeat a part of the key here.
        return InputError(f"{server} did not accept the key in {address.variable}. Check it.")
    if fault.status in (404, 410) or re.search(r"model_(not_found|deprecated)", fault.codes):
        return InputError(
            f'{server} does not serve "{model.id}" ({fault}). If the model is retired, name a '
            "successor in the study. If not, check its id, and that the base URL ends in /v1."
        )
    if fault.status and 300 <= fault.status < 400:
        return InputError(
            f"{server} redirects to another address, and redirects are not followed. If you trust "
            "that address, make it the base URL."
        )
    if fault.invalid and (blamed := fault.blames(["temperature", "top_p"])):
        return InputError(
            f"{model.label} rejects the study's {blamed} ({fault}), and without it this would be "
            'another experiment. For a reasoning model, set reasoning_effort = "none". Or else '
            f"use a {blamed} that it takes."
        )
    return InputError(f"{server} rejected a request for {model.label} ({fault}).")


class Patience:
    """Backs off from a server, and gives up after long enough with no success."""

    def __init__(self, server: str) -> None:
        self.server = server
        self.until = self.waited = 0.0

    @property
    def pause(self) -> float:
        return max(0.0, self.until - monotonic())

    def succeeded(self) -> None:
        self.waited = 0.0

    def failed(self, fault: Fault) -> None:
        # Requests that fail together count once.
        backoff = 0.0 if self.pause else min(max(FIRST_WAIT, self.waited), LONGEST_WAIT)
        more = max(0.0, (fault.wait or backoff) - self.pause)
        self.waited += more
        if self.waited > (RATE_LIMIT_SECONDS if fault.status == 429 else OUTAGE_SECONDS):
            raise StoppedEarly(f"{self.server} gives no answers for now ({fault}). {GO_ON}")
        self.until = monotonic() + self.pause + more
        if fault.status == 429:
            log.info("Waiting out a rate limit at %s.", self.server)
        else:
            log.info("A request to %s failed (%s). Trying again.", self.server, fault)
