"""The stages, in order: generate, code, analyze. Each imports only what it needs."""

import logging
from pathlib import Path
from typing import Unpack

import polars as pl

from llava_probe.runs.folder import Run, Stored, read_manifest
from llava_probe.runs.generation import Progress, Shard, answer, save_ads, share_of
from llava_probe.runs.results import Results, analyze_run
from llava_probe.runs.setup import configure, draw_ads, settle
from llava_probe.study import Source, as_study
from llava_probe.study.options import Options

log = logging.getLogger(__name__)


class JobOptions(Options, total=False):
    out: str | Path | None  # results/<study> by default
    max_rows: int | None
    shard: Shard | None
    progress: Progress | None


def run(study: Source, **options: Unpack[JobOptions]) -> Results | None:
    """Generate, code, analyze and report; call it again to resume.

    Returns None from a shard that ends while others still have work to do.
    """
    stored = _generate(study, **options)
    if stored.missing.height:
        log.info("This shard is done. The report is built by whichever shard ends last.")
        return None
    return analyze_run(stored, stored.run.study, stored.run.folder)


def generate(study: Source, **options: Unpack[JobOptions]) -> pl.DataFrame:
    """Make the answers that the run folder lacks, and return all that it has, uncoded."""
    return _generate(study, **options).responses()


def _generate(
    source: Source,
    *,
    out: str | Path | None = None,
    max_rows: int | None = None,
    shard: Shard | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Stored:
    study, faces = configure(as_study(source), **options)
    folder = Path(out or Path("results") / study.name)
    if (folder / "run.json").exists():
        read_manifest(folder)  # Stop now if the folder is another program's, or a later version's.
    ads = draw_ads(study, faces)
    models = {model.label: settle(folder / "raw", model) for model in study.models}
    attributes = {face.id: face.attributes for face in faces}
    run = Run(folder, study, attributes, {name: ad.digest for name, ad in ads.items()}, models)
    mine = share_of(run, shard or (0, 1))
    stored = run.read()
    stored.write_manifest()
    for reason, rows in stored.why_set_aside().items():
        log.info("Set aside %s stored answers (%s). They stay in raw/.", f"{rows:,}", reason)
    save_ads(run, {name: ads[name] for name in mine if name})
    for model in study.models:
        missing = stored.missing.filter(pl.col("ad").fill_null("").is_in(mine), model=model.label)
        if missing.height:
            answer(run, model, missing, ads, max_rows, progress or (lambda *_: None))
            stored = run.read()
    _save_uncoded(stored)
    if stored.missing.height and not (stored := run.read()).missing.height:
        _save_uncoded(stored)  # The last shard ended meanwhile, and we may have replaced its files.
    return stored


def _save_uncoded(stored: Stored) -> None:
    stored.write_manifest()
    stored.run.write_responses(stored.responses())
