"""Planning a study's size, from a pilot or from stated variances."""

import polars as pl

from llava_probe.errors import InputError
from llava_probe.runs.sources import Answers, read_sources
from llava_probe.study import PAPER, Source, as_study


def power(
    pilot: Answers | None = None,
    *,
    effect: float | None = None,
    target: float = 0.8,
    alpha: float = 0.05,
    face_variance: float | None = None,
    residual_variance: float | None = None,
    face_by_prompt_variance: float | None = None,
    unlabelled: float | None = None,
    study: Source | None = None,
) -> pl.DataFrame:
    """For each term and number of samples, the fewest faces that detect `effect`.

    The effect is by default the study's margin, and the variances the paper's. `faces` is null
    where over 100,000 would be needed.
    """
    from llava_probe.analysis.power import pilot_noise, sample_sizes, stated_noise

    given = {
        "face": face_variance,
        "residual": residual_variance,
        "face_by_prompt": face_by_prompt_variance,
        "unlabelled": unlabelled,
    }
    stated = {name: value for name, value in given.items() if value is not None}
    if pilot is None:
        plan = as_study(study or PAPER)
        noise = stated_noise(plan, **stated)
    elif stated:
        raise InputError("Give a pilot or variances, not both: a pilot brings its own.")
    else:
        plan, [part] = read_sources([pilot], study)
        noise = pilot_noise(part.responses, plan)
    effect = plan.analysis.margin if effect is None else effect
    return sample_sizes(noise, effect, target, alpha).with_columns(effect=pl.lit(float(effect)))
