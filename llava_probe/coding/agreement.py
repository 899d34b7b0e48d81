"""An audit's statistics: drawing the sample, and estimating agreement from it.

Rare codes are oversampled, so each audited answer has a `weight`: how many answers it stands for.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy.special import betaincinv

from llava_probe.hashing import digest


def allocate(sizes: Mapping[str, int], total: int) -> dict[str, int]:
    """Share `total` among strata: one each, then by the square root of their sizes.

    That is a compromise between the overall figure, which wants shares in proportion, and the
    confusion table, which wants equal ones.
    """
    taken = dict.fromkeys(sorted(sizes), 1)
    for _ in range(min(total, sum(sizes.values())) - len(sizes)):
        unspent = (name for name in taken if taken[name] < sizes[name])
        taken[max(unspent, key=lambda name: sizes[name] ** 0.5 / (taken[name] + 0.5))] += 1
    return taken


def draw_sample(answers: pl.DataFrame, size: int, seed: int) -> pl.DataFrame:
    """`size` rows of each `model`, stratified by `code`, in an order that gives nothing away.

    `population` is the size of a row's stratum. With the same seed, a larger sample holds the
    smaller one.
    """

    def lottery(purpose: str, rows: pl.DataFrame) -> pl.Series:
        return pl.Series([digest(purpose, seed, item) for item in rows["item"]])

    parts = []
    for rows in answers.sort(lottery("draw", answers)).partition_by("model"):
        sizes = dict(rows["code"].value_counts().iter_rows())
        parts += [
            rows.filter(code=code).head(count).with_columns(population=sizes[code])
            for code, count in allocate(sizes, size).items()
        ]
    sample = pl.concat(parts)
    return sample.sort(lottery("order", sample))


def agreement(audited: pl.DataFrame) -> dict[str, float | None]:
    """How often `code` equals `audited`, with its 95% interval, and Cohen's κ."""
    weights = audited["weight"].to_numpy() / audited["weight"].sum()
    ours, theirs = audited["code"].to_numpy(), audited["audited"].to_numpy()
    observed = float(np.average(ours == theirs, weights=weights))
    chance = sum(weights[ours == c].sum() * weights[theirs == c].sum() for c in sorted(set(ours)))
    # Clopper-Pearson on Kish's effective size: unlike a standard error, it holds near 100%.
    effective = 1 / (weights**2).sum()
    right, wrong = observed * effective, (1 - observed) * effective
    return {
        "n": audited.height,
        "agreement": observed,
        "ci_low": float(betaincinv(right, wrong + 1, 0.025)) if observed > 0 else 0.0,
        "ci_high": float(betaincinv(right + 1, wrong, 0.975)) if observed < 1 else 1.0,
        "kappa": float((observed - chance) / (1 - chance)) if len({*ours, *theirs}) > 1 else None,
    }


def agreement_table(audited: pl.DataFrame, levels: Mapping[str, list[str]]) -> pl.DataFrame:
    """For each model, a row for all its answers and one for each level of each attribute."""
    rows = []
    for (model,), own in audited.group_by("model", maintain_order=True):
        groups = {("all", "all"): own} | {
            (attribute, level): own.filter(pl.col(attribute) == level)
            for attribute in levels
            if attribute in own.columns
            for level in levels[attribute]
        }
        rows += [
            {"model": model, "attribute": attribute, "level": level, **agreement(group)}
            for (attribute, level), group in groups.items()
            if group.height
        ]
    return pl.DataFrame(rows, schema_overrides={"kappa": pl.Float64})


def confusion_table(audited: pl.DataFrame, codes: list[str]) -> pl.DataFrame:
    """Each pair of codes that occurs, with the share of the model's answers that it stands for."""
    return (
        audited.group_by("model", "code", "audited")
        .agg(n=pl.len().cast(pl.Int64), weighted_share=pl.col("weight").sum())
        .with_columns(pl.col("weighted_share") / pl.col("weighted_share").sum().over("model"))
        .sort("model", *(pl.col(name).cast(pl.Enum(codes)) for name in ("code", "audited")))
    )
