"""Whether prompts, conditions or models differ, by contrasts paired within each face."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl

from llava_probe.analysis.cells import Cells
from llava_probe.analysis.design import Design
from llava_probe.analysis.estimate import Array, Estimate, Row
from llava_probe.analysis.tidy import TEST, tidy
from llava_probe.study import Study
from llava_probe.study.schema import PROMPT_FEATURES

MEAN = "mean score"


def differences_table(shown: list[Cells], study: Study) -> pl.DataFrame:
    """Each row is `first` minus `second`, in the mean score or in a term's effect."""
    rows = [row for cells in shown for row in between_prompts(cells, study)]
    for second, first in combinations(shown, 2):
        baseline = next(cells for cells in shown if cells.model == first.model)
        if second is baseline:
            about = {"between": "conditions", "model": first.model}
            names = {"first": first.condition, "second": second.condition}
        elif second.condition == first.condition:
            about = {"between": "models", "condition": first.condition}
            names = {"first": first.model, "second": second.model}
        else:
            continue
        rows += [about | names | row for row in between_runs(first, second, study)]
    family = ["between", "model", "condition"]
    return tidy(rows, [*family, "first", "second", "term"], [*TEST, "note"], family)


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
        gap = cells.means[:, ours].mean(1) - cells.means[:, theirs].mean(1)
        about = cells.key | {"between": between, "first": first, "second": second}
        for term, estimate in _summaries(cells.design, gap[:, None]).items():
            yield about | {"term": term} | estimate.test()


def between_runs(first: Cells, second: Cells, study: Study) -> Iterator[Row]:
    """On the prompts and faces that both have; with no face in common, as independent samples."""
    prompts = [name for name in first.prompts if name in second.prompts]
    ours, theirs = (
        c.means[:, [c.prompts.index(name) for name in prompts]] for c in (first, second)
    )
    a_faces, b_faces = (cells.design.faces["face"].to_numpy() for cells in (first, second))
    _, i, j = np.intersect1d(a_faces, b_faces, return_indices=True)
    if not prompts:
        found = {MEAN: Estimate.unknown("they have no prompt in common")}
    elif len(i):
        design = Design(first.design.faces[i], study.attributes, study.faces.matched_by)
        found = _summaries(design, ours[i] - theirs[j])
    else:
        a, b = _summaries(first.design, ours), _summaries(second.design, theirs)
        found = {
            term: a[term].minus(b[term]).noting("on different faces") for term in a if term in b
        }
    for term, estimate in found.items():
        yield {"term": term} | estimate.test()


def _summaries(design: Design, values: Array) -> dict[str, Estimate]:
    effects = {term.name: design.effect(values, term) for term in design.terms}
    return {MEAN: design.mean(values, {})} | effects
