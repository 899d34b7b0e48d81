"""All that a report is made from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from llava_probe.study import Study

Tables = dict[str, pl.DataFrame]


@dataclass(frozen=True)
class RunRecord:
    name: str
    ads: Path
    views: dict[str, Path]  # the folder of what each model saw, by the report's name for it
    study: Study  # as it was run
    manifest: dict[str, Any]  # what run.json says
    names: dict[str, str]  # what the report calls each of its models, by label


@dataclass(frozen=True)
class Contents:
    title: str
    responses: pl.DataFrame
    tables: Tables
    study: Study
    runs: tuple[RunRecord, ...] = ()  # A bare table has none.
