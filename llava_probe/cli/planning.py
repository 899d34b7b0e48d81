"""The commands that look ahead, download, and look on."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from llava_probe.cli.arguments import fetch_command, with_job_options
from llava_probe.cli.terminal import out

if TYPE_CHECKING:
    import polars as pl

    from llava_probe.runs.planning import Plan

commands = Typer()


def _of_the_study(options: dict[str, Any]) -> dict[str, Any]:
    """A job's own options are taken too, so that one line serves fetch, plan and run."""
    return {name: value for name, value in options.items() if name not in ("max_rows", "shard")}


@commands.command()
@with_job_options
def fetch(options: dict[str, Any]) -> None:
    """Download the faces, the models and the judge, so that the study runs offline."""
    from llava_probe.runs.planning import fetch

    fetch(**_of_the_study(options))
    out.print("All that the study needs is on this machine.")


@commands.command()
@with_job_options
def plan(options: dict[str, Any]) -> None:
    """Check a study and its images, and show what is left to do and to fetch."""
    from llava_probe.runs.planning import plan

    found = plan(**_of_the_study(options))
    _print_design(found)
    _print_counts(found.counts)
    for reason, rows in found.set_aside.items():
        out.print(f"{rows:,} stored answers would be set aside ({reason}).", style="yellow")
    for model, forecast in found.forecasts.items():
        out.print(f"\n{model}", style="bold")
        for what, amount in forecast.items():
            out.print(f"  {what}: {amount}")
    if found.to_fetch:
        out.print(f"\nStill to fetch: {', '.join(found.to_fetch)}.", style="yellow")
        out.print(f"Run `{fetch_command()}` where there is internet.")
    else:
        out.print("\nNothing to fetch.")


@commands.command()
def status(
    source: Annotated[
        str | None,
        Argument(metavar="[RUN]", help="A run folder or a study. By default all runs in results/."),
    ] = None,
    folder: Annotated[Path | None, Option("--out", help="The run folder.")] = None,
) -> None:
    """Show how many answers are stored, by model and condition."""
    from llava_probe.runs.status import status

    for (run,), counts in status(source, out=folder).group_by("run", maintain_order=True):
        out.print(run, style="bold")
        _print_counts(counts)


def _print_design(plan: Plan) -> None:
    study, faces = plan.study, plan.faces
    out.print(f"{study.name}, in {plan.folder}", style="bold")
    each = f"{len(study.prompts)} prompts × {study.samples:,} samples"
    if faces.is_empty():
        out.print(f"{each} for each face. The faces are counted once they are fetched.\n")
        return
    column = study.faces.matched_by
    sets = f"in {faces[column].drop_nulls().n_unique():,} matched sets" if column else "unmatched"
    out.print(f"{faces.height:,} faces ({sets}) × {each}")
    attributes = [name for name in study.attributes if name in faces]
    if attributes:
        for *levels, count in faces.group_by(attributes).len().sort(attributes).iter_rows():
            out.print(f"{count:>7,}  {', '.join(level or '(none)' for level in levels)}")
    out.print()


def _print_counts(counts: pl.DataFrame) -> None:
    lines = [("model", "condition", "answers", "forced choices")]
    for row in counts.iter_rows(named=True):
        forced = f"{row['forced_stored']:,}/{row['forced_planned']:,}"
        answers = f"{row['stored']:,}/{row['planned']:,}"
        lines.append(
            (row["model"], row["condition"], answers, forced * (row["forced_planned"] > 0))
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (f"{c:{side}{w}}" for c, side, w in zip(line, "<<>>", widths, strict=True))
        out.print("  ".join(cells).rstrip())
    stored, planned = counts.select("stored", "planned").sum().row(0)
    out.print(f"{stored:,} of {planned:,} answers are stored, and {planned - stored:,} are left.")
