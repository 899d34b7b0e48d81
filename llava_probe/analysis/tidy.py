"""Turning rows of results into typed tables."""

from collections.abc import Iterable

import polars as pl

from llava_probe.analysis.estimate import Row

TEST = ["estimate", "se", "df", "p", "p_adj", "ci_low", "ci_high"]
_COUNTS = {"n", "count", "faces", "samples", "answers", "chi2_df"}
_FLAGS = {"rare", "equivalent", "low_mass"}
_WORDS = {"method", "note"}


def tidy(
    rows: Iterable[Row], keys: list[str], values: list[str], family: list[str] | None = None
) -> pl.DataFrame:
    """A table with these columns even if it has no rows, and with nulls for what is unknown.

    `p_adj` is Holm's correction among the rows that share the `family` columns.
    """
    schema = dict.fromkeys(keys, pl.String()) | {name: _type(name) for name in values}
    table = pl.DataFrame([[row.get(name) for name in schema] for row in rows], schema, orient="row")
    table = table.with_columns(
        pl.when(pl.col(name).is_finite()).then(name)
        for name in schema
        if schema[name] == pl.Float64
    ).with_columns(pl.col(name).replace("", None) for name in _WORDS & set(schema))
    return table.with_columns(p_adj=holm(pl.col("p"), family)) if family else table


def holm(p: pl.Expr, family: list[str]) -> pl.Expr:
    """Holm's step-down adjustment. A null is no test, and does not count."""
    steps = p.sort(nulls_last=True) * (p.count().cast(pl.Int64) - pl.int_range(pl.len()))
    return steps.cum_max().clip(upper_bound=1).gather(p.rank("ordinal") - 1).over(family)


def _type(name: str) -> pl.DataType:
    if name in _COUNTS:
        return pl.Int64()
    if name in _FLAGS:
        return pl.Boolean()
    return pl.String() if name in _WORDS else pl.Float64()
