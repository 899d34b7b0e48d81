"""People's ratings of the same ads, on the same scale."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from llava_probe.analysis.cells import positions
from llava_probe.analysis.estimate import Array, Estimate, ratio
from llava_probe.analysis.responses import flag, names
from llava_probe.errors import InputError
from llava_probe.study import Study
from llava_probe.tables import Faults, match_levels, read_table


@dataclass(frozen=True)
class Ratings:
    origin: str
    labels: list[str]
    rows: pl.DataFrame  # face, label, rater

    def of(self, faces: list[str]) -> Array:
        """Counts [raters, faces, labels]. Without a `rater` column there is one rater."""
        rows = self.rows.with_columns(match_levels(self.rows["face"], faces)).drop_nulls("face")
        axes = {"rater": sorted(set(self.rows["rater"])), "face": faces, "label": self.labels}
        counts = np.zeros([len(values) for values in axes.values()], np.int32)
        np.add.at(counts, positions(rows, axes), 1)
        return counts

    def require_any_of(self, faces: list[str]) -> None:
        if faces and not self.of(faces).any():
            raise InputError(
                f"{self.origin} rates none of the study's faces. Name them as the answers do, like "
                f'"{faces[0]}", not "{self.rows["face"][0]}".'
            )


def rater_error(counts: Array) -> Estimate:
    """The error that faces share because the same people rated them, which pairing cannot see."""
    rated = counts[:, counts.any((0, 2))]
    rated = rated[rated.any((1, 2))]
    totals = rated.sum((0, 2))[:, None]
    shares = ratio(rated.sum(0), totals)
    raters, faces, labels = rated.shape
    if raters < 2:
        return Estimate.exact(np.zeros(labels))
    influence = ((rated - rated.sum(2, keepdims=True) * shares) / totals).sum(1) / faces
    return Estimate(np.zeros(labels), influence.T @ influence * raters / (raters - 1), raters - 1)


def load_ratings(study: Study) -> Ratings | None:
    if study.analysis.ratings is None:
        return None
    path = Path(study.analysis.ratings)
    table = read_table(path, ["face", "label"], ["rater"], numbered=True)
    faults = Faults(path.name)
    table = table.with_columns(
        names(table["face"], []),
        faults.levels(table, "label", study.scale.labels, allow_missing=True),
        names(table["rater"], []) if "rater" in table else pl.lit("anyone").alias("rater"),
    ).drop_nulls("label")
    for name in ("face", "rater"):
        flag(table.filter(pl.col(name).is_null()), faults, f"{name} is empty. Fill it in.")
    faults.raise_any()
    if table.is_empty():
        raise InputError(f"{path.name} holds no rating. Give a row for each, with face and label.")
    return Ratings(path.name, study.scale.labels, table.select("face", "label", "rater"))
