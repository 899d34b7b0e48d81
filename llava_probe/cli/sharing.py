"""The commands that begin a study and publish it."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import llava_probe
from llava_probe.cli import terminal
from llava_probe.cli.arguments import OtherStudy

commands = Typer()


@commands.command()
def init(folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")]) -> None:
    """Write a commented study and a table of faces that run as they are."""
    study = shlex.quote(str(llava_probe.init(folder)))
    terminal.out.print(f"Wrote {study}. Read it, then try it: llava-probe run {study}")


@commands.command()
def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    out: Annotated[Path | None, Option(help="A new folder. By default RUN-archive.")] = None,
    study: OtherStudy = None,
    images: Annotated[
        bool, Option(help="Include the ads, if your faces' licence lets you publish them.")
    ] = False,
) -> None:
    """Write a replication archive: data, codebook, provenance, results and an R script."""
    archive = llava_probe.export(run, out=out, study=study, images=images)
    terminal.out.print(f"Archive: {archive}", style="bold")
