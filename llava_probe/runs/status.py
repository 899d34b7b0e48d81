"""How far runs have come. It reads only files, so it is safe while jobs write them."""

from pathlib import Path

import polars as pl

from llava_probe.errors import InputError
from llava_probe.runs.folder import RESULTS, Run, folder_of
from llava_probe.study import Source, Study, as_study


def status(source: Source | None = None, *, out: str | Path | None = None) -> pl.DataFrame:
    """Progress by run, model and condition: of a run folder, a study, or all runs in results/."""
    return pl.concat(
        Run.open(folder).read().counts().select(pl.lit(str(folder)).alias("run"), pl.all())
        for folder in _folders(source, out)
    )


def _folders(source: Source | None, out: str | Path | None) -> list[Path]:
    if out:
        return [Path(out).expanduser()]
    if source is None:
        if not (found := sorted(RESULTS.glob("*/run.json"))):
            raise InputError(f"There is no run in {RESULTS}/. Name a run folder.")
        return [path.parent for path in found]
    if not isinstance(source, Study) and Path(source).is_dir():
        return [Path(source)]
    folder = folder_of(as_study(source), None)
    if not (folder / "run.json").exists():
        raise InputError(f"No job has begun in {folder}. If the run is elsewhere, name its folder.")
    return [folder]
