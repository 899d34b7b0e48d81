"""The commands that run a study's stages."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import llava_probe
from llava_probe.cli import terminal
from llava_probe.cli.arguments import OtherStudy, TableOrRun, with_job_options
from llava_probe.errors import InputError


@with_job_options
def run(options: dict[str, Any]) -> None:
    """Generate, code, analyze and report. Run it again to resume."""
    with terminal.ProgressDisplay() as progress:
        results = llava_probe.run(**options, progress=progress)
    if results:
        terminal.summarize(results)


@with_job_options
def generate(options: dict[str, Any]) -> None:
    """Generate answers only. Run it again to resume."""
    with terminal.ProgressDisplay() as progress:
        responses = llava_probe.generate(**options, progress=progress)
    terminal.out.print(f"{responses.height:,} answers are in responses.parquet.")


def code(
    source: TableOrRun,
    out: Annotated[
        Path | None, Option(help="The table to write: csv, tsv, xlsx or parquet.")
    ] = None,
    study: OtherStudy = None,
) -> None:
    """Code the answers in a `text` column, keeping all rows and columns."""
    _require_out(source, out, "FILE")
    coded = llava_probe.code(source, out=out, study=study)
    for label, count in coded["code"].value_counts(sort=True).iter_rows():
        terminal.out.print(f"{count:>9,}  {label}")


def analyze(
    source: TableOrRun,
    out: Annotated[Path | None, Option(help="The folder for tables, figures and report.")] = None,
    study: OtherStudy = None,
) -> None:
    """Analyze coded answers: a table with `face`, `code` and attribute columns."""
    _require_out(source, out, "DIR")
    terminal.summarize(llava_probe.analyze(source, out=out, study=study))


def _require_out(source: Path, out: Path | None, what: str) -> None:
    if out is None and source.is_file():
        raise InputError(f"Say where the result goes, with --out {what}.")
