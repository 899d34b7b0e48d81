"""The commands that code answers and check the codes."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import llava_probe
from llava_probe.cli import terminal
from llava_probe.cli.arguments import OtherStudy, TableOrRun, require_out

commands = Typer()


@commands.command()
def code(
    source: TableOrRun,
    out: Annotated[
        Path | None, Option(help="The table to write: csv, tsv, xlsx or parquet.")
    ] = None,
    study: OtherStudy = None,
) -> None:
    """Code the answers in a `text` column, keeping all rows and columns."""
    require_out(source, out, "FILE")
    coded = llava_probe.code(source, out=out, study=study)
    for label, count in coded["code"].value_counts(sort=True).iter_rows():
        terminal.out.print(f"{count:>9,}  {label}")
