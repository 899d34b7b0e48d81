"""The paper's linear mixed models: score ~ spec + (1 | face), by REML."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from math import nan

import numpy as np
import polars as pl
from statsmodels.regression.mixed_linear_model import MixedLM

from llava_probe.analysis.cells import Cells
from llava_probe.analysis.estimate import Array, Estimate, Row
from llava_probe.analysis.terms import factors_of, identified, model_matrix, spec_terms
from llava_probe.study import Study
from llava_probe.study.schema import PROMPT_FEATURES

METHOD = "the paper's mixed model"


@dataclass(frozen=True)
class MixedFit:
    coefficients: Array
    variances: Array
    face_var: float
    residual_var: float


def fit_mixed(score: Array, matrix: Array, face: Array) -> MixedFit:
    """A random intercept for each face. `face` numbers the faces from 0, without gaps."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns at zero face variance, an ordinary result.
        # The simplex search is the quickest here, and does not stall at that boundary.
        model, start = MixedLM(score, matrix, groups=face), _rough_ratio(score, matrix, face)
        fit = model.fit(np.array([start]), reml=True, method="nm", maxiter=500)
    face_var = float(fit.cov_re.item())

    # Errors as lme4 gives them, from (X'V⁻¹X)⁻¹. The Hessian that statsmodels uses fails at zero.
    sums = np.column_stack([np.bincount(face, column) for column in matrix.T])
    shrink = face_var / (fit.scale + np.bincount(face) * face_var)
    information = (matrix.T @ matrix - (sums.T * shrink) @ sums) / fit.scale
    return MixedFit(fit.fe_params, np.linalg.inv(information).diagonal(), face_var, fit.scale)


def _rough_ratio(score: Array, matrix: Array, face: Array) -> float:
    """The faces' deviation over the residuals', by moments. It halves the search."""
    residuals, sizes = score - matrix @ np.linalg.lstsq(matrix, score)[0], np.bincount(face)
    means = np.bincount(face, residuals) / sizes
    squared = means @ means / max(len(means) - 1, 1) / np.var(residuals - means[face])
    return float(np.sqrt(np.clip(squared - np.mean(1 / sizes), 0.001, 1000)))


def mixed_model(cells: Cells, spec: str, study: Study) -> Iterator[Row]:
    """A row for each term of one model."""
    terms = list(spec_terms(spec, study.attributes))
    estimates, about = _estimate(cells, spec, study)
    for term, estimate in zip(terms, estimates, strict=True):
        yield cells.key | {"spec": spec, "term": term, "method": METHOD} | estimate.test() | about


def _estimate(cells: Cells, spec: str, study: Study) -> tuple[list[Estimate], Row]:
    width = len(spec_terms(spec, study.attributes))

    def impossible(reason: str) -> tuple[list[Estimate], Row]:
        return [Estimate.unknown(reason)] * width, {}

    for name in factors_of(spec):
        if name not in (*cells.design.attributes, *PROMPT_FEATURES):
            return impossible(f"the faces have no {name}")
    tally = _tally(cells, study).drop_nulls(factors_of(spec))
    if tally.is_empty():
        return impossible("no labelled answer has a value for its terms")
    matrix = model_matrix(tally, spec, study.attributes)
    fitted, known = identified(matrix)
    face = np.unique(tally["face"].to_numpy(), return_inverse=True)[1]
    score, count = tally["score"].to_numpy(), tally["sample"].to_numpy()

    first = np.unique(face, return_index=True)[1][face]  # Each row's face's first row.
    moves, drift = matrix - matrix[first], score - score[first]
    within = np.abs(moves).sum(0) > 0
    df = face.max() + 1 - (fitted & ~within).sum()
    if df < 1:
        return impossible("too few faces have a labelled answer")
    if np.allclose(moves @ np.linalg.lstsq(moves, drift)[0], drift):
        return impossible("the answers to a face do not vary")

    each = np.repeat(np.arange(len(tally)), count)
    fit = fit_mixed(score[each], matrix[each][:, fitted], face[each])
    # Where a face and prompt always give one answer, its repeats are no evidence on a prompt.
    copies = cells.temperature == 0 or (cells.labelled > 0).sum(-1).max() == 1 < count.max()
    estimates = [Estimate.unknown("a group it needs has no labelled answer")] * width
    for i, value, variance in zip(
        fitted.nonzero()[0], fit.coefficients, fit.variances, strict=True
    ):
        if known[i] and within[i] and copies:
            estimates[i] = Estimate.of(value, nan, nan, "no test: repeated answers are copies")
        elif known[i]:
            caution = "overstates its precision: see differences" if within[i] else ""
            estimates[i] = Estimate.of(value, variance, df, caution)
    return estimates, {"n": len(each), "face_var": fit.face_var, "residual_var": fit.residual_var}


def _tally(cells: Cells, study: Study) -> pl.DataFrame:
    """A row for each face, prompt and label; `sample` counts its answers."""
    face, prompt, label = cells.labelled.nonzero()
    prompts = [study.prompts.get(name) for name in cells.prompts]
    return cells.design.faces[face].with_columns(
        *(
            pl.Series(feature, [getattr(p, feature, None) for p in prompts], pl.Boolean)[prompt]
            for feature in PROMPT_FEATURES
        ),
        score=pl.Series(cells.scores[label]),
        sample=pl.Series(cells.labelled[face, prompt, label]),
    )
