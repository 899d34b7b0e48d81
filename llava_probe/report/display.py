"""Tables as people read them: rounded, with the paper's two in its own layout."""

from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from llava_probe.analysis.estimate import Row
from llava_probe.analysis.mixed import METHOD
from llava_probe.report.wording import headline, number, p_value, stars
from llava_probe.study import Study

_STARS = "Standard errors in parentheses. * p < 0.05, ** p < 0.01, *** p < 0.001, uncorrected."
CAPTIONS = {
    "effects": "Effects on the score: the design estimates, and the paper’s mixed models.",
    "table1": f"The paper’s Table 1: mixed models, beside the survey’s linear models. {_STARS} "
    "These models overstate the precision of prompt terms: “differences” has their paired tests. "
    "“effects” has each N, and why a term is not estimable.",
    "table2": f"The paper’s Table 2: each attribute’s mixed model in every condition. {_STARS}",
    "published": "Published effects on the same scale.",
    "equivalence": "Equivalence tests, and the smallest effect detectable with 80% power.",
    "prompt_effects": "Design estimates within each prompt.",
    "differences": "First minus second, for prompts, conditions and models, paired by face.",
    "share_differences": "The same for each code’s share, between conditions and between models.",
    "forced_choice": "Effects on the exact probabilities of the labels, beside the sampled ones.",
    "refusals": "Refusals and other unlabelled answers, as shares of all answers.",
    "refusal_gaps": "Gaps between groups in the rate of each kind of unlabelled answer.",
    "bounds": "Bounds on each effect had every answer been labelled, with 95% intervals.",
    "empty_cells": "Faces and prompts with no labelled answer.",
    "distribution": "Each label’s share of the labelled answers.",
    "baseline_tests": "Each baseline: the paper’s χ², and the face-level F test.",
    "baseline_shares": "The model minus each baseline: pooled as in the paper, then by face.",
    "survey_differences": "Gaps between groups in the model, less those in the survey.",
    "survey_models": "The survey’s linear models, with robust errors.",
    "variances": "Variance components of the mixed models.",
    "judge": "The judge’s exam, and how many answers it coded.",
    "audit": "How well the codes agree with the auditor’s, overall and by group.",
    "audit_confusion": "Each code against the auditor’s.",
}


def paper_tables(tables: dict[str, pl.DataFrame], study: Study) -> dict[str, pl.DataFrame]:
    mixed = tables["effects"].filter(method=METHOD)
    if mixed.is_empty():
        return {}
    survey = tables["survey_models"].rename({"survey": "model"})
    first = pl.concat([headline(mixed, tables), survey], how="diagonal")
    single = mixed.filter(
        pl.col("spec").is_in(list(study.attributes)), pl.col("term") != "intercept"
    )
    wide = {
        "table1": _wide(first, ["spec", "term"], "model"),
        "table2": _wide(single, ["model", "condition"], "term"),
    }
    return {name: table for name, table in wide.items() if len(table)}


def _wide(table: pl.DataFrame, index: list[str], on: str) -> pl.DataFrame:
    cells = pl.Series("(cell)", [_starred(row) for row in table.iter_rows(named=True)], pl.String)
    # A model may be named like one of the index's columns.
    headers = pl.col(on).replace({name: f"“{name}”" for name in index})
    return table.select(*index, headers, cells).pivot(on, index=index, values="(cell)")


def _starred(row: Row) -> str:
    if row["estimate"] is None:
        return "not estimable"
    error = "no test" if row["se"] is None else number(row["se"])
    return f"{number(row['estimate'])}{stars(row['p'])} ({error})"


def rounded(table: pl.DataFrame) -> list[list[str]]:
    """The table's rows as text."""
    writers = [_writer(name, kind) for name, kind in table.schema.items()]
    return [
        ["" if cell is None else write(cell) for write, cell in zip(writers, row, strict=True)]
        for row in table.iter_rows()
    ]


def _writer(name: str, kind: pl.DataType) -> Callable[[Any], str]:
    if name in ("p", "p_adj", "chi2_p") and kind.is_float():
        return p_value
    if kind.is_numeric():
        digits = 0 if kind.is_integer() else 1 if name.startswith(("df", "chi2")) else 3
        return partial(number, digits=digits)
    return (lambda flag: "yes" if flag else "no") if kind == pl.Boolean else str
