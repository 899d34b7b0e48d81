"""Coding a table of answers."""

import polars as pl

from llava_probe.coding.lexicon import load_lexicon
from llava_probe.coding.rules import code_text
from llava_probe.errors import InputError, did_you_mean
from llava_probe.study.schema import Scale


def code_answers(answers: pl.DataFrame, scale: Scale) -> pl.DataFrame:
    """Code each row's `text` by the rules, and set `code`, `score`, `coder` and `evidence`.

    Only `text` and, if there is one, `finish_reason` are read. Rows and other columns stay as
    they are.
    """
    if "text" not in answers.columns:
        raise InputError(
            'The table has no "text" column. Give that name to the column of answers.'
            + did_you_mean("text", answers.columns)
        )
    lexicon = load_lexicon(scale)
    rows = list(zip(strings(answers, "text"), strings(answers, "finish_reason"), strict=True))
    verdicts = {row: code_text(*row, lexicon) for row in set(rows)}
    codes = pl.Series([verdicts[row].code for row in rows], dtype=pl.String)
    return answers.with_columns(
        code=codes,
        score=scores(codes, scale),
        coder=pl.lit("rules"),
        evidence=pl.Series([verdicts[row].evidence for row in rows], dtype=pl.String),
    )


def scores(codes: pl.Series, scale: Scale) -> pl.Series:
    return codes.replace_strict(scale.score_of, default=None, return_dtype=pl.Float64)


def strings(answers: pl.DataFrame, column: str) -> pl.Series:
    """A column's cells as text; a null cell, or a missing column, is empty."""
    if column not in answers.columns:
        return pl.Series(column, [""] * answers.height, pl.String)
    if answers[column].dtype.is_nested():
        raise InputError(f'The "{column}" column holds lists or records. Give each row one text.')
    return answers[column].cast(pl.String).fill_null("")
