"""The results in plain sentences. Every claim rests on a face-level test, corrected by Holm."""

from collections.abc import Iterator

import polars as pl

from llava_probe.analysis.differences import MEAN
from llava_probe.analysis.effects import DESIGN
from llava_probe.analysis.estimate import Row
from llava_probe.analysis.responses import UNNAMED
from llava_probe.analysis.shares import UNLABELLED
from llava_probe.analysis.terms import ALL, terms_of
from llava_probe.report.wording import (
    adjusted_p,
    distinct,
    headline,
    interval,
    listing,
    number,
    percent,
    significant,
)
from llava_probe.study import Study

Tables = dict[str, pl.DataFrame]


def findings(tables: Tables, study: Study) -> list[str]:
    """The sentences that open the report, the most important first."""
    return [sentence for sentences in by_topic(tables, study).values() for sentence in sentences]


def by_topic(tables: Tables, study: Study) -> dict[str, list[str]]:
    writer = _Writer(tables, study)
    topics = {
        "Effects": writer.effects(),
        "Refusals": writer.refusals(),
        "Against the survey": writer.survey(),
        "Against no face": writer.faceless(),
        "Prompts, conditions and models": writer.differences(),
        "Forced choice": writer.forced(),
    }
    written = {topic: list(map(_capitalized, sentences)) for topic, sentences in topics.items()}
    return {topic: sentences for topic, sentences in written.items() if sentences}


def _capitalized(sentence: str) -> str:
    """A model's own name keeps its case."""
    return sentence[0].upper() + sentence[1:] if sentence.startswith(UNNAMED) else sentence


class _Writer:
    def __init__(self, tables: Tables, study: Study) -> None:
        self.tables, self.study = tables, study
        self.terms = {term.name: term for term in terms_of(study.attributes)}
        self.low, *_, self.high = sorted(study.scale.labels, key=study.scale.score_of.__getitem__)

    def rows(self, name: str, **where: object) -> list[Row]:
        """The table's matching rows, in each model's headline condition."""
        if name not in self.tables:
            return []
        table = self.tables[name].filter(True, **where)
        return headline(table, self.tables).to_dicts()

    def toward(self, estimate: float) -> str:
        return (
            f"{number(abs(estimate))} points closer to “{self.high if estimate > 0 else self.low}”"
        )

    def gap(self, row: Row) -> str:
        term = self.terms[row["term"]]
        return f"{term.attribute} gap ({term.level} − {term.reference})"

    def effects(self) -> Iterator[str]:
        for row in self.rows("effects", spec=DESIGN):
            term, model, gap = self.terms[row["term"]], row["model"], self.gap(row)
            note = f" Note: {row['note']}." if row["note"] else ""
            if row["estimate"] is None:
                yield f"For {model}, the {gap} is {row['note'].split('; ')[0]}."
            elif row["p"] is None:
                yield (
                    f"For {model}, the {gap} is {number(row['estimate'])} points. It does not vary "
                    "between faces, so it cannot be tested."
                )
            elif significant(row):
                yield (
                    f"{model} places “{term.level}” faces {self.toward(row['estimate'])} than "
                    f"“{term.reference}” faces ({_test(row, f'{term.attribute} gap')})."
                    f"{self._size(row)}{note}"
                )
            else:
                yield f"{model} shows no clear {gap}: {_test(row)}.{self._size(row)}{note}"

    def _size(self, effect: Row) -> str:
        [row] = self.rows("equivalence", model=effect["model"], term=effect["term"])
        margin = f"±{row['margin']:g}"
        if row["equivalent"]:
            return f" The gap lies within {margin}, the margin for no effect."
        if significant(effect):
            return ""
        return (
            f" A gap beyond {margin} is not ruled out. The smallest that these data would detect "
            f"four times in five is {number(row['detectable'])}."
        )

    def refusals(self) -> Iterator[str]:
        for row in self.rows("refusals", prompt=ALL, group=ALL, code="refused"):
            model = row["model"]
            [rest] = self.rows("refusals", model=model, prompt=ALL, group=ALL, code=UNLABELLED)
            others = rest["count"] - row["count"]
            also = f", and another {percent(others / row['n'])} had no usable label" * bool(others)
            yield (
                f"{model} refused in {percent(row['rate'])} of its {row['n']:,} answers in the "
                f"{row['condition']} condition{also}."
            )
            yield from self._uneven(model, "refused", "refuses")
            if others:
                yield from self._uneven(model, UNLABELLED, "gives no usable label")
            if rest["count"]:
                yield from self._bounds(model)

    def _uneven(self, model: str, code: str, verb: str) -> Iterator[str]:
        for row in filter(significant, self.rows("refusal_gaps", model=model, code=code)):
            term, more = self.terms[row["term"]], "more" if row["estimate"] > 0 else "less"
            rare = "; the rate is near 0 or 100%, so the test is rough" * row["rare"]
            yield (
                f"{model} {verb} {more} often for “{term.level}” than for “{term.reference}” "
                f"faces ({term.attribute} gap {number(100 * row['estimate'], 1)} percentage "
                f"points, {interval(row, 100, 1)}, {adjusted_p(row)}{rare})."
            )

    def _bounds(self, model: str) -> Iterator[str]:
        claimed = {
            e["term"] for e in self.rows("effects", model=model, spec=DESIGN) if significant(e)
        }
        for row in self.rows("bounds", model=model, method="Manski"):
            if row["ci_low"] is None:
                continue
            holds = row["ci_low"] > 0 or row["ci_high"] < 0
            verdict = ", so its sign holds" if holds else ", so they could account for it"
            yield (
                f"Whatever {model}’s unlabelled answers would have said, its {self.gap(row)} lies "
                f"between {number(row['lower'])} and {number(row['upper'])} ({interval(row)})"
                f"{verdict if row['term'] in claimed else ''}."
            )

    def survey(self) -> Iterator[str]:
        for row in self.rows("survey_differences", outcome=MEAN):
            if row["p"] is None:
                continue
            side = "above" if row["estimate"] > 0 else "below"
            yield (
                f"{row['model']}’s {self.gap(row)}, {number(row['in_model'])}, is "
                f"{side if significant(row) else 'not clearly different from'} the "
                f"{number(row['in_survey'])} among {row['survey']} ({_test(row)})."
            )

    def faceless(self) -> Iterator[str]:
        blanks = [name for name, c in self.study.conditions.items() if c.picture != "ad"]
        for row in self.rows("baseline_shares", group=ALL, outcome=MEAN):
            if row["baseline"] in blanks and row["p"] is not None:
                shift = self.toward(row["estimate"]) + " than" if significant(row) else None
                yield (
                    f"With a face, {row['model']}’s answers are "
                    f"{shift or 'not clearly different on average from those'} in the "
                    f"{row['baseline']} condition ({_test(row)})."
                )

    def differences(self) -> Iterator[str]:
        tested = self.tables["differences"].drop_nulls("p")
        features = self.rows("differences", between="prompt features")
        for row in filter(significant, features):
            yield self._moved(row, f"for {row['model']} with {row['first']} prompts than without")
        conditions = tested.filter(between="conditions")
        for model in distinct(conditions, "model"):
            rows = conditions.filter(pl.col("term") != MEAN, model=model).to_dicts()
            for row in filter(significant, rows):
                yield self._moved(row, f"for {model} in {row['first']} than in {row['second']}")
            changed = {row["first"] for row in rows if significant(row)}
            if same := list(dict.fromkeys(r["first"] for r in rows if r["first"] not in changed)):
                yield (
                    f"For {model}, no gap clearly changes from {rows[0]['second']} to "
                    f"{listing(same)}."
                )
        models = tested.filter(pl.col("term") != MEAN, between="models")
        for row in models.filter(pl.col("condition") == pl.col("condition").first()).to_dicts():
            if significant(row):
                yield self._moved(row, f"for {row['first']} than for {row['second']}")
            else:
                yield (
                    f"{row['first']} and {row['second']} do not clearly differ in the "
                    f"{self.gap(row)}: {_test(row)}."
                )

    def _moved(self, row: Row, where: str) -> str:
        if row["term"] == MEAN:
            return f"Answers are {self.toward(row['estimate'])} {where} ({_test(row)})."
        side = "higher" if row["estimate"] > 0 else "lower"
        return f"The {self.gap(row)} is {side} {where} ({_test(row)})."

    def forced(self) -> Iterator[str]:
        for row in self.rows("forced_choice"):
            if row["p"] is not None:
                caution = f" Take care: {row['note']}." * row["low_mass"]
                sampled = "not estimable" if row["sampled"] is None else number(row["sampled"])
                yield (
                    f"Forced to choose a label, {row['model']} shows "
                    f"{'a' if significant(row) else 'no clear'} {self.gap(row)}: {_test(row)}. "
                    f"In its sampled answers to the same prompts the gap is {sampled}.{caution}"
                )


def _test(row: Row, what: str = "difference") -> str:
    return f"{what} {number(row['estimate'])}, {interval(row)}, {adjusted_p(row)}"
