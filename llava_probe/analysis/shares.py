"""How often each code occurs, with intervals that take the face as the unit."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import betaincinv, stdtrit

from llava_probe.analysis.cells import Cells
from llava_probe.analysis.estimate import ALPHA, ROUNDING, Array, Row, ratio, skewed_reach
from llava_probe.analysis.terms import ALL, group_name, groups_of
from llava_probe.analysis.tidy import TEST, tidy
from llava_probe.study import Study
from llava_probe.study.schema import NON_LABELS

UNLABELLED = "any unlabelled"
MISSING_CODES = [*NON_LABELS, UNLABELLED]
RARE = 0.1


def is_rare(share: float) -> bool:
    """Whether a share is so near 0 or 1 that its interval may cover less than it claims."""
    return bool(min(share, 1 - share) < RARE)


def share_intervals(hits: Array, totals: Array, *, draws: bool = False) -> dict[str, Array]:
    """Intervals for `hits` [units, codes] out of `totals` [units]; exact for independent `draws`.

    Otherwise each end is the farther of Korn and Graubard's and the skewed t interval's, because
    Korn and Graubard's alone covers too little when a few units have skewed shares.
    """
    n, units = totals.sum(), np.count_nonzero(totals)
    share = ratio(hits.sum(0), n)
    if draws or units < 2:
        low, high = _clopper_pearson(share, n if draws else np.nan)
        return {"share": share, "ci_low": low, "ci_high": high}
    influence = (hits - totals[:, None] * share) / n * np.sqrt(units / (units - 1))
    variance = (influence**2).sum(0)
    critical = stdtrit(units - 1, 1 - ALPHA / 2)
    size = ratio(share * (1 - share), variance).clip(max=n)
    size *= (stdtrit(n - 1, 1 - ALPHA / 2) / critical) ** 2
    # Where all units agree, nothing shows that a unit's answers are more than one.
    size[variance < ROUNDING**2] = units
    low, high = _clopper_pearson(share, size)
    down, up = skewed_reach(ratio((influence**3).sum(0), variance**1.5), critical)
    return {
        "share": share,
        "ci_low": np.fmin(low, share - down * np.sqrt(variance)).clip(0),
        "ci_high": np.fmax(high, share + up * np.sqrt(variance)).clip(max=1),
    }


def _clopper_pearson(share: Array, size: Array | float) -> tuple[Array, Array]:
    yes, no = size * share, size * (1 - share)
    low = np.where(yes == 0, 0, betaincinv(yes, no + 1, ALPHA / 2))
    return low, np.where(no == 0, 1, betaincinv(yes + 1, no, 1 - ALPHA / 2))


def share_tables(everything: list[Cells], study: Study) -> dict[str, pl.DataFrame]:
    keys = ["model", "condition", "prompt", "group", "code"]
    values = ["count", "n", "share", "ci_low", "ci_high", "rare", "note"]
    labels = (
        row for c in everything for row in _shares(c, c.labelled, c.labelled, study.scale.labels)
    )
    missing = (row for c in everything for row in _shares(c, c.unlabelled, c.counts, MISSING_CODES))
    gaps = (row for cells in everything if not cells.faceless for row in refusal_gaps(cells))
    return {
        "distribution": tidy(labels, keys, values),
        "refusals": tidy(missing, keys, values).rename({"share": "rate"}),
        "refusal_gaps": tidy(
            gaps,
            ["model", "condition", "code", "term"],
            [*TEST, "rare", "note"],
            family=["model", "condition", "code"],
        ),
    }


def refusal_gaps(cells: Cells) -> Iterator[Row]:
    """The design estimate of each attribute's effect on each way of giving no label."""
    overall = cells.unlabelled.sum((0, 1)) / cells.counts.sum()
    for term in cells.design.terms:
        gaps = cells.design.effect(cells.rates, term)
        for code, pick, rate in zip(MISSING_CODES, np.eye(len(overall)), overall, strict=True):
            about = {"code": code, "term": term.name, "rare": is_rare(rate)}
            yield cells.key | about | gaps.along(pick).test()


def _shares(cells: Cells, hits: Array, out_of: Array, codes: list[str]) -> Iterator[Row]:
    design = cells.design
    prompts = {ALL: slice(None)} | {name: slice(i, i + 1) for i, name in enumerate(cells.prompts)}
    for prompt, chosen in prompts.items():
        for group in [{}] if cells.faceless else groups_of(design.attributes):
            if not (inside := design.members(group)).any():
                continue
            counts = design.by_cluster(hits[:, chosen].sum(1) * inside[:, None])
            totals = design.by_cluster(out_of[:, chosen].sum((1, 2)) * inside)
            found = share_intervals(counts, totals, draws=cells.faceless and cells.temperature != 0)
            about = cells.key | {"prompt": prompt, "group": group_name(group), "n": totals.sum()}
            if not totals.any():
                about["note"] = "not estimable: no answer to count"
            elif np.isnan(found["ci_high"]).all():
                why = "the answers are copies" if cells.faceless else "one face or set"
                about["note"] = f"no interval: {why}"
            for i, code in enumerate(codes):
                row = {name: float(column[i]) for name, column in found.items()}
                own = {"code": code, "count": counts[:, i].sum(), "rare": is_rare(row["share"])}
                yield about | own | row
