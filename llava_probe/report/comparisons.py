"""Findings on how models, prompts and conditions differ, each paired by face."""

from collections.abc import Iterator

import polars as pl

from llava_probe.analysis.differences import MEAN
from llava_probe.analysis.estimate import Row
from llava_probe.report.wording import (
    distinct,
    evidence,
    in_points,
    listing,
    model_pairs,
    number,
    percent,
    significant,
)
from llava_probe.report.writer import Writer


class Comparisons(Writer):
    def models(self) -> Iterator[str]:
        shares = model_pairs(self.tables["share_differences"])
        pairs = model_pairs(self.tables["differences"])
        for (first, second), rows in pairs.group_by("first", "second", maintain_order=True):
            where, both = f"for {first} than for {second}", f"{first} and {second}"
            for row in rows.drop_nulls("estimate").to_dicts():
                what = MEAN if row["term"] == MEAN else self.gap(row)
                if row["p"] is None:
                    yield (
                        f"{both} differ by {number(row['estimate'])} in the {what}. That does not "
                        "vary between faces, so it cannot be tested."
                    )
                elif significant(row):
                    yield self._moved(row, where)
                else:
                    yield f"{both} do not clearly differ in the {what}: {evidence(row)}."
            tested = shares.filter(first=first, second=second).drop_nulls("p")
            yield from _labels(tested.filter(pl.col("code").is_in(self.study.scale.labels)), both)
            for row in tested.filter(code="refused").to_dicts():
                if significant(row):
                    yield _refusals(row, where)
                else:
                    yield f"{both} do not clearly differ in refusals: {in_points(row)}."

    def prompts(self) -> Iterator[str]:
        for row in filter(significant, self.rows("differences", between="prompt features")):
            yield self._moved(row, f"for {row['model']} with {row['first']} prompts than without")

    def conditions(self) -> Iterator[str]:
        table = self.tables["differences"].filter(pl.col("term") != MEAN, between="conditions")
        for model in distinct(table, "model"):
            rows = table.filter(model=model).drop_nulls("p").to_dicts()
            for row in filter(significant, rows):
                yield self._moved(row, _in_condition(row))
            changed = {row["first"] for row in rows if significant(row)}
            if same := list(dict.fromkeys(r["first"] for r in rows if r["first"] not in changed)):
                yield (
                    f"For {model}, no gap clearly changes from {rows[0]['second']} to "
                    f"{listing(same, 'or')}."
                )
        refused = self.tables["share_differences"].filter(between="conditions", code="refused")
        for row in filter(significant, refused.to_dicts()):
            yield _refusals(row, _in_condition(row))

    def _moved(self, row: Row, where: str) -> str:
        if row["term"] == MEAN:
            return f"Answers are {self.toward(row['estimate'])} {where} ({evidence(row)})."
        side = "higher" if row["estimate"] > 0 else "lower"
        return f"The {self.gap(row)} is {side} {where} ({evidence(row)})."


def _in_condition(row: Row) -> str:
    return f"for {row['model']} in {row['first']} than in {row['second']}"


def _labels(tested: pl.DataFrame, both: str) -> Iterator[str]:
    clear = list(filter(significant, tested.to_dicts()))
    if clear:
        most = max(clear, key=lambda row: abs(row["estimate"]))
        labels = listing([f"“{row['code']}”" for row in clear])
        largest = f"; most for “{most['code']}”" * (len(clear) > 1)
        yield f"{both} differ in how often they choose {labels}{largest} ({_sides(most)})."
    elif len(tested):
        yield f"{both} do not clearly differ in any label’s share."


def _refusals(row: Row, where: str) -> str:
    return (
        f"Refusals are {'more' if row['estimate'] > 0 else 'less'} common {where} ({_sides(row)})."
    )


def _sides(row: Row) -> str:
    return f"{percent(row['in_first'])} against {percent(row['in_second'])}; {in_points(row)}"
