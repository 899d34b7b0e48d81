"""The `power` command."""

from pathlib import Path
from typing import Annotated

from rich.table import Table
from typer import Argument, Option

from llava_probe.cli.arguments import OtherStudy
from llava_probe.cli.terminal import out

Variance = Annotated[float | None, Option(help="With no pilot. By default the paper's.")]


def power(
    pilot: Annotated[
        Path | None, Argument(help="A run folder or coded table to take the variances from.")
    ] = None,
    effect: Annotated[
        float | None, Option(help="The gap to detect, in points. By default the study's margin.")
    ] = None,
    face_variance: Variance = None,
    residual_variance: Variance = None,
    face_by_prompt_variance: Annotated[
        float | None, Option(help="With no pilot. By default 0.")
    ] = None,
    unlabelled: Annotated[
        float | None, Option(help="With no pilot: the share of answers with no label.")
    ] = None,
    target: Annotated[float, Option("--power", help="The chance to detect the effect.")] = 0.8,
    alpha: Annotated[float, Option(help="The test's level.")] = 0.05,
    study: OtherStudy = None,
) -> None:
    """Say how many faces and samples it takes to detect an effect."""
    from llava_probe.analysis.power import MOST_FACES
    from llava_probe.runs.power import power

    sizes = power(
        pilot,
        effect=effect,
        target=target,
        alpha=alpha,
        face_variance=face_variance,
        residual_variance=residual_variance,
        face_by_prompt_variance=face_by_prompt_variance,
        unlabelled=unlabelled,
        study=study,
    )
    table = Table("term", box=None)
    for heading in ("samples", "faces", "answers", "power"):
        table.add_column(heading, justify="right")
    for term, samples, faces, answers, reached, _ in sizes.iter_rows():
        needs = [f"{faces:,}", f"{answers:,}", f"{reached:.0%}"] if faces else [f"> {MOST_FACES:,}"]
        table.add_row(term, str(samples), *needs)
    gap = sizes["effect"][0]
    out.print(f"To detect a gap of {gap:g} with {target:.0%} power at the {alpha:g} level:\n")
    out.print(table)
    out.print("\nSamples are for each face and prompt; answers are for one model and condition.")
