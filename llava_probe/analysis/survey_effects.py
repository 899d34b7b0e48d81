"""The survey's own effects, the model's beside them, and those in the literature."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from llava_probe.analysis.cells import Cells
from llava_probe.analysis.differences import MEAN
from llava_probe.analysis.estimate import Array, Row
from llava_probe.analysis.survey import COUNT, Survey
from llava_probe.analysis.terms import INTERCEPT, terms_of
from llava_probe.analysis.tidy import TEST, holm, tidy
from llava_probe.study import Study


def outcomes(study: Study) -> dict[str, Array]:
    """The mean score and each label's share, as weights on the labels."""
    each = zip(study.scale.labels, np.eye(len(study.scale.labels)), strict=True)
    return {MEAN: np.array(study.scale.scores), **dict(each)}


def survey_tables(
    shown: list[Cells], study: Study, survey: Survey | None
) -> dict[str, pl.DataFrame]:
    models = tidy(
        _models(study, survey) if survey else [], ["survey", "spec", "term"], [*TEST, "n", "note"]
    )
    tested = pl.when(pl.col("term") != INTERCEPT).then("p")
    return {
        "survey_models": models.with_columns(p_adj=holm(tested, ["spec"])),
        "survey_differences": tidy(
            _differences(shown, study, survey) if survey else [],
            ["model", "condition", "survey", "term", "outcome"],
            ["in_model", "in_survey", *TEST, "note"],
            family=["model", "condition", "outcome"],
        ),
    }


def _models(study: Study, survey: Survey) -> Iterator[Row]:
    about = {"survey": survey.name, "n": int(survey.respondents[COUNT].sum())}
    for spec in filter(survey.covers, study.mixed_models):
        for term, fit in survey.regress(spec).items():
            yield about | {"spec": spec, "term": term} | fit.along(outcomes(study)[MEAN]).test()


def _differences(shown: list[Cells], study: Study, survey: Survey) -> Iterator[Row]:
    """The difference in differences: a gap between groups in the model, less that in the survey."""
    gaps = {term: fit for name in survey.attributes for term, fit in survey.regress(name).items()}
    for cells in shown:
        for term in (term for term in cells.design.terms if term.name in gaps):
            gap = cells.design.effect(cells.shares, term)
            for outcome, weights in outcomes(study).items():
                ours, theirs = gap.along(weights), gaps[term.name].along(weights)
                about = {"survey": survey.name, "term": term.name, "outcome": outcome}
                sides = {"in_model": ours.point, "in_survey": theirs.point}
                yield cells.key | about | sides | ours.minus(theirs).test()


def published_effects(study: Study) -> pl.DataFrame:
    """Those that share the study's scale and one of its terms."""
    published, terms = study.analysis.published, [t.name for t in terms_of(study.attributes)]
    effects = published.effects if published and published.scale == study.scale.score_of else []
    rows = (effect.model_dump() for effect in effects if effect.term in terms)
    return tidy(rows, ["source", "term"], ["estimate", "se", "note"])
