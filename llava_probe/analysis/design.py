"""The design estimator: the face, or its matched set, is the unit.

Within each prompt, the faces' means are regressed on all attributes; the prompts then count
equally. Errors are CR2, clustered by unit, with Bell and McCaffrey's degrees of freedom. With no
empty cell this is exactly HC2 on the face means or, for matched sets, the t test on the sets'
contrasts. With empty cells it still compares faces only on the same prompt.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

import numpy as np
import polars as pl

from llava_probe.analysis.estimate import ROUNDING, Array, Estimate
from llava_probe.analysis.terms import Attributes, Group, Term, members, present, terms_of

_ROW = "(row)"


@dataclass(frozen=True)
class Estimator:
    """A weighted sum of face × prompt cells, for the prompts that can supply it."""

    usable: Array  # [prompts]
    weights: Array  # [usable prompts, faces]
    corrected: Array  # the weights after CR2's small-sample correction
    basis: Array  # [usable prompts, faces, rank]: orthonormal, of the regressors
    units: Array  # [units, faces in a unit]

    def __call__(self, values: Array) -> Estimate:
        """`values` is [faces, prompts, outcomes]."""
        cells = np.nan_to_num(values[:, self.usable]).swapaxes(0, 1)
        residuals = cells - self.basis @ (self.basis.mT @ cells)
        influence = (self.corrected[..., None] * residuals).sum(0)[self.units].sum(1)
        value = np.einsum("pf,pfo->o", self.weights, cells)
        used, prompts = self.usable.sum(), len(self.usable)
        note = f"rests on {used} of {prompts} prompts" if used < prompts else ""
        return Estimate(value, influence.T @ influence, self.df, note, influence)

    @cached_property
    def df(self) -> float:
        """Satterthwaite's tr(Ω)² / tr(Ω²) for Ω = diag(own) − shared·sharedᵀ, never formed."""
        own = (self.corrected**2).sum(0)[self.units].sum(1)
        shared = np.hstack(list((self.corrected[..., None] * self.basis)[:, self.units].sum(2)))
        norms = (shared**2).sum(1)
        square = own @ own - 2 * own @ norms + ((shared.T @ shared) ** 2).sum()
        return float((own.sum() - norms.sum()) ** 2 / square)


def estimator(matrix: Array, contrast: Array, seen: Array, units: Array) -> Estimator:
    """The estimator of `contrast` of the coefficients, given the cells `seen` [faces, prompts]."""
    left, scale, right = np.linalg.svd(matrix * seen.T[..., None], full_matrices=False)
    kept = scale > ROUNDING
    basis, reach = left * kept[:, None], (right @ contrast) * kept
    estimable = np.isclose((reach**2).sum(1), contrast @ contrast)
    weights = np.einsum("pfr,pr->pf", basis, reach / np.where(kept, scale, 1))

    blocks = basis[:, units]  # [prompts, units, faces in a unit, rank]
    room, axes = np.linalg.eigh(np.eye(units.shape[1]) - blocks @ blocks.mT)
    pull = np.einsum("pumk,pum->puk", axes, weights[:, units])
    # A unit that the fit reproduces exactly leaves no residual to tell its error by.
    alone = ((room < ROUNDING) & (abs(pull) > ROUNDING)).any((1, 2))
    corrected = np.zeros_like(weights)
    stretched = np.where(room < ROUNDING, 0, pull / np.sqrt(room.clip(ROUNDING)))
    corrected[:, units] = np.einsum("pumk,puk->pum", axes, stretched)

    usable = estimable & ~alone
    share = 1 / max(usable.sum(), 1)
    return Estimator(
        usable, weights[usable] * share, corrected[usable] * share, basis[usable], units
    )


class Design:
    """A list of faces: their attributes, and which of them form one independent unit."""

    def __init__(self, faces: pl.DataFrame, attributes: Attributes, matched_by: str | None) -> None:
        self.faces = faces
        self.attributes = present(attributes, faces)
        self.terms = terms_of(self.attributes)
        self._members: dict[tuple[tuple[str, str], ...], Array] = {}
        self._estimators: dict[tuple[Term | None, bytes], Estimator] = {}
        dummies = [self.members({term.attribute: term.level}) for term in self.terms]
        unstated = [faces[name].is_null().to_numpy() for name in self.attributes]
        self.matrix = np.column_stack([np.ones(len(faces)), *dummies, *filter(np.any, unstated)])
        sets = _sets(faces, matched_by)
        self.matched = self._complete(sets)
        self.method = "t on matched sets" if self.matched else "HC2 on face means"
        self.note = "the matched sets are incomplete" if sets and not self.matched else ""
        # Incomplete sets give no contrasts, but their faces are still alike: a mean clusters on
        # them. Short sets are filled with the number of a face past the last.
        rows = [s[_ROW].to_list() for s in sets] or [[i] for i in range(len(faces))]
        self.clusters = np.array(list(zip_longest(*rows, fillvalue=len(faces)))).T
        self.units = self.clusters if self.matched else np.arange(len(faces))[:, None]

    def _complete(self, sets: list[pl.DataFrame]) -> bool:
        """Whether every set holds the same kinds of face."""
        varying = [name for name in self.attributes if any(s[name].n_unique() > 1 for s in sets)]
        return (
            bool(varying)
            and len({tuple(s.select(varying).sort(varying).rows()) for s in sets}) == 1
        )

    def by_cluster(self, values: Array) -> Array:
        """Sums of `values` [faces, ...] over each set, or face if there are no sets."""
        return np.asarray(_with_filler(values)[self.clusters].sum(1))

    def members(self, group: Group) -> Array:
        key = tuple(group.items())
        if key not in self._members:
            self._members[key] = members(self.faces, group)
        return self._members[key]

    def estimator(self, term: Term | None, seen: Array) -> Estimator:
        """Of the term's effect or, with no term, of the mean. Most tables share a few."""
        key = term, seen.tobytes()
        if key in self._estimators:
            return self._estimators[key]
        if term:
            contrast = np.eye(self.matrix.shape[1])[1 + self.terms.index(term)]
            found = estimator(self.matrix, contrast, seen, self.units)
        else:
            ones = np.ones((len(seen) + 1, 1))
            found = estimator(ones, ones[0], _with_filler(seen), self.clusters)
        return self._estimators.setdefault(key, found)

    def effect(self, values: Array, term: Term) -> Estimate:
        """The term's effect on `values` [faces, prompts, outcomes], which is NaN where empty."""
        seen = ~np.isnan(values[..., 0])
        estimate = self.estimator(term, seen)
        if estimate.usable.any():
            return estimate(values)
        return Estimate.unknown(self.obstacle(term, seen), values.shape[-1])

    def mean(self, values: Array, group: Group) -> Estimate:
        """The mean of `values` over the group's faces."""
        seen = ~np.isnan(values[..., 0]) & self.members(group)[:, None]
        estimate = self.estimator(None, seen)
        if estimate.usable.any():
            return estimate(_with_filler(values))
        unit = "sets" if self.clusters.shape[1] > 1 else "faces"
        return Estimate.unknown(f"under two {unit} have a labelled answer", values.shape[-1])

    def obstacle(self, term: Term, seen: Array) -> str:
        """Why no prompt gives the term's effect."""
        for level in (term.level, term.reference):
            inside = self.members({term.attribute: level})
            if not inside.any():
                return f'no face is "{level}"'
            if (answered := seen[inside].any(1).sum()) < 2:
                return f'{"only one" if answered else "no"} "{level}" face has a labelled answer'
        return f"too few faces answered the same prompt to tell {term.attribute} from the rest"


def _sets(faces: pl.DataFrame, column: str | None) -> list[pl.DataFrame]:
    """The declared sets, if there are several. A face with no set is one by itself."""
    if column is None or column not in faces or faces[column].drop_nulls().n_unique() < 2:
        return []
    alone = pl.when(pl.col(column).is_null()).then(_ROW)
    return [
        rows
        for _, rows in faces.with_row_index(_ROW).group_by(
            column, alone.alias("(alone)"), maintain_order=True
        )
    ]


def _with_filler(values: Array) -> Array:
    return np.concatenate([values, np.zeros_like(values[:1])])
