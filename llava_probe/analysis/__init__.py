"""From coded answers to tidy tables of results. docs/statistics.md explains each table."""

from collections.abc import Sequence

import polars as pl

from llava_probe.analysis.baselines import baseline_tables
from llava_probe.analysis.bounds import bounds_table
from llava_probe.analysis.cells import count_cells
from llava_probe.analysis.differences import difference_tables
from llava_probe.analysis.effects import effect_tables, forced_choice
from llava_probe.analysis.ratings import load_ratings
from llava_probe.analysis.responses import check_responses, read_responses
from llava_probe.analysis.shares import share_tables
from llava_probe.analysis.survey import load_survey
from llava_probe.analysis.survey_effects import published_effects, survey_tables
from llava_probe.study import Study

__all__ = ["analyze", "check_inputs", "check_responses", "read_responses"]


def analyze(
    responses: pl.DataFrame,
    study: Study,
    forced: pl.DataFrame | None = None,
    models: Sequence[str] = (),
) -> dict[str, pl.DataFrame]:
    """Every table, by name. A table that does not apply has its columns and no rows.

    `models` gives their order, which is otherwise the study's.
    """
    survey, ratings = load_survey(study), load_ratings(study)
    everything = count_cells(responses, study, models)
    shown = [cells for cells in everything if not cells.faceless]
    tables = effect_tables(shown, study) | share_tables(everything, study)
    tables["bounds"] = bounds_table(shown)
    tables |= difference_tables(shown, study)
    tables |= baseline_tables(everything, study, survey, ratings)
    tables |= survey_tables(shown, study, survey)
    tables["published"] = published_effects(study)
    tables["forced_choice"] = forced_choice(shown, forced, study)
    return tables


def check_inputs(study: Study, faces: Sequence[str] = ()) -> None:
    """Refuse a faulty survey or ratings file, for callers with slow work to do first."""
    load_survey(study)
    if ratings := load_ratings(study):
        ratings.require_any_of(list(faces))
