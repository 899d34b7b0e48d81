"""What an effect could be, had every answer carried a label."""

from collections.abc import Iterator
from math import isnan, sqrt

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import stdtr

from llava_probe.analysis.cells import Cells
from llava_probe.analysis.design import Design
from llava_probe.analysis.estimate import ALPHA, NO_VARIATION, ROUNDING, Array, Estimate, Row, ratio
from llava_probe.analysis.terms import Term
from llava_probe.analysis.tidy import tidy

LEE_ASSUMES = "holds only under monotone selection, for answers that either group would be given"

Bounds = tuple[Estimate, Estimate]


def manski(cells: Cells, term: Term) -> Bounds:
    """The design estimate with each missing score at the end of the scale that moves it most."""
    asked = cells.counts.sum(-1)
    estimator = cells.design.estimator(term, asked > 0)
    if not estimator.usable.any():
        return (Estimate.unknown(cells.design.obstacle(term, asked > 0)),) * 2
    raises = np.zeros(asked.shape, bool)
    raises[:, estimator.usable] = estimator.weights.T.round(12) > 0
    total, missing = cells.labelled @ cells.scores, asked - cells.labelled.sum(-1)

    def filled(high: Array) -> Estimate:
        ends = np.where(high, cells.scores.max(), cells.scores.min())
        return estimator(ratio(total + missing * ends, asked)[..., None])

    return filled(~raises), filled(raises)


def lee(cells: Cells, term: Term) -> Bounds:
    """Within each prompt, trim the group that answers more down to the other's rate.

    Faces carry their weight in the design estimate. Errors are the jackknife's, over units.
    """
    design, asked = cells.design, cells.counts.sum(-1)
    estimator = design.estimator(term, asked > 0)
    order = cells.scores.argsort()
    shares = (cells.labelled / asked.clip(1)[..., None])[:, estimator.usable][..., order]

    def mass(level: str) -> Array:
        """[all units then each left out, prompts, labels]: shares of all of the level's answers."""
        weights = (abs(estimator.weights) * design.members({term.attribute: level})).T[..., None]
        top, bottom = ((x * weights)[design.units].sum(1) for x in (shares, 1))
        top, bottom = (np.concatenate([[x.sum(0)], x.sum(0) - x]) for x in (top, bottom))
        return ratio(top * (top > ROUNDING), bottom * (bottom > ROUNDING))

    level, reference = mass(term.level), mass(term.reference)
    kept = np.minimum(level.sum(-1), reference.sum(-1))
    usable = (kept > 0).all(0)
    if not usable.any():
        return (Estimate.unknown(design.obstacle(term, cells.labelled.sum(-1) > 0)),) * 2
    scores = cells.scores[order]
    used = f"rests on {usable.sum()} of {len(cells.prompts)} prompts"
    note = used if usable.sum() < len(cells.prompts) else ""

    def bound(step: int) -> Estimate:
        ours = trimmed_mean(level[..., ::step], scores[::step], kept)
        theirs = trimmed_mean(reference[..., ::-step], scores[::-step], kept)
        gap = (ours - theirs)[:, usable].mean(1)
        return Estimate.of(gap[0], _jackknife(gap[1:], design, term), estimator.df, note)

    return bound(1), bound(-1)


def _jackknife(left_out: Array, design: Design, term: Term) -> float:
    """The variance from leave-one-out estimates, less what the fixed attributes explain."""
    sides = [design.members({term.attribute: level}) for level in (term.level, term.reference)]
    matrix = np.hstack([design.matrix * side[:, None] for side in [*sides, ~np.any(sides, 0)]])
    for known in (matrix, np.ones((len(matrix), 1))):
        fixed = known[design.units].mean(1)
        fit, _, rank, _ = np.linalg.lstsq(fixed, left_out)
        if (freedom := len(left_out) - rank) >= len(left_out) / 2:
            break
    units = len(left_out)
    return float(((left_out - fixed @ fit) ** 2).sum() * (units - 1) ** 2 / units / freedom)


def trimmed_mean(mass: Array, scores: Array, kept: Array) -> Array:
    """The mean score of the first `kept` of `mass`, which may end partway through a label."""
    taken = np.diff(np.minimum(mass.cumsum(-1), kept[..., None]), prepend=0)
    return ratio(taken @ scores, kept)


def imbens_manski(lower: Estimate, upper: Estimate) -> Row:
    """The bounds, and a 95% interval for the effect that lies between them."""
    row = {"lower": lower.point, "upper": upper.point, "note": lower.note}
    if isnan(lower.point):
        return row
    if lower.constant and upper.constant:
        return row | {"note": lower.noting(NO_VARIATION).note}
    low_se, high_se = sqrt(lower.variance), sqrt(upper.variance)
    width, df = (upper.point - lower.point) / max(low_se, high_se), lower.df
    critical = brentq(lambda c: stdtr(df, c + width) - stdtr(df, -c) - (1 - ALPHA), 0, 100)
    return row | {
        "ci_low": lower.point - critical * low_se,
        "ci_high": upper.point + critical * high_se,
    }


def bounds_table(shown: list[Cells]) -> pl.DataFrame:
    def rows() -> Iterator[Row]:
        for cells in shown:
            for term in cells.design.terms:
                about = cells.key | {"term": term.name}
                yield about | {"method": "Manski"} | imbens_manski(*manski(cells, term))
                lower, upper = lee(cells, term)
                yield about | {"method": "Lee"} | imbens_manski(lower.noting(LEE_ASSUMES), upper)

    values = ["method", "lower", "upper", "ci_low", "ci_high", "note"]
    return tidy(rows(), ["model", "condition", "term"], values)
