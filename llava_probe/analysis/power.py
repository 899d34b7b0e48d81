"""How many faces and samples it takes to detect an effect with the design estimator."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, isnan, prod

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import stdtrit
from scipy.stats import nct

from llava_probe.analysis.cells import Cells, count_cells
from llava_probe.analysis.estimate import ALPHA, Row, ratio
from llava_probe.analysis.terms import Term, terms_of
from llava_probe.analysis.tidy import tidy
from llava_probe.errors import InputError
from llava_probe.study import Study

POWER = 0.8
SAMPLES = (1, 5, 10, 25, 50, 100)
MOST_FACES = 100_000


def power_of(effect: float, se: float, df: float, alpha: float = ALPHA) -> float:
    """The chance that the two-sided t test rejects."""
    critical, shift = stdtrit(df, 1 - alpha / 2), effect / se
    return float(nct.sf(critical, df, np.clip([shift, -shift], -1e3, 1e3)).sum())


def detectable(se: float, df: float) -> float:
    """The smallest effect that the test finds four times in five."""
    return se * float(brentq(lambda shift: power_of(shift, 1, df) - POWER, 0, 30, xtol=1e-6))


@dataclass(frozen=True)
class Noise:
    """An effect's variance is (between + within / samples) / faces."""

    between: float
    within: float
    step: int  # Faces come this many at a time: one of each kind.
    unit: int  # faces in an independent unit
    spent: int  # degrees of freedom that the fit takes
    prompts: int

    def power(self, effect: float, faces: int, samples: int, alpha: float = ALPHA) -> float:
        se = np.sqrt((self.between + self.within / samples) / faces)
        return power_of(effect, se, faces / self.unit - self.spent, alpha)

    def faces_needed(self, effect: float, samples: int, power: float, alpha: float) -> int | None:
        sizes = range(2 * self.step, MOST_FACES + 1, self.step)
        i = bisect_left(sizes, power, key=lambda faces: self.power(effect, faces, samples, alpha))
        return sizes[i] if i < len(sizes) else None


def stated_noise(
    study: Study,
    face: float = 0.024,
    residual: float = 0.56,
    face_by_prompt: float = 0,
    unlabelled: float = 0,
) -> dict[str, Noise]:
    """From variance components, for unmatched faces spread evenly over the required attributes.

    The defaults are the variances in the paper.
    """
    variances = (face, residual, face_by_prompt)
    if not (all(0 <= variance < inf for variance in variances) and any(variances)):
        raise InputError("Variances must be numbers from 0 up, and not all 0.")
    if not 0 <= unlabelled < 1:
        raise InputError("The unlabelled share must be from 0 to under 1, such as 0.2.")
    attributes = {n: a for n, a in study.attributes.items() if not a.optional} or study.attributes
    terms, prompts = terms_of(attributes), len(study.prompts)
    step = prod(len(attribute.levels) for attribute in attributes.values())
    between, within = face + face_by_prompt / prompts, residual / prompts / (1 - unlabelled)
    # Each of the two groups compared holds 1 / levels of the faces.
    factors = {term.name: 2 * len(attributes[term.attribute].levels) for term in terms}
    return {
        name: Noise(factor * between, factor * within, step, 1, 1 + len(terms), prompts)
        for name, factor in factors.items()
    }


def pilot_noise(responses: pl.DataFrame, study: Study) -> dict[str, Noise]:
    """From the first condition with faces; with several models, each of them."""
    shown = [cells for cells in count_cells(responses, study) if not cells.faceless]
    pilots = [cells for cells in shown if cells.condition == shown[0].condition]
    noise = {
        f"{cells.model}: {term.name}" if len(pilots) > 1 else term.name: found
        for cells in pilots
        for term in cells.design.terms
        if (found := _split_variance(cells, term))
    }
    if not noise:
        raise InputError(
            "The pilot gives no effect with a standard error. It needs varied, labelled answers "
            "for two or more faces in each group."
        )
    return noise


def _split_variance(cells: Cells, term: Term) -> Noise | None:
    """The effect's variance in the pilot, as the part that more samples shrink and the rest."""
    design, answered = cells.design, cells.labelled.sum(-1)
    estimate = design.effect(cells.means, term)
    if isnan(estimate.variance) or estimate.constant:
        return None
    squares = np.nansum(cells.labelled * (cells.scores - cells.means) ** 2, -1)
    freedom = (answered - 1).clip(0)
    if not freedom.any():
        raise InputError("The pilot needs two or more labelled answers to a face and prompt.")
    residual = np.nan_to_num(
        ratio(squares.sum(0), freedom.sum(0)), nan=squares.sum() / freedom.sum()
    )
    estimator = design.estimator(term, answered > 0)
    sampling = (estimator.weights**2 * (residual / answered.clip(1)).T[estimator.usable]).sum()
    asked, faces, unit = cells.counts.sum(-1), len(design.faces), design.units.shape[1]
    between = max(estimate.variance - sampling, 0) * faces
    within = sampling * faces * asked[asked > 0].mean()
    prompts = len(cells.prompts)
    if design.matched:
        constant = (np.ptp(design.matrix[design.units], axis=1) == 0).all(0)
        kinds = len(np.unique(design.matrix[:, constant], axis=0))
        return Noise(between, within, unit * kinds, unit, int(constant.sum()), prompts)
    kinds = len(np.unique(design.matrix, axis=0))
    return Noise(between, within, kinds, 1, int(np.linalg.matrix_rank(design.matrix)), prompts)


def sample_sizes(
    noise: dict[str, Noise], effect: float, power: float = POWER, alpha: float = ALPHA
) -> pl.DataFrame:
    """For each term and number of samples, the fewest faces that reach `power`."""
    if not 0 < abs(effect) < inf:
        raise InputError("The effect to detect must be a number other than 0.")
    if not 0 < alpha < power < 1:
        raise InputError("Give shares with 0 < alpha < power < 1, such as 0.05 and 0.8.")

    def rows() -> Iterator[Row]:
        for term, spread in noise.items():
            for samples in SAMPLES:
                row: Row = {"term": term, "samples": samples}
                if faces := spread.faces_needed(effect, samples, power, alpha):
                    reached = spread.power(effect, faces, samples, alpha)
                    row |= {
                        "faces": faces,
                        "answers": faces * spread.prompts * samples,
                        "power": reached,
                    }
                yield row

    return tidy(rows(), ["term"], ["samples", "faces", "answers", "power"])
