"""The command line: argument parsing and printing, nothing else."""

import logging
import os
import sys

import typer

from llava_probe.cli import analysis, coding, planning, sharing, signals, stages
from llava_probe.cli.arguments import fetch_command
from llava_probe.cli.terminal import LogPrinter, complain, say
from llava_probe.errors import FETCH, NO_ROOM, DeviceLost, InputError, StoppedEarly

BAD_INPUT, STOPPED_EARLY = 2, 3
_WITHOUT = "LLAVA_PROBE_WITHOUT"

app = typer.Typer(
    help="Measure how a candidate's face moves a vision-language model's answers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (stages, planning, coding, analysis, sharing):
    app.add_typer(module.commands)


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    log = logging.getLogger("llava_probe")
    log.addHandler(LogPrinter())
    log.setLevel(logging.INFO)
    resume = "Finished work is saved: run the same command again to go on."
    try:
        with signals.stoppable():
            signals.listen()  # A cluster's warning may come while torch is still being imported.
            app()
    except signals.Stopped as stop:
        complain(f"Stopped by {stop}. {resume}", STOPPED_EARLY)
    except StoppedEarly as stop:
        complain(str(stop), STOPPED_EARLY)
    except DeviceLost as lost:
        _restart_without(lost.speedup)
    except InputError as error:
        full = getattr(error.__context__, "errno", None) in NO_ROOM
        complain(str(error).replace(FETCH, fetch_command()), STOPPED_EARLY if full else BAD_INPUT)
    except OSError as error:
        if error.errno in NO_ROOM:
            complain(f"{error.strerror}. Make room on the disk. {resume}", STOPPED_EARLY)
        if not error.filename:
            raise
        complain(f"{error.filename}: {error.strerror}.", BAD_INPUT)


def _restart_without(speedup: str) -> None:
    off = [name for name in os.environ.get(_WITHOUT, "").split(",") if name]
    if speedup in off:
        complain(f"The GPU failed even without {speedup}. Try another node.", STOPPED_EARLY)
    say(f"The GPU failed in {speedup}. Starting again without that speed-up.", "yellow")
    os.environ[_WITHOUT] = ",".join([*off, speedup])
    signals.restart()
