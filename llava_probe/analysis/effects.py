"""The effect of each attribute on the score, and what qualifies it."""

from collections.abc import Iterator
from math import isnan

import numpy as np
import polars as pl
from scipy.special import stdtr, stdtrit

from llava_probe.analysis.cells import Cells, positions
from llava_probe.analysis.estimate import ALPHA, Row, join_notes, ratio
from llava_probe.analysis.mixed import mixed_model
from llava_probe.analysis.power import detectable
from llava_probe.analysis.terms import INTERCEPT
from llava_probe.analysis.tidy import TEST, holm, tidy
from llava_probe.study import Study

DESIGN = "design"
KEY = ["model", "condition"]
LEAST_MASS = 0.5


def effect_tables(shown: list[Cells], study: Study) -> dict[str, pl.DataFrame]:
    design = [row for cells in shown for row in design_effects(cells)]
    mixed = [
        row for c in shown for spec in study.mixed_models for row in mixed_model(c, spec, study)
    ]
    tested = pl.when(pl.col("term") != INTERCEPT).then("p")
    effects = tidy([*design, *mixed], [*KEY, "spec", "term"], [*TEST, "n", "method", "note"])
    fits = (row for row in mixed if row["term"] == INTERCEPT)
    margin = study.analysis.margin
    return {
        "effects": effects.with_columns(p_adj=holm(tested, [*KEY, "spec"])),
        "variances": tidy(fits, [*KEY, "spec"], ["face_var", "residual_var", "n", "note"]),
        "equivalence": tidy(
            (row | equivalence(row, margin) for row in design),
            [*KEY, "term"],
            [
                "estimate",
                "ci90_low",
                "ci90_high",
                "margin",
                "p",
                "equivalent",
                "detectable",
                "note",
            ],
        ),
        "prompt_effects": tidy(
            (row for cells in shown for row in _by_prompt(cells)),
            [*KEY, "prompt", "term"],
            [*TEST, "n", "note"],
            family=KEY,
        ),
        "empty_cells": tidy(
            (row for cells in shown for row in _empty(cells)), [*KEY, "face", "prompt"], ["answers"]
        ),
    }


def design_effects(cells: Cells) -> Iterator[Row]:
    design, empty = cells.design, int(np.isnan(cells.means).sum())
    gaps = f"{empty} of {cells.means.size} face × prompt cells are empty" if empty else ""
    for term in design.terms:
        estimate = design.effect(cells.means, term).noting(join_notes(gaps, design.note))
        about = {"spec": DESIGN, "term": term.name, "n": cells.n, "method": design.method}
        yield cells.key | about | estimate.test()


def equivalence(test: Row, margin: float) -> Row:
    """Two one-sided tests that the effect lies within ±margin."""
    estimate, se, df = test["estimate"], test["se"], test["df"]
    if isnan(se):
        return {"margin": margin}
    reach, p = stdtrit(df, 1 - ALPHA) * se, stdtr(df, (abs(estimate) - margin) / se)
    return {
        "ci90_low": estimate - reach,
        "ci90_high": estimate + reach,
        "margin": margin,
        "p": p,
        "equivalent": bool(p < ALPHA),
        "detectable": detectable(se, df),
    }


def _by_prompt(cells: Cells) -> Iterator[Row]:
    for i, prompt in enumerate(cells.prompts):
        for term in cells.design.terms:
            about = {"prompt": prompt, "term": term.name, "n": cells.labelled[:, i].sum()}
            yield cells.key | about | cells.design.effect(cells.means[:, [i]], term).test()


def _empty(cells: Cells) -> Iterator[Row]:
    faces = cells.design.faces["face"].to_list()
    for face, prompt in np.argwhere(np.isnan(cells.means[..., 0])):
        about = {"face": faces[face], "prompt": cells.prompts[prompt]}
        yield cells.key | about | {"answers": cells.counts[face, prompt].sum()}


def forced_choice(shown: list[Cells], forced: pl.DataFrame | None, study: Study) -> pl.DataFrame:
    """Effects on the exact label probabilities, beside those sampled from the same prompts."""
    labels = study.scale.labels
    rows = [] if forced is None else [r for c in shown for r in _forced(c, forced, labels)]
    values = [*TEST, "sampled", "sampled_low", "sampled_high", "mass", "low_mass", "note"]
    return tidy(rows, [*KEY, "term"], values, family=KEY)


def _forced(cells: Cells, forced: pl.DataFrame, labels: list[str]) -> Iterator[Row]:
    faces = cells.design.faces["face"].to_list()
    axes = {"face": faces, "prompt": cells.prompts, "label": labels}
    rows = forced.filter(
        *(pl.col(name).is_in(values) for name, values in axes.items()), **cells.key
    )
    if rows.is_empty():
        return
    probability = np.full(cells.labelled.shape, np.nan)
    probability[positions(rows, axes)] = rows["probability"].to_numpy()
    asked = np.isin(cells.prompts, rows["prompt"].unique().to_list())
    mass = probability[:, asked].sum(-1, keepdims=True)
    means = ratio(probability[:, asked] @ cells.scores[:, None], mass)
    low, lacking = mass < LEAST_MASS, np.isnan(mass)
    flags = {"the labels hold under half the mass": low, "the probabilities are lacking": lacking}
    note = join_notes(
        *(f"{x} in {at.sum()} of {at.size} cells" for x, at in flags.items() if at.any())
    )
    for term in cells.design.terms:
        exact = cells.design.effect(means, term).noting(note)
        sampled = cells.design.effect(cells.means[:, asked], term).test()
        beside = {
            "sampled": sampled["estimate"],
            "sampled_low": sampled["ci_low"],
            "sampled_high": sampled["ci_high"],
        }
        held = {"mass": np.nanmean(mass), "low_mass": bool(low.any())}
        yield cells.key | {"term": term.name} | exact.test() | beside | held
