"""What a run has spent, across its models, shards and resumes, with no locks.

A job writes down the most that a request can cost, then reads what all jobs have written, and only
then sends it. So of two jobs that race for the last dollar, at least one sees the other.
"""

import json
from contextlib import suppress
from pathlib import Path
from threading import Lock
from time import time
from typing import Any
from uuid import uuid4

from llava_probe.backends.openai.costs import money
from llava_probe.backends.openai.faults import GO_ON
from llava_probe.errors import StoppedEarly
from llava_probe.study.models import ApiModel

IN_FLIGHT_SECONDS = 60.0  # An older hold is taken to be a killed job's, or a batch's.


class Journal:
    """A folder of JSON lines, in which each writer appends to a file of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.own = folder, folder / f"{uuid4().hex}.jsonl"
        self._read: dict[Path, int] = {}
        self._writing = Lock()

    def append(self, entry: dict[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        # Closed each time, which is what shows a line to other nodes on NFS.
        with self._writing, self.own.open("ab") as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def news(self) -> list[dict[str, Any]]:
        """Every writer's whole lines since the last call."""
        entries = []
        for path in sorted(self.folder.glob("*.jsonl")):
            with path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                *lines, torn = file.read().split(b"\n")
                self._read[path] = file.tell() - len(torn)
            for line in lines:
                with suppress(ValueError):
                    entries.append(json.loads(line))
        return entries


class Ledger:
    def __init__(self, folder: Path, model: ApiModel) -> None:
        self.model, self._journal = model, Journal(folder)
        self.spent = 0.0
        self._settled: set[str] = set()
        self._holds: dict[str, dict[str, Any]] = {}

    def room(self) -> float:
        """What is left under the cap if every request in flight costs the most that it can."""
        for entry in self._journal.news():
            if (key := entry["key"]) in self._settled:
                continue
            if "held" in entry:
                self._holds[key] = entry
            else:
                self._holds.pop(key, None)
                self._settled.add(key)
                self.spent += entry["paid"]
        return self.model.spending_cap - self.spent - self._held

    @property
    def _held(self) -> float:
        return float(sum(hold["held"] for hold in self._holds.values()))

    def hold(self, key: str, amount: float) -> bool:
        """Set `amount` aside if the cap allows. A key that is refused cannot be used again."""
        if not amount:
            return True
        if self.room() < amount and key not in self._holds:
            return False
        self._journal.append({"key": key, "model": self.model.label, "held": amount, "at": time()})
        if self.room() >= 0 and key not in self._settled:
            return True
        self.settle(key, 0.0)
        return False

    def settle(self, key: str, amount: float) -> None:
        """Safe to call from any thread."""
        self._journal.append({"key": key, "model": self.model.label, "paid": amount})

    def may_allow(self, amount: float) -> bool:
        """Whether requests that other jobs have in flight could yet leave room for `amount`."""
        room, since = self.room(), time() - IN_FLIGHT_SECONDS
        return bool(
            room + sum(h["held"] for h in self._holds.values() if h["at"] > since) >= amount
        )

    def summary(self) -> str:
        self.room()
        held = f", and {money(self._held)} is held for requests with no reply" * bool(self._holds)
        return f"{money(self.model.spending_cap)}, of which {money(self.spent)} is spent{held}"

    def stop(self, amount: float) -> StoppedEarly:
        return StoppedEarly(
            f"Stopped at the run's spending cap: {self.summary()}. The next request could cost "
            f"{money(amount)}. To spend more, raise spending_cap for {self.model.label} in the "
            f"study file. {GO_ON}"
        )
