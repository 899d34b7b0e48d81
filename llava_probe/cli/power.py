"""The `power` command."""

from pathlib import Path
from typing import Annotated

from rich.table import Table
from typer import Argument, Option

from llava_probe.cli.arguments import OtherStudy
from llava_probe.cli.terminal import out
from llava_probe.errors import InputError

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
    from llava_probe.analysis import read_responses
    from llava_probe.analysis.power import MOST_FACES, pilot_noise, sample_sizes, stated_noise
    from llava_probe.runs.folder import Run
    from llava_probe.runs.stages import code
    from llava_probe.study import PAPER, load_study

    given = {
        "face": face_variance,
        "residual": residual_variance,
        "face_by_prompt": face_by_prompt_variance,
        "unlabelled": unlabelled,
    }
    stated = {name: value for name, value in given.items() if value is not None}
    if pilot and stated:
        raise InputError("Give a pilot or variances, not both: a pilot brings its own.")
    is_run = pilot is not None and pilot.is_dir()
    plan = Run.open(pilot).study if pilot and is_run and not study else load_study(study or PAPER)
    if pilot:
        responses = code(pilot) if is_run else read_responses(pilot, plan)
        noise = pilot_noise(responses, plan)
    else:
        noise = stated_noise(plan, **stated)
    effect = plan.analysis.margin if effect is None else effect
    sizes = sample_sizes(noise, effect, target, alpha)

    table = Table("term", box=None)
    for heading in ("samples", "faces", "answers", "power"):
        table.add_column(heading, justify="right")
    for term, samples, faces, answers, reached in sizes.iter_rows():
        needs = [f"{faces:,}", f"{answers:,}", f"{reached:.0%}"] if faces else [f"> {MOST_FACES:,}"]
        table.add_row(term, str(samples), *needs)
    out.print(f"To detect a gap of {effect:g} with {target:.0%} power at the {alpha:g} level:\n")
    out.print(table)
    out.print("\nSamples are for each face and prompt; answers are for one model and condition.")
