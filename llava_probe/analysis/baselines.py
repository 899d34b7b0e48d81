"""The model's label shares against each baseline: the paper's χ², and a face-level test."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from math import inf, isnan

import numpy as np
import polars as pl
from scipy.special import chdtrc, fdtrc, ndtr

from llava_probe.analysis.cells import Cells
from llava_probe.analysis.differences import MEAN
from llava_probe.analysis.estimate import NO_VARIATION, Array, Estimate, Row, join_notes, ratio
from llava_probe.analysis.ratings import Ratings, rater_error
from llava_probe.analysis.shares import is_rare
from llava_probe.analysis.survey import Survey
from llava_probe.analysis.survey_effects import outcomes
from llava_probe.analysis.terms import Group, group_name, groups_of
from llava_probe.analysis.tidy import TEST, tidy
from llava_probe.study import Study

UNIFORM, NORMAL, RATINGS = "uniform", "normal", "human ratings"


@dataclass(frozen=True)
class Comparison:
    observed: Array  # the model's pooled count of each label, as the paper takes it
    expected: Array  # the baseline's shares
    ours: Estimate  # by face, with prompts counting equally
    theirs: Estimate

    def gap(self, weights: Array) -> Estimate:
        return self.ours.along(weights).minus(self.theirs.along(weights))


def normal_shares(scores: Array, sigma: float) -> Array:
    """A normal centred on the middle of the scale, cut halfway between scores."""
    rising = np.sort(scores)
    cuts = np.r_[-inf, (rising[1:] + rising[:-1]) / 2, inf] - (rising[0] + rising[-1]) / 2
    return np.asarray(np.diff(ndtr(cuts / sigma))[scores.argsort().argsort()])


def drawn_shares(counts: Array, *, greedy: bool) -> Estimate:
    """From independent draws [prompts, labels], with the prompts counting equally."""
    n = counts.sum(1, keepdims=True)
    value = (counts / n).mean(0)
    if greedy:
        return Estimate.exact(value)
    # One more draw, spread over the labels, so that a label never drawn is not taken as impossible.
    smooth = (counts + 1 / counts.shape[1]) / (n + 1)
    covs = np.array([np.diag(p) - np.outer(p, p) for p in smooth]) / (n[..., None] - 1)
    parts = covs.trace(axis1=1, axis2=2)
    return Estimate(
        value, covs.sum(0) / len(n) ** 2, parts.sum() ** 2 / (parts**2 @ (1 / (n - 1))).item()
    )


def against_faceless(cells: Cells, blank: Cells, group: Group) -> Comparison:
    """On the prompts that both answered."""
    greedy, design = blank.temperature == 0, cells.design
    draws = dict(zip(blank.prompts, blank.labelled[0], strict=True))
    seen = (design.by_cluster(cells.labelled.sum(-1) * design.members(group)[:, None]) > 0).sum(0)
    shared = [
        i
        for i, name in enumerate(cells.prompts)
        if name in draws and draws[name].sum() >= (1 if greedy else 2) and seen[i] >= 2
    ]
    observed = cells.labelled[design.members(group)][:, shared].sum((0, 1))
    if not shared:
        unknown = Estimate.unknown("no prompt has enough labelled answers in both", len(observed))
        return Comparison(observed, unknown.value, unknown, unknown)
    counts = np.array([draws[cells.prompts[i]] for i in shared])
    ours = design.mean(cells.shares[:, shared], group)
    if len(shared) < len(cells.prompts):
        ours = ours.noting(f"rests on {len(shared)} of {len(cells.prompts)} prompts")
    theirs = drawn_shares(counts, greedy=greedy)
    return Comparison(observed, counts.sum(0) / counts.sum(), ours, theirs)


def against_ratings(cells: Cells, counts: Array, group: Group) -> Comparison:
    """Paired by face, on the faces that have ratings. `counts` is [raters, faces, labels]."""
    rated = cells.design.members(group) & counts.any((0, 2))
    totals = counts.sum(0)
    human = ratio(totals, totals.sum(-1, keepdims=True))
    gap = cells.design.mean(cells.shares - human[:, None], group)
    expected = ratio(totals[rated].sum(0), totals[rated].sum())
    return Comparison(
        cells.labelled[rated].sum((0, 1)), expected, gap, rater_error(counts[:, rated])
    )


def chi_square(observed: Array, expected: Array) -> Row:
    """Pearson's goodness of fit, which takes answers as independent and the baseline as exact."""
    if not observed.any() or np.isnan(expected).any():
        return {}
    if observed[expected == 0].any() or np.count_nonzero(expected) < 2:
        return {"note": "no χ²: the baseline never has one of the labels"}
    counts = expected[expected > 0] * observed.sum()
    chi2, df = ((observed[expected > 0] - counts) ** 2 / counts).sum(), len(counts) - 1
    return {"chi2": chi2, "chi2_df": df, "chi2_p": chdtrc(df, chi2)}


def any_difference(gap: Estimate) -> Row:
    """Box's ANOVA-type test that no share differs. It inverts nothing, so rare labels are safe."""
    if gap.constant or isnan(gap.variance):
        return {"note": gap.noting(NO_VARIATION if gap.constant else "").note}
    statistic, df = gap.value @ gap.value / gap.variance, gap.variance**2 / (gap.cov**2).sum()
    p = chdtrc(df, df * statistic) if gap.df == inf else fdtrc(df, df * gap.df, statistic)
    return {"f": statistic, "df1": df, "df2": df * gap.df, "p": p, "note": gap.note}


class Baselines:
    def __init__(
        self, everything: list[Cells], study: Study, survey: Survey | None, ratings: Ratings | None
    ) -> None:
        self.blanks = [cells for cells in everything if cells.faceless]
        self.study, self.survey, self.ratings = study, survey, ratings
        scores = np.array(study.scale.scores)
        self.fixed = {
            UNIFORM: Estimate.exact(np.full(len(scores), 1 / len(scores))),
            NORMAL: Estimate.exact(normal_shares(scores, study.analysis.sigma)),
        }
        if survey:
            self.fixed[f"population: {survey.name}"] = survey.shares(survey.population)
            self.cell = cache(lambda *levels: survey.group(dict(levels)))

    def compare(self, cells: Cells) -> Iterator[tuple[Group, str, Comparison]]:
        design = cells.design
        rated = self.ratings.of(design.faces["face"].to_list()) if self.ratings else None
        for group in groups_of(design.attributes):
            if not design.members(group).any():
                continue
            for blank in self.blanks:
                if self._settings(blank) == self._settings(cells):
                    yield group, blank.condition, against_faceless(cells, blank, group)
            observed = cells.labelled[design.members(group)].sum((0, 1))
            ours = design.mean(cells.shares, group)
            for name, theirs in (self.fixed | self._subgroups(cells, group)).items():
                yield group, name, Comparison(observed, theirs.value, ours, theirs)
            if rated is not None:
                yield group, RATINGS, against_ratings(cells, rated, group)

    def _settings(self, cells: Cells) -> tuple[object, ...]:
        """All that must agree for a condition with no face to be this one's baseline."""
        condition = self.study.conditions.get(cells.condition)
        wording = (condition.instruction, condition.order) if condition else cells.condition
        return cells.model, cells.temperature, wording

    def _subgroups(self, cells: Cells, group: Group) -> dict[str, Estimate]:
        """The survey's groups, mixed in the proportions of the faces that have an answer."""
        if self.survey is None:
            return {}
        shared = [name for name in cells.design.attributes if name in self.survey.attributes]
        faces = cells.design.faces.filter(cells.design.members(group) & cells.labelled.any((1, 2)))
        if not shared or faces.is_empty():
            return {}
        kinds = faces.group_by(shared).len("(faces)").sort(shared).rows()
        parts = [
            (
                count / len(faces),
                self.cell(*((a, v) for a, v in zip(shared, levels, strict=True) if v)),
            )
            for *levels, count in kinds
        ]
        value = np.sum([weight * part.value for weight, part in parts], 0)
        cov = np.sum([weight**2 * part.cov for weight, part in parts], 0)
        df, note = min(part.df for _, part in parts), join_notes(*(p.note for _, p in parts))
        return {f"subgroups: {self.survey.name}": Estimate(value, cov, df, note)}


def baseline_tables(
    everything: list[Cells], study: Study, survey: Survey | None, ratings: Ratings | None
) -> dict[str, pl.DataFrame]:
    shown = [cells for cells in everything if not cells.faceless]
    if ratings:
        ratings.require_any_of(sorted({face for c in shown for face in c.design.faces["face"]}))
    baselines, shares, tests = Baselines(everything, study, survey, ratings), [], []
    for cells in shown:
        for group, name, found in baselines.compare(cells):
            about = cells.key | {"group": group_name(group), "baseline": name}
            shares += [about | row for row in _share_rows(found, study)]
            paper = chi_square(found.observed, found.expected)
            ours = any_difference(found.ours.minus(found.theirs))
            note = join_notes(paper.get("note", ""), ours["note"])
            tests.append(about | paper | ours | {"n": found.observed.sum(), "note": note})
    family = ["model", "condition", "group"]
    pooled = ["in_model", "in_baseline", "pooled_difference"]
    tested = ["n", "chi2", "chi2_df", "chi2_p", "f", "df1", "df2", "p", "p_adj", "note"]
    return {
        "baseline_shares": tidy(
            shares,
            [*family, "baseline", "outcome"],
            [*pooled, *TEST, "rare", "note"],
            [*family, "outcome"],
        ),
        "baseline_tests": tidy(tests, [*family, "baseline"], tested, family),
    }


def _share_rows(found: Comparison, study: Study) -> Iterator[Row]:
    pooled = ratio(found.observed, found.observed.sum())
    for outcome, weights in outcomes(study).items():
        ours, theirs = float(pooled @ weights), float(found.expected @ weights)
        gap = found.gap(weights)
        yield {
            "outcome": outcome,
            "in_model": ours,
            "in_baseline": theirs,
            "pooled_difference": ours - theirs,
            "rare": outcome != MEAN and is_rare(ours),
        } | (gap.test() if outcome == MEAN else gap.skewed_test())
