"""The commands that code answers and check the codes."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import llava_probe
from llava_probe.cli import terminal
from llava_probe.cli.arguments import OtherStudy, TableOrRun, require_out

commands = Typer()


@commands.command()
def code(
    source: TableOrRun,
    out: Annotated[
        Path | None, Option(help="The table to write: csv, tsv, xlsx, parquet or dta.")
    ] = None,
    study: OtherStudy = None,
    device: Annotated[str | None, Option(help="Where a local judge runs.")] = None,
    dtype: Annotated[str | None, Option(help="A local judge's precision.")] = None,
    quantize: Annotated[str | None, Option(help="none, int8 or nf4, for a local judge.")] = None,
) -> None:
    """Code the answers in a `text` column, keeping all rows and columns."""
    require_out(source, out, "FILE")
    with terminal.ProgressDisplay() as progress:
        coded = llava_probe.code(
            source,
            out=out,
            study=study,
            progress=progress,
            device=device,
            dtype=dtype,
            quantize=quantize,
        )
    for label, count in coded["code"].value_counts(sort=True).iter_rows():
        terminal.out.print(f"{count:>9,}  {label}")


@commands.command()
def audit(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    sheets: Annotated[
        list[Path] | None, Argument(help="Filled sheets. By default the run's audit.xlsx.")
    ] = None,
    out: Annotated[Path | None, Option(help="A new sheet to write.")] = None,
    size: Annotated[int | None, Option(help="Answers of each model. By default 200.")] = None,
    seed: Annotated[int | None, Option(help="By default the study's.")] = None,
    study: OtherStudy = None,
) -> None:
    """Write a blind sample for a person to code. Run it again to read their codes back."""
    result = llava_probe.audit(run, sheets or (), out=out, size=size, seed=seed, study=study)
    if not result.tables:
        words = [run, out, *(["--study", study] if study else [])]
        again = shlex.join(["llava-probe", "audit", *map(str, filter(None, words))])
        terminal.out.print(f'Fill in the "code" column of {result.sheets[0]}, then run: {again}')
        return
    for row in result.tables["audit"].iter_rows(named=True):
        terminal.out.print(_agreement_line(row), style="bold" if row["attribute"] == "all" else "")
    for row in result.tables["audit_confusion"].iter_rows(named=True):
        if row["code"] != row["audited"]:
            terminal.out.print(
                "{model}: coded {code}, audited {audited}: {n} in the sample, "
                "{weighted_share:.1%} of all answers".format(**row)
            )
    if result.report:
        terminal.out.print(f"\nReport: {result.report}", style="bold")


def _agreement_line(row: dict[str, Any]) -> str:
    group = "{model}" if row["attribute"] == "all" else "  {attribute} {level}"
    kappa = "" if row["kappa"] is None else ", kappa {kappa:.2f}"
    figures = "{agreement:.1%} agreement ({ci_low:.1%} to {ci_high:.1%})"
    return f"{group}: {figures}{kappa}, n = {{n}}".format(**row)
