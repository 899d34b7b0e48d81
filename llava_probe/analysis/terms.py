"""The study's attributes as regression terms and as groups of faces."""

from collections.abc import Mapping
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np
import polars as pl

from llava_probe.analysis.estimate import Array
from llava_probe.study.schema import Attribute

ALL = "(all)"
INTERCEPT = "intercept"
MOST_CROSSED_GROUPS = 12

Attributes = Mapping[str, Attribute]
Group = dict[str, str]  # attribute -> level; empty for everyone


class Term(NamedTuple):
    """One level of an attribute, against that attribute's reference level."""

    attribute: str
    level: str
    reference: str

    @property
    def name(self) -> str:
        return group_name({self.attribute: self.level})


def terms_of(attributes: Attributes) -> list[Term]:
    return [
        Term(name, level, attribute.reference)
        for name, attribute in attributes.items()
        for level in attribute.levels
        if level != attribute.reference
    ]


def groups_of(attributes: Attributes) -> list[Group]:
    """Everyone, each level, and the crossings of the required attributes if they are few."""
    groups = [{}, *({name: level} for name, a in attributes.items() for level in a.levels)]
    crossed = {name: a.levels for name, a in attributes.items() if not a.optional}
    if len(crossed) > 1 and prod(map(len, crossed.values())) <= MOST_CROSSED_GROUPS:
        groups += [dict(zip(crossed, cell, strict=True)) for cell in product(*crossed.values())]
    return groups


def group_name(group: Group) -> str:
    return ":".join(f"{name}[{level}]" for name, level in group.items()) or ALL


def present(attributes: Attributes, frame: pl.DataFrame) -> dict[str, Attribute]:
    """The attributes that `frame` has any value for."""
    return {name: a for name, a in attributes.items() if name in frame and frame[name].count()}


def members(frame: pl.DataFrame, group: Group) -> Array:
    inside = np.ones(len(frame), bool)
    for name, level in group.items():
        inside &= frame[name].eq_missing(level).to_numpy()
    return inside


def factors_of(spec: str) -> list[str]:
    return list(dict.fromkeys(factor.strip() for factor in spec.split("*")))


def spec_terms(spec: str, attributes: Attributes) -> dict[str, list[pl.Expr]]:
    """The terms of a formula such as `a*b`, in R's order, each with what makes it 1."""
    choices = [
        [(t.name, pl.col(name) == t.level) for t in terms_of({name: attributes[name]})]
        if name in attributes
        else [(name, pl.col(name))]
        for name in factors_of(spec)
    ]
    return {INTERCEPT: []} | {
        ":".join(name for name, _ in parts): [test for _, test in parts]
        for order in range(1, len(choices) + 1)
        for chosen in combinations(choices, order)
        for parts in product(*chosen)
    }


def model_matrix(frame: pl.DataFrame, spec: str, attributes: Attributes) -> Array:
    _, *terms = spec_terms(spec, attributes).items()
    columns = frame.select(pl.all_horizontal(tests).alias(name) for name, tests in terms)
    return np.column_stack([np.ones(len(frame)), columns.to_numpy()])


def identified(matrix: Array) -> tuple[Array, Array]:
    """Masks over columns: a full-rank set to fit, and those whose coefficient the data fix."""
    rows = np.unique(matrix, axis=0)
    ranks = [0, *(np.linalg.matrix_rank(rows[:, : i + 1]) for i in range(rows.shape[1]))]
    return np.diff(ranks) > 0, np.isclose((np.linalg.pinv(rows) @ rows).diagonal(), 1)
