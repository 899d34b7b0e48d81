"""The commands that analyze coded answers."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import llava_probe
from llava_probe.cli import terminal
from llava_probe.cli.arguments import OtherStudy, TableOrRun, require_out

commands = Typer()


@commands.command()
def analyze(
    source: TableOrRun,
    out: Annotated[Path | None, Option(help="The folder for tables, figures and report.")] = None,
    study: OtherStudy = None,
) -> None:
    """Analyze coded answers: a table with `face`, `code` and attribute columns."""
    require_out(source, out, "DIR")
    terminal.summarize(llava_probe.analyze(source, out=out, study=study))
