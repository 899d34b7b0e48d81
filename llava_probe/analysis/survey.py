"""A survey in which people place themselves on the scale: counts, or weighted microdata."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from llava_probe.analysis.estimate import Array, Estimate
from llava_probe.analysis.responses import flag, numbers
from llava_probe.analysis.terms import (
    factors_of,
    identified,
    members,
    model_matrix,
    spec_terms,
)
from llava_probe.errors import InputError
from llava_probe.study import Study
from llava_probe.study.analysis import BUILT_IN_SURVEY, NO_SURVEY
from llava_probe.study.base import require_known
from llava_probe.study.schema import Attribute
from llava_probe.tables import Faults, is_missing, match_levels, read_table

log = logging.getLogger(__name__)

BUILT_IN = Path(__file__).parent / "data" / "ces_2019.csv"
BUILT_IN_NAME = "unweighted CES 2019 respondents"
EVERYONE = "all"
# Columns that no attribute can be named.
LABEL, WEIGHT, COUNT, TOTAL = "(label)", "(weight)", "(count)", "(total)"


@dataclass(frozen=True)
class Survey:
    name: str
    labels: list[str]
    attributes: dict[str, Attribute]
    population: pl.DataFrame
    respondents: pl.DataFrame  # those who have one of the study's levels on every attribute

    def shares(self, rows: pl.DataFrame) -> Estimate:
        return self._fit(rows, np.ones((len(rows), 1)))[0]

    def group(self, levels: dict[str, str]) -> Estimate:
        return self.shares(self.respondents.filter(members(self.respondents, levels)))

    def covers(self, spec: str) -> bool:
        return all(name in self.attributes for name in factors_of(spec))

    def regress(self, spec: str) -> dict[str, Estimate]:
        """Each term's coefficient on the share of each label."""
        fits = self._fit(self.respondents, model_matrix(self.respondents, spec, self.attributes))
        return dict(zip(spec_terms(spec, self.attributes), fits, strict=True))

    def _fit(self, rows: pl.DataFrame, matrix: Array) -> list[Estimate]:
        """Weighted least squares with HC1 errors, of all labels' indicators at once."""
        chosen = rows[LABEL].to_numpy()[:, None] == np.array(self.labels)
        weight, count = rows[WEIGHT].to_numpy(), rows[COUNT].to_numpy()
        unknown = Estimate.unknown("too few such respondents in the survey", len(self.labels))
        if count.sum() <= matrix.shape[1]:
            return [unknown] * matrix.shape[1]
        fitted, known = identified(matrix)
        pulls = np.linalg.pinv((matrix.T * weight * count) @ matrix) @ matrix.T * weight
        coefficients = (pulls * count) @ chosen
        residuals, df = chosen - matrix @ coefficients, count.sum() - fitted.sum()
        return [
            Estimate(value, (residuals.T * count * pull**2) @ residuals * count.sum() / df, df)
            if ok
            else unknown
            for value, pull, ok in zip(coefficients, pulls, known, strict=True)
        ]


def load_survey(study: Study) -> Survey | None:
    """The study's survey. The built-in one serves only a study that has its labels."""
    settings = study.analysis.survey
    if settings.source == NO_SURVEY:
        return None
    built_in = settings.source == BUILT_IN_SURVEY
    path = BUILT_IN if built_in else Path(settings.source)
    if built_in:
        typed = read_table(path)["label"].unique()
        matched = match_levels(typed, study.scale.labels)
        if matched.has_nulls() or len(matched) != len(study.scale.labels):
            return None
    else:
        _check_maps(study)
    rows = _read(path, study)
    everyone = rows.filter(pl.col(TOTAL))
    rows = rows.filter(~pl.col(TOTAL))
    attributes = {}
    for name, attribute in study.attributes.items():
        absent = [x for x in attribute.levels if name not in rows or x not in rows[name]]
        if attribute.reference not in absent and len(absent) < len(attribute.levels) - 1:
            attributes[name] = attribute
        elif name in rows and not built_in:
            raise InputError(
                f'{path.name}: no respondent\'s {name} is "{absent[0]}". Say which values mean it '
                f'under [analysis.survey.levels.{name}], with a line such as "1" = "{absent[0]}".'
            )
    name = BUILT_IN_NAME if built_in else settings.name or path.stem
    population = everyone if len(everyone) else rows
    return Survey(name, study.scale.labels, attributes, population, rows.drop_nulls([*attributes]))


def as_own_table(study: Study) -> tuple[pl.DataFrame, dict[str, object]]:
    """The study's survey with only what the analysis uses, and the settings that read it."""
    rows = _read(Path(study.analysis.survey.source), study)
    # Under other headers, since an attribute may be called "weight".
    columns = {name: f"respondent's {name}" for name in study.attributes if name in rows}
    table = rows.select(
        *(pl.when(TOTAL).then(pl.lit(EVERYONE)).otherwise(a).alias(h) for a, h in columns.items()),
        label=LABEL,
        weight=WEIGHT,
        n=pl.col(COUNT).cast(pl.Int64),
    )
    return table, {"columns": columns}


def _check_maps(study: Study) -> None:
    settings = study.analysis.survey
    try:
        for label in settings.labels.values():
            require_known("labels: label", label, study.scale.labels)
        for name in [*settings.columns, *settings.levels]:
            require_known("attribute", name, study.attributes)
        for name, meanings in settings.levels.items():
            for level in meanings.values():
                require_known(f"levels.{name}: level", level, study.attributes[name].levels)
    except ValueError as error:
        raise InputError(f"analysis.survey: {error}") from None


def _read(path: Path, study: Study) -> pl.DataFrame:
    settings, labels = study.analysis.survey, study.scale.labels
    columns = {name: settings.columns.get(name, name) for name in study.attributes}
    required = [settings.label, *settings.columns.values(), *filter(None, [settings.weight])]
    table = read_table(path, required, [*columns.values(), "n", "weight"], numbered=True)
    answers = table[settings.label].cast(pl.String)
    skipped = [*settings.missing, *filter(is_missing, answers.drop_nulls().unique())]
    table = table.filter(answers.is_not_null() & match_levels(answers, skipped).is_null())
    if table.is_empty():
        raise InputError(f'{path.name} has no answer in its column "{settings.label}".')

    label = match_levels(table[settings.label], {x: x for x in labels} | settings.labels)
    if label.has_nulls():
        strays = table[settings.label].cast(pl.String).filter(label.is_null()).unique().sort()
        raise InputError(
            f"{path.name}: {settings.label} holds values that are not the scale's labels: "
            f"{', '.join(strays.head(10))}. Map each under [analysis.survey.labels], with a line "
            f'such as "{strays[0]}" = "LABEL", or list it in analysis.survey.missing.'
        )
    faults = Faults(path.name)
    weight = settings.weight or "weight"
    rows = pl.DataFrame({LABEL: label}).with_columns(
        (numbers(table, column, faults) if column in table else pl.lit(1.0)).alias(name)
        for name, column in ((WEIGHT, weight), (COUNT, "n"))
    )
    uncounted = (rows[COUNT] % 1 != 0).fill_null(True)
    if "n" in table:  # "1.000" is a thousand in much of the world.
        uncounted |= table["n"].cast(pl.String).str.contains(r"\.000\s*$").fill_null(False)
    flag(table.filter(uncounted), faults, "n must be a whole number of respondents.")
    held = {name: table[column] for name, column in columns.items() if column in table}
    alls = sum(match_levels(cells, [EVERYONE]).is_not_null().to_numpy() for cells in held.values())
    alls = np.broadcast_to(alls, len(table))
    mixed = pl.Series((alls > 0) & (alls < len(held)))
    flag(table.filter(mixed), faults, "this subtotal would count people twice. Remove it.")
    faults.raise_any()
    for name, cells in held.items():
        levels = {level: level for level in study.attributes[name].levels}
        rows = rows.with_columns(
            match_levels(cells, levels | settings.levels.get(name, {})).alias(name)
        )
        others = cells.cast(pl.String).filter(rows[name].is_null() & pl.Series(alls == 0))
        if listed := ", ".join(others.drop_nulls().unique().sort().head(10)):
            log.info("%s: no level of %s, so in the population only: %s.", path.name, name, listed)
    if unweighted := rows[WEIGHT].null_count():
        log.warning("%s: rows with no weight are left out (%d).", path.name, unweighted)
    rows = rows.with_columns(pl.Series(TOTAL, alls > 0))
    return rows.filter(pl.col(WEIGHT) > 0, pl.col(COUNT) > 0)
