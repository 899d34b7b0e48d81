"""Reading a replication archive: a run's coded answers, frozen, with no raw/ folder."""

from pathlib import Path

import polars as pl

from llava_probe.runs.folder import Run, read_manifest
from llava_probe.study import load_study
from llava_probe.tables import read_table

PROVENANCE, STUDY, DATA, ANSWERS = "provenance.json", "study.toml", "data", "answers"
# The other tables in data/, by the key under which the analysis takes them.
EXTRAS = {
    "forced": "forced_choice",
    "judge": "judge",
    "audit": "audit",
    "audit_confusion": "audit_confusion",
}


def is_archive(folder: Path) -> bool:
    return (folder / PROVENANCE).is_file() and not (folder / "run.json").exists()


def open_archive(folder: Path) -> Run:
    return Run.of(folder, load_study(folder / STUDY), read_manifest(folder / PROVENANCE))


def read_archive(folder: Path) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    """The answers with the codes that they were published with, and the other tables."""
    paths = {key: folder / DATA / f"{name}.parquet" for key, name in EXTRAS.items()}
    extras = {key: read_table(path) for key, path in paths.items() if path.exists()}
    return read_table(folder / DATA / f"{ANSWERS}.parquet"), extras
