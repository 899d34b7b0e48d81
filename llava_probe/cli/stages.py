"""The commands that run a study's stages."""

from typing import Any

from typer import Typer

import llava_probe
from llava_probe.cli import signals, terminal
from llava_probe.cli.arguments import with_job_options

commands = Typer()


@commands.command()
@with_job_options
def run(options: dict[str, Any]) -> None:
    """Generate, code, analyze and report. Run it again to resume."""
    with terminal.ProgressDisplay() as progress:
        results = llava_probe.run(**options, progress=progress)
    if results:
        terminal.summarize(results)


@commands.command()
@with_job_options
def generate(options: dict[str, Any]) -> None:
    """Generate answers only. Run it again to resume."""
    with terminal.ProgressDisplay() as progress:
        responses = llava_probe.generate(**options, progress=progress)
    terminal.out.print(f"{responses.height:,} answers are in responses.parquet.")


@commands.command()
@with_job_options
def job(options: dict[str, Any]) -> None:
    """Run as a Slurm job or array task. slurm/run_llava.sh calls this."""
    from llava_probe.runs.slurm import Job

    this = Job(options["study"], options["out"])
    try:
        with signals.stoppable(), terminal.ProgressDisplay() as progress:
            results = this.run(**options, progress=progress)
    except signals.Stopped:
        # Pre-emption and scancel both send TERM. Slurm itself requeues after the first.
        if set(signals.received) == {"SIGUSR1"}:
            this.requeue()
        raise
    if results:
        terminal.summarize(results)
