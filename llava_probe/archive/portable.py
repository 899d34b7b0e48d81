"""A run's study, provenance and answers, with nothing left that names its machine or its user."""

import shutil
from pathlib import Path, PureWindowsPath
from typing import Any

import polars as pl
import tomli_w

from llava_probe.analysis.ratings import load_ratings
from llava_probe.analysis.survey import as_own_table
from llava_probe.coding.judge import Brief, read_exam
from llava_probe.coding.lexicon import flattened
from llava_probe.runs.archived import STUDY
from llava_probe.runs.folder import Run
from llava_probe.study import Study
from llava_probe.study.analysis import BUILT_IN_SURVEY, NO_SURVEY
from llava_probe.study.stimuli import BUILT_IN_FACES, DATASET_PREFIX
from llava_probe.tables import write_table

_OPENAI = "https://api.openai.com"


def portable_table(table: pl.DataFrame) -> pl.DataFrame:
    """A server may name a model by its folder."""
    return table.with_columns(
        table[column].replace({name: _name(name) for name in table[column].drop_nulls().unique()})
        for column in ("answered_by", "fingerprint", "revision")
        if column in table
    )


def portable_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """run.json without the study, which has a file of its own."""
    kept = {key: value for key, value in manifest.items() if key != "study"}
    return kept | {key: _scrubbed(manifest[key]) for key in ("models", "jobs")}


def write_study(study: Study, run: Run, archive: Path, *, images: bool) -> None:
    """The study in one file, which extends none, and in inputs/ the files that it names."""
    keys = study.model_dump(exclude_none=True)
    keys["coding"].setdefault("judge", False)

    def place(table: dict[str, Any], key: str, name: str) -> Path:
        table[key] = f"inputs/{name}"
        return archive / "inputs" / name

    for model, settled in zip(keys["models"], run.models.values(), strict=True):
        if "api" not in model:
            model["dtype"] = settled["dtype"]
            if not _is_absolute(settled["id"]):
                model["revision"] = settled["revision"]
        elif not _is_openai(settled["server"]):
            model["base_url"] = settled["server"]  # It may have come from the environment.
    for model in [*keys["models"], *filter(None, [keys["coding"]["judge"]])]:
        if "base_url" in model:
            model["base_url"] = "https://server.invalid/v1"
            model |= {price: model.get(price, 0.0) for price in ("input_price", "output_price")}
        model["id"] = _name(model["id"])
    keys["faces"].pop("images", None)
    if not _is_public(study.faces.source):
        keys["faces"] = study.faces.model_dump(include={"matched_by"}, exclude_none=True)
        keys["faces"]["images"] = "inputs/faces"
        write_table(run.attributes, place(keys["faces"], "source", "faces.csv"))
    for key in ("template", "font"):  # A template may show a face, and a font has its own licence.
        if source := keys["ad"].get(key):
            copy = place(keys["ad"], key, key + Path(source).suffix)
            if images:
                copy.parent.mkdir(exist_ok=True)
                shutil.copyfile(source, copy)
    if _is_absolute(study.scale.lexicon or ""):
        _write_toml(flattened(study.scale), place(keys["scale"], "lexicon", "lexicon.toml"))
    if study.coding.exam:
        exam = read_exam(study.coding, Brief(study.scale))
        write_table(exam, place(keys["coding"], "exam", "exam.csv"))
    if ratings := load_ratings(study):
        numbered = ratings.rows.with_columns(pl.col("rater").rank("dense").cast(str).str.zfill(6))
        write_table(numbered, place(keys["analysis"], "ratings", "ratings.csv"))
    if (survey := study.analysis.survey).source not in (BUILT_IN_SURVEY, NO_SURVEY):
        table, settings = as_own_table(study)
        keys["analysis"]["survey"] = settings | {"name": survey.name or Path(survey.source).stem}
        write_table(table, place(keys["analysis"]["survey"], "source", "survey.csv"))
    _write_toml(keys, archive / STUDY)


def _write_toml(keys: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(tomli_w.dumps(keys).encode())


def _is_absolute(name: str) -> bool:
    return bool(PureWindowsPath(name).anchor)  # On any system: a run may have been moved.


def _is_public(faces: str) -> bool:
    on_hub = faces.startswith(DATASET_PREFIX) and not _is_absolute(faces.partition(":")[2])
    return on_hub or faces in BUILT_IN_FACES


def _is_openai(server: str) -> bool:
    return server.removesuffix("/v1") == _OPENAI


def _name(model: str) -> str:
    return PureWindowsPath(model).name if _is_absolute(model) else model


def _scrubbed(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _scrubbed(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_scrubbed(inner, key) for inner in value]
    if not isinstance(value, str):
        return value
    if key in ("id", "revision"):
        return _name(value)
    if key == "server":
        return value if _is_openai(value) else "a compatible server"
    if key in ("model", "warning"):  # The user's own name for a model, and our words about it.
        return value
    return "(left out: it may name a path)" if {"/", "\\"} & set(value) else value
