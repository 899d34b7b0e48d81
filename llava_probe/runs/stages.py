"""The stages, in order: generate, code, analyze. Each imports only what it needs."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Unpack

import polars as pl

from llava_probe.runs.coding import judge_run
from llava_probe.runs.folder import Stored, folder_of
from llava_probe.runs.generation import (
    Progress,
    Shard,
    answer,
    check_shard,
    lacking,
    save_ads,
    share_of,
)
from llava_probe.runs.results import Results, analyze_run
from llava_probe.runs.setup import (
    assemble,
    check_later_stages,
    configure,
    draw_ads,
    settle,
    settled_backend,
)
from llava_probe.study import Source, as_study
from llava_probe.study.design import check_size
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
    stored = make_answers(study, to_report=True, **options)
    if not stored.complete:
        log.info("This shard is done. The report is built by whichever shard ends last.")
        return None
    return conclude(stored, options.get("progress"))


def generate(study: Source, **options: Unpack[JobOptions]) -> pl.DataFrame:
    """Make the answers that the run folder lacks, and return all that it has, uncoded."""
    return make_answers(study, to_report=False, **options).responses()


def conclude(stored: Stored, progress: Progress | None) -> Results:
    """From a complete run's answers to its report. Any number of jobs may do this at once."""
    stored.write_forced()
    judge_run(stored, stored.run.study, progress)
    return analyze_run(stored, stored.run.study, stored.run.folder)


def make_answers(
    source: Source,
    *,
    to_report: bool,
    out: str | Path | None = None,
    max_rows: int | None = None,
    shard: Shard | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Stored:
    """Make what a shard lacks. With `to_report`, first make sure of what the report will need."""
    study, faces = configure(as_study(source), **options)
    check_shard(shard := shard or (0, 1))
    check_size(study, len(faces))
    if to_report:
        check_later_stages(study, [face.id for face in faces])
    folder = folder_of(study, out)
    models = {model.label: settle(folder / "raw", model) for model in study.models}
    ads = draw_ads(study, faces)
    run = assemble(folder, study, faces, ads, models)
    share, stored = share_of(run, shard), run.read()
    work = [(model, *lacking(stored, model, share)) for model in study.models]
    work = [
        (model, answers, choices)
        for model, answers, choices in work
        if len(answers) or len(choices)
    ]
    needed = [model for model, *_ in work]
    if work and to_report and (judge := study.coding.judge):
        settle(run.raw, judge)
        needed.append(judge)
    for backend in (settled_backend(run.raw, model) for model in needed):
        if backend.to_fetch():
            backend.fetch()  # With no internet this stops the job now, and not hours in.
    stored.write_manifest()
    for reason, rows in stored.why_set_aside().items():
        log.info("Set aside %s stored answers (%s). They stay in raw/.", f"{rows:,}", reason)
    save_ads(run, {name: ads[name] for name in share if name})
    for model, answers, choices in work:
        answer(run, model, answers, choices, ads, max_rows, progress)
    stored = run.read() if work else stored
    save = Stored.write_manifest if to_report else _save_uncoded
    save(stored)
    if not stored.complete and (stored := run.read()).complete:
        save(stored)  # The last shard ended meanwhile, and we may have replaced its files.
    return stored


def _save_uncoded(stored: Stored) -> None:
    """Leaves alone a file that has the same answers, since it may also have their codes."""
    stored.write_manifest()
    stored.write_forced()
    responses = stored.responses()
    with suppress(OSError, pl.exceptions.PolarsError):
        before = pl.read_parquet(stored.run.folder / "responses.parquet", glob=False)
        if before.select(responses.columns).equals(responses):
            return
    stored.run.write_responses(responses)
