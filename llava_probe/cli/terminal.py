"""What the commands print: messages, progress and the summary."""

from __future__ import annotations

import logging
import re
from collections import deque
from datetime import datetime, timedelta
from time import monotonic
from typing import TYPE_CHECKING, NoReturn, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from llava_probe.cli import signals

if TYPE_CHECKING:
    from llava_probe.runs.results import Results

# No markup, so that users' and models' text stays text.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_LINE_SECONDS = 15
_RATE_SECONDS = 90
_FINDINGS = 8


def _inert(message: str) -> str:
    """With control characters spelled out, so that a quoted cell cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], message)


def say(message: str, style: str = "") -> None:
    stamp = "" if err.is_terminal else f"{datetime.now():%H:%M:%S} "
    err.print(stamp + _inert(message), style=style)


def complain(message: str, status: int) -> NoReturn:
    err.print(_inert(message), style="red")
    raise SystemExit(status)


class LogPrinter(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.said:
            self.said.add(message)
            say(message, "yellow" if record.levelno > logging.INFO else "")


class Pace:
    """The recent rate. One since the start would flatter, because short answers end first."""

    def __init__(self) -> None:
        self.marks: deque[tuple[float, int]] = deque()

    def rate(self, now: float, done: int) -> float | None:
        self.marks.append((now, done))
        while len(self.marks) > 2 and now - self.marks[1][0] >= _RATE_SECONDS:
            self.marks.popleft()
        then, done_then = self.marks[0]
        return (done - done_then) / (now - then) if now - then > 1 else None


class ProgressDisplay:
    """A bar for each model on a terminal, and timed lines in a log file."""

    def __init__(self) -> None:
        name, state = (
            TextColumn(f, markup=False) for f in ("{task.description}", "{task.fields[state]}")
        )
        self.bars = Progress(name, BarColumn(), state, console=err, disable=not err.is_terminal)
        self.started: dict[str, tuple[TaskID, Pace]] = {}
        self.printed = monotonic()

    def __call__(self, model: str, done: int, total: int) -> None:
        signals.check()
        now = monotonic()
        if model not in self.started:
            self.started[model] = self.bars.add_task(model, total=total, state=""), Pace()
            self.bars.start()
        bar, pace = self.started[model]
        state = f"{done:,}/{total:,} answers"
        if rate := pace.rate(now, done):
            state += f", {rate:,.1f}/s, {timedelta(seconds=round((total - done) / rate))} left"
        self.bars.update(bar, completed=done, state=state)
        if not err.is_terminal and (done == total or now - self.printed > _LINE_SECONDS):
            say(f"{model}: {state}")
            self.printed = now

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bars.stop()


def summarize(results: Results) -> None:
    out.print(f"\n{results.responses.height:,} answers", style="bold")
    for finding in results.findings[:_FINDINGS]:
        out.print(f"- {finding}")
    out.print(f"\nReport: {results.report}", style="bold")
