import polars as pl

from llava_probe.runs.folder import Run
from llava_probe.runs.store import IDENTITY, Writer
from llava_probe.study import load_study

FACES = {
    f"face-{n}": {"set": str(n // 4), "race": race, "gender": gender}
    for n, (race, gender) in enumerate(
        [(race, gender) for race in ("White", "Black") for gender in ("man", "woman")] * 2
    )
}


def study_with(folder, coding="judge = false", samples=3):
    path = folder / "study.toml"
    path.write_text(f'extends = "demo"\nrun = ["main"]\nsamples = {samples}\n[coding]\n{coding}')
    return path


def run_of(folder, study, answer):
    """A run folder whose row n holds `answer(n, row)`: a text, or a text and its finish reason."""
    study = load_study(study)
    identity = {"id": "none", "revision": "none", "dtype": "float32"}
    ads, models = {face: face for face in FACES}, {study.models[0].label: identity}
    run = Run(folder, study, FACES, ads, models, forcing=[])
    with Writer(run.raw, lambda: {"model": study.models[0].label}) as writer:
        for number, row in enumerate(run.read().missing.select("model", *IDENTITY).to_dicts()):
            given = answer(number, row)
            text, reason = given if isinstance(given, tuple) else (given, "stop")
            writer.append([row | {"text": text, "tokens": 1, "finish_reason": reason}])
    run.read().write_manifest()
    return folder


def saved(folder):
    return pl.read_parquet(folder / "responses.parquet")
