"""The answers of one model in one condition, counted by face, prompt and code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from llava_probe.analysis.design import Design
from llava_probe.analysis.estimate import Array, Row, ratio
from llava_probe.errors import InputError
from llava_probe.study import Study
from llava_probe.study.schema import NON_LABELS

MAIN = "main"


@dataclass(frozen=True)
class Cells:
    model: str
    condition: str
    temperature: float | None
    prompts: list[str]
    counts: Array  # [faces, prompts, labels then NON_LABELS]
    scores: Array  # [labels]
    design: Design  # of one nameless face, if the condition shows none

    @property
    def key(self) -> Row:
        return {"model": self.model, "condition": self.condition}

    @property
    def faceless(self) -> bool:
        return self.design.faces["face"].has_nulls()

    @property
    def labelled(self) -> Array:
        return self.counts[..., : len(self.scores)]

    @property
    def n(self) -> int:
        return int(self.labelled.sum())

    @cached_property
    def shares(self) -> Array:
        """[faces, prompts, labels]: NaN where a cell has no labelled answer."""
        return ratio(self.labelled, self.labelled.sum(-1, keepdims=True))

    @property
    def unlabelled(self) -> Array:
        """Counts [faces, prompts, NON_LABELS then their sum]."""
        each = self.counts[..., len(self.scores) :]
        return np.concatenate([each, each.sum(-1, keepdims=True)], -1)

    @cached_property
    def rates(self) -> Array:
        """`unlabelled` as shares of all answers: NaN where a cell has none."""
        return ratio(self.unlabelled, self.counts.sum(-1, keepdims=True))

    @cached_property
    def means(self) -> Array:
        """[faces, prompts, 1]."""
        return np.asarray(self.shares @ self.scores[:, None])


def count_cells(responses: pl.DataFrame, study: Study, models: Sequence[str] = ()) -> list[Cells]:
    """One `Cells` for each model and condition, in an order that the rows' order cannot change."""
    known = {name: attribute.levels for name, attribute in study.attributes.items()}
    for name, levels in (known | {"code": [*study.scale.labels, *NON_LABELS]}).items():
        if name in responses and (strays := set(responses[name].unique()) - {None, *levels}):
            raise InputError(
                f'The answers have {name} "{min(strays)}", but the study knows only: '
                f"{', '.join(levels)}. Analyze them with the study that made them."
            )
    parts = responses.partition_by("model", "condition", as_dict=True)
    models = in_order(responses["model"], [*models, *(model.label for model in study.models)])
    conditions = in_order(responses["condition"], [MAIN, *study.conditions])
    return [_count(parts[m, c], study) for m in models for c in conditions if (m, c) in parts]


def in_order(values: pl.Series, known: list[str]) -> list[str]:
    """The distinct values: first those that the study lists, as it lists them."""
    found = set(values.drop_nulls().unique())
    return [value for value in dict.fromkeys([*known, *sorted(found)]) if value in found]


def _count(rows: pl.DataFrame, study: Study) -> Cells:
    traits = [name for name in (*study.attributes, study.faces.matched_by) if name and name in rows]
    faces = rows.select("face", *traits).unique("face").sort("face")
    prompts = in_order(rows["prompt"], list(study.prompts))
    codes = [*study.scale.labels, *NON_LABELS]
    axes = {"face": faces["face"].to_list(), "prompt": prompts, "code": codes}
    tally = rows.group_by(list(axes)).len()
    counts = np.zeros([len(values) for values in axes.values()], int)
    counts[positions(tally, axes)] = tally["len"].to_numpy()

    model, condition = rows["model"][0], rows["condition"][0]
    temperature = rows["temperature"][0] if "temperature" in rows else None
    if temperature is None and condition in study.conditions:
        own = study.conditions[condition].temperature
        temperature = study.sampling.temperature if own is None else own
    design = Design(faces, study.attributes, study.faces.matched_by)
    scores = np.array(study.scale.scores, float)
    return Cells(model, condition, temperature, prompts, counts, scores, design)


def positions(frame: pl.DataFrame, axes: dict[str, list[str]]) -> tuple[Array, ...]:
    """Where each row falls in an array whose axes hold these columns' values."""
    places = {name: {value: i for i, value in enumerate(values)} for name, values in axes.items()}
    return tuple(np.array([places[name][v] for v in frame[name]], int) for name in axes)
