"""Whether prompts, conditions or models differ, by contrasts paired within each face."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import polars as pl

from llava_probe.analysis.cells import Cells
from llava_probe.analysis.design import Design
from llava_probe.analysis.estimate import Array, Estimate, Row
from llava_probe.analysis.shares import MISSING_CODES, is_rare
from llava_probe.analysis.tidy import TEST, tidy
from llava_probe.study import Study
from llava_probe.study.schema import PROMPT_FEATURES

MEAN = "mean score"

Summarize = Callable[[Design, Array], dict[str, Estimate]]
Compared = dict[str, tuple[Estimate, ...]]  # in the first, in the second, and the difference


def difference_tables(shown: list[Cells], study: Study) -> dict[str, pl.DataFrame]:
    """Each row is `first` minus `second`: in the mean score, a term's effect, or a code's share."""
    scores = [row for cells in shown for row in between_prompts(cells, study)]
    shares: list[Row] = []
    for about, pair in _pairs(shown, study):
        scores += [about | row for row in pair.scores()]
        shares += [about | row for row in pair.shares(study.scale.labels)]
    family = ["between", "model", "condition"]
    keys, sides = [*family, "first", "second"], ["in_first", "in_second"]
    return {
        "differences": tidy(scores, [*keys, "term"], [*sides, *TEST, "note"], family),
        "share_differences": tidy(shares, [*keys, "code"], [*sides, *TEST, "rare", "note"], family),
    }


def between_prompts(cells: Cells, study: Study) -> Iterator[Row]:
    pairs = combinations(enumerate(cells.prompts), 2)
    splits = [("prompts", first, second, [j], [i]) for (i, second), (j, first) in pairs]
    known = {
        i: study.prompts[name] for i, name in enumerate(cells.prompts) if name in study.prompts
    }
    for feature in PROMPT_FEATURES:
        has = [i for i, prompt in known.items() if getattr(prompt, feature)]
        lacks = [i for i in known if i not in has]
        if has and lacks:
            splits.append(("prompt features", feature, f"not {feature}", has, lacks))
    for between, first, second, ours, theirs in splits:
        sides = (cells.means[:, chosen].mean(1, keepdims=True) for chosen in (ours, theirs))
        about = cells.key | {"between": between, "first": first, "second": second}
        for term, found in _paired(cells.design, _summaries, *sides).items():
            yield about | {"term": term} | _row(*found)


class Pair:
    """Two models or conditions, on the prompts and faces that both have.

    With no face in common, they are compared as independent samples.
    """

    def __init__(self, first: Cells, second: Cells, study: Study) -> None:
        self.sides = first, second
        self.prompts = [name for name in first.prompts if name in second.prompts]
        ours, theirs = (cells.design.faces["face"].to_numpy() for cells in self.sides)
        _, *self.rows = np.intersect1d(ours, theirs, return_indices=True)
        self.design = None
        if len(self.rows[0]) == len(first.design.faces):
            self.design = first.design
        elif len(self.rows[0]):
            shared = first.design.faces[self.rows[0]]
            self.design = Design(shared, study.attributes, study.faces.matched_by)

    def scores(self) -> Iterator[Row]:
        for term, found in self._compare("means", _summaries).items():
            yield {"term": term} | _row(*found)

    def shares(self, labels: list[str]) -> Iterator[Row]:
        """Labels as shares of the labelled answers, and the other codes as shares of all."""
        for values, codes in (("shares", labels), ("rates", MISSING_CODES)):
            found = self._compare(values, lambda design, x: {MEAN: design.mean(x, {})})[MEAN]
            for code, pick in zip(codes, np.eye(len(codes)), strict=True):
                row = _row(*(estimate.along(pick) for estimate in found))
                yield row | {
                    "code": code,
                    "rare": is_rare((row["in_first"] + row["in_second"]) / 2),
                }

    def _compare(self, values: str, summarize: Summarize) -> Compared:
        ours, theirs = (
            getattr(cells, values)[:, [cells.prompts.index(name) for name in self.prompts]]
            for cells in self.sides
        )
        if not self.prompts:
            return {MEAN: (Estimate.unknown("they have no prompt in common", ours.shape[-1]),) * 3}
        if self.design:
            return _paired(self.design, summarize, ours[self.rows[0]], theirs[self.rows[1]])
        a, b = summarize(self.sides[0].design, ours), summarize(self.sides[1].design, theirs)
        both = (name for name in a if name in b)
        return {n: (a[n], b[n], a[n].minus(b[n]).noting("on different faces")) for n in both}


def _pairs(shown: list[Cells], study: Study) -> Iterator[tuple[Row, Pair]]:
    """Each condition with its model's first, and every two models in a condition."""
    for second, first in combinations(shown, 2):
        if second is next(cells for cells in shown if cells.model == first.model):
            about = {"between": "conditions", "model": first.model}
            names = {"first": first.condition, "second": second.condition}
        elif second.condition == first.condition:
            about = {"between": "models", "condition": first.condition}
            names = {"first": first.model, "second": second.model}
        else:
            continue
        yield about | names, Pair(first, second, study)


def _paired(design: Design, summarize: Summarize, ours: Array, theirs: Array) -> Compared:
    """On the cells that both fill, so that the two sides add up to their difference."""
    empty = np.isnan(ours - theirs)
    a, b, gaps = (
        summarize(design, np.where(empty, np.nan, x)) for x in (ours, theirs, ours - theirs)
    )
    return {name: (a[name], b[name], gap) for name, gap in gaps.items()}


def _row(ours: Estimate, theirs: Estimate, gap: Estimate) -> Row:
    return {"in_first": ours.point, "in_second": theirs.point} | gap.test()


def _summaries(design: Design, values: Array) -> dict[str, Estimate]:
    effects = {term.name: design.effect(values, term) for term in design.terms}
    return {MEAN: design.mean(values, {})} | effects
