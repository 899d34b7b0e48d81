"""The one place that touches the SDK. What leaves here is plain data, with no key in it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

from llava_probe.backends.openai.address import Address
from llava_probe.backends.openai.faults import Fault

_PLAIN_HEADERS = re.compile(
    r"host|accept|accept-encoding|connection|content-(type|length)|user-agent"
    r"|x-stainless-raw-response",  # The SDK reads this one back.
    re.IGNORECASE,
)
_ERRORS = {"error", "errors"}
_SHORTEST_SECRET = 12  # A shorter key is a stand-in like "none", which an answer may well contain.


class Server:
    def __init__(self, address: Address) -> None:
        self.name, self._key = address.name, address.key()
        url = urlsplit(address.url)
        headers = re.findall(r"(\S+)\s*$", os.environ.get("OPENAI_CUSTOM_HEADERS", ""), re.M)
        in_url = [] if address.from_study else re.split(r"[/=&]", f"{url.path}/{url.query}")
        credentials = filter(None, [self._key, url.password])
        others = [text for text in (*in_url, *headers) if len(text) >= _SHORTEST_SECRET]
        self._secrets = [*credentials, *others]
        self._client = openai.OpenAI(
            api_key=self._key,
            base_url=address.url,
            max_retries=0,  # The SDK would retry spent quota, and pay twice for a lost reply.
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                trust_env=not address.local,  # A proxy would take the ads off this machine.
                event_hooks={"request": [self._strip] if address.from_study else []},
            ),
        )

    def _strip(self, request: httpx2.Request) -> None:
        """Remove what the SDK adds from the environment: organisation, project, custom headers."""
        for name in [name for name in request.headers if not _PLAIN_HEADERS.fullmatch(name)]:
            del request.headers[name]
        request.headers["Authorization"] = f"Bearer {self._key}"

    def shutdown_date(self, model: str) -> str | None:
        # Many servers lack this call, and some keys may not make it.
        with self._faults(), suppress(openai.APIStatusError):
            about = self._read(self._client.models.with_raw_response.retrieve(model).text)
            date = str(about.get("shutdown_date")) if isinstance(about, dict) else ""
            return date[:10] if re.match(r"\d{4}-\d\d-\d\d", date) else None
        return None

    def chat(self, body: dict[str, Any]) -> Any:
        with self._faults():
            return self._read(self._client.chat.completions.with_raw_response.create(**body).text)

    def upload(self, lines: bytes) -> str:
        with self._faults():
            return self._client.files.create(file=("requests.jsonl", lines), purpose="batch").id

    def download(self, file: str) -> list[Any]:
        with self._faults():
            lines = self._client.files.content(file).content.splitlines()
        return [self._read(line.decode(errors="replace")) for line in lines if line.strip()]

    def delete(self, file: str) -> None:
        with self._faults():
            self._client.files.delete(file)

    def find_batch(self, file: str) -> str | None:
        with self._faults():
            batches = self._client.batches.list(limit=100)
            return next((batch.id for batch in batches if batch.input_file_id == file), None)

    def start_batch(self, file: str) -> str:
        with self._faults():
            return self._client.batches.create(
                input_file_id=file, endpoint="/v1/chat/completions", completion_window="24h"
            ).id

    def batch(self, batch: str) -> dict[str, Any]:
        with self._faults():
            state = self._read(self._client.batches.with_raw_response.retrieve(batch).text)
        if not isinstance(state, dict) or "status" not in state:
            raise Fault(None, "the reply does not describe a batch")
        return state

    def close(self) -> None:
        self._client.close()

    def _read(self, text: str) -> Any:
        """A reply's JSON, or None if it has none."""
        try:
            text = json.dumps(json.loads(text))  # So that a secret has one spelling.
        except ValueError:
            return None
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(json.dumps(secret)[1:-1], "[key]")
        return json.loads(text, object_hook=self._hide_errors)

    def _hide_errors(self, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {name: self._hide(fields[name]) for name in _ERRORS & fields.keys()}

    def _hide(self, error: Any) -> Any:
        """An error without any secret, however short, nor anything shaped like an OpenAI key."""
        if isinstance(error, dict):
            return {name: self._hide(value) for name, value in error.items()}
        if isinstance(error, list):
            return [self._hide(value) for value in error]
        spelled = (
            re.escape(s) if len(s) >= _SHORTEST_SECRET else rf"(?<!\w){re.escape(s)}(?!\w)"
            for s in self._secrets
        )
        return error and re.sub("|".join([*spelled, r"\bsk-[\w*.-]+"]), "[key]", str(error))

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except openai.APIStatusError as error:
            said = self._hide(error.body or error.response.reason_phrase)
            raise Fault(error.status_code, said, wait=_retry_after(error.response)) from None
        except openai.APIConnectionError as error:
            cause = error.__cause__
            unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise Fault(None, self._hide(cause or error), maybe_billed=not unsent) from None


def _retry_after(response: httpx2.Response) -> float:
    for header, seconds in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", value := response.headers.get(header, "")):
            return float(value) * seconds
    return 0.0
