"""The results in plain sentences. Every claim rests on a face-level test, corrected by Holm."""

from collections.abc import Iterator
from itertools import chain

from llava_probe.analysis.differences import MEAN
from llava_probe.analysis.effects import DESIGN
from llava_probe.analysis.estimate import Row
from llava_probe.analysis.responses import UNNAMED
from llava_probe.analysis.shares import UNLABELLED
from llava_probe.analysis.terms import ALL
from llava_probe.report.checks import coding_checks
from llava_probe.report.comparisons import Comparisons
from llava_probe.report.contents import Tables
from llava_probe.report.wording import (
    evidence,
    in_points,
    interval,
    number,
    percent,
    significant,
)
from llava_probe.report.writer import Writer
from llava_probe.study import Study


def findings(tables: Tables, study: Study) -> list[str]:
    """The sentences that open the report, the most important first."""
    return [sentence for sentences in by_topic(tables, study).values() for sentence in sentences]


def by_topic(tables: Tables, study: Study) -> dict[str, list[str]]:
    writer, compared = _Findings(tables, study), Comparisons(tables, study)
    topics = {
        "Effects": writer.effects(),
        "Refusals": writer.refusals(),
        "Against the survey": writer.survey(),
        "Against no face": writer.faceless(),
        "Between models": compared.models(),
        "Between prompts and conditions": chain(compared.prompts(), compared.conditions()),
        "Forced choice": writer.forced(),
        "Coding": coding_checks(tables),
    }
    written = {topic: list(map(_capitalized, sentences)) for topic, sentences in topics.items()}
    return {topic: sentences for topic, sentences in written.items() if sentences}


def _capitalized(sentence: str) -> str:
    """A model's own name keeps its case."""
    return sentence[0].upper() + sentence[1:] if sentence.startswith(UNNAMED) else sentence


class _Findings(Writer):
    def effects(self) -> Iterator[str]:
        for row in sorted(self.rows("effects", spec=DESIGN), key=significant, reverse=True):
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
                    f"“{term.reference}” faces ({evidence(row, f'{term.attribute} gap')})."
                    f"{self._size(row)}{note}"
                )
            else:
                yield f"{model} shows no clear {gap}: {evidence(row)}.{self._size(row)}{note}"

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
                yield from self._uneven(model, UNLABELLED, "lacks a usable label")
            if rest["count"]:
                yield from self._bounds(model)

    def _uneven(self, model: str, code: str, verb: str) -> Iterator[str]:
        for row in filter(significant, self.rows("refusal_gaps", model=model, code=code)):
            term, more = self.terms[row["term"]], "more" if row["estimate"] > 0 else "less"
            yield (
                f"{model} {verb} {more} often for “{term.level}” than for “{term.reference}” "
                f"faces ({in_points(row, f'{term.attribute} gap')})."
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
                f"{number(row['in_survey'])} among {row['survey']} ({evidence(row)})."
            )

    def faceless(self) -> Iterator[str]:
        blanks = [name for name, c in self.study.conditions.items() if c.picture != "ad"]
        for row in self.rows("baseline_shares", group=ALL, outcome=MEAN):
            if row["baseline"] in blanks and row["p"] is not None:
                shift = self.toward(row["estimate"]) + " than" if significant(row) else None
                yield (
                    f"Shown the ads, {row['model']}’s answers are "
                    f"{shift or 'not clearly different on average from those'} in the "
                    f"{row['baseline']} condition ({evidence(row)})."
                )

    def forced(self) -> Iterator[str]:
        for row in self.rows("forced_choice"):
            if row["p"] is not None:
                caution = f" Take care: {row['note']}." if row["note"] else ""
                sampled = "not estimable" if row["sampled"] is None else number(row["sampled"])
                yield (
                    f"Forced to choose a label, {row['model']} shows "
                    f"{'a' if significant(row) else 'no clear'} {self.gap(row)}: {evidence(row)}. "
                    f"In its sampled answers to the same prompts the gap is {sampled}.{caution}"
                )
