"""Stopping on a signal, and starting again without losing one."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

_STOPS = {s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGUSR1")}

received: list[str] = []


class Stopped(BaseException):
    """A signal asked the program to stop. Not an Exception, so that nothing on the way eats it."""


def listen() -> None:
    for stop in _STOPS:
        signal.signal(stop, _note)
    if os.name == "posix":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)


def _note(number: int, _: FrameType | None) -> None:
    received.append(signal.Signals(number).name)
    # Slurm signals again while a job saves. Only a person's second Ctrl-C cuts that short.
    if len(received) == 1 or number == signal.SIGINT:
        check()


def check() -> None:
    """Raise if a signal has come. The first raise is lost if it lands in a destructor."""
    if received:
        raise Stopped(received[0])


@contextmanager
def stoppable() -> Iterator[None]:
    """After a signal, any error is `Stopped`: libraries wrap what is raised inside their calls."""
    try:
        yield
    except BaseException:
        check()
        raise


def restart() -> NoReturn:
    """Become this command anew, with the same pid. Signals wait until it calls `listen`."""
    if os.name == "posix":
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
