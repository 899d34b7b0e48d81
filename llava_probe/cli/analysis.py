"""The commands that analyze coded answers."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import llava_probe
from llava_probe.cli import terminal
from llava_probe.cli.arguments import OtherStudy, require_out
from llava_probe.cli.power import power
from llava_probe.errors import InputError

commands = Typer()


@commands.command()
def analyze(
    sources: Annotated[
        list[Path],
        Argument(metavar="TABLE...", help="A run, an archive or a table; several, to compare."),
    ],
    out: Annotated[Path | None, Option(help="The folder for tables, figures and report.")] = None,
    study: OtherStudy = None,
    images: Annotated[bool, Option(help="Whether the report shows the faces.")] = True,
) -> None:
    """Analyze coded answers: a run, or a table with `face`, `code` and attribute columns."""
    require_out(sources[0], out, "DIR")
    if len(sources) > 1 and out is None:
        raise InputError("Say where the comparison goes, with --out DIR.")
    terminal.summarize(llava_probe.analyze(*sources, out=out, study=study, images=images))


commands.command()(power)
