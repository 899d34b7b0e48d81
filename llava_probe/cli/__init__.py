"""The command line: argument parsing and printing, nothing else."""

import errno
import logging
import os
import signal
import sys
from types import FrameType

import typer

from llava_probe.cli import analysis, coding, stages
from llava_probe.cli.terminal import LogPrinter, complain
from llava_probe.errors import InputError

BAD_INPUT, STOPPED_EARLY = 2, 3

app = typer.Typer(
    help="Measure how a candidate's face moves a vision-language model's answers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (stages, coding, analysis):
    app.add_typer(module.commands)


class Stopped(BaseException):
    """A signal asked the program to stop. Not an Exception, so that nothing on the way eats it."""


def _stop(number: int, _: FrameType | None) -> None:
    raise Stopped(signal.Signals(number).name)


def main() -> None:
    # First of all: a cluster's time-limit warning may come while torch is still being imported.
    for name in ("SIGINT", "SIGTERM", "SIGUSR1"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), _stop)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    log = logging.getLogger("llava_probe")
    log.addHandler(LogPrinter())
    log.setLevel(logging.INFO)
    resume = "Finished answers are saved: run the same command again to go on."
    try:
        app()
    except Stopped as stop:
        complain(f"Stopped by {stop}. {resume}", STOPPED_EARLY)
    except InputError as error:
        complain(str(error), BAD_INPUT)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            complain(f"{error.strerror}. Make room on the disk. {resume}", STOPPED_EARLY)
        if not error.filename:
            raise
        complain(f"{error.filename}: {error.strerror}.", BAD_INPUT)
