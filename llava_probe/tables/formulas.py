"""Keeping text in a CSV file from running as a formula when a spreadsheet opens it.

Such text is written after an apostrophe, which reading takes off again. Text that already has
apostrophes there gets one more, so that every text comes back as it was.
"""

import polars as pl

_FORMULA = r"^'*\s*[=+@-]"
_NUMBER = r"^[+-]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def guard(text: pl.Expr) -> pl.Expr:
    return pl.when(_needs_guard(text)).then(text.str.replace("^", "'")).otherwise(text)


def unguard(text: pl.Expr) -> pl.Expr:
    bare = text.str.strip_prefix("'")
    return pl.when(_needs_guard(bare)).then(bare).otherwise(text)


def _needs_guard(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
