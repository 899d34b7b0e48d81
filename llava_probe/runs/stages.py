"""The stages, in order: generate, code, analyze. Each imports only what it needs."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import polars as pl

from llava_probe.errors import InputError
from llava_probe.runs.folder import Run, Stored, read_manifest
from llava_probe.runs.generation import Progress, Shard, answer, save_ads, share_of
from llava_probe.runs.setup import configure, draw_ads, settle
from llava_probe.study import PAPER, Study, load_study
from llava_probe.study.options import Options
from llava_probe.study.schema import CODER_COLUMNS, RESPONSE_COLUMNS

log = logging.getLogger(__name__)

Source = Study | str | Path  # a study, its file, or a built-in name


@dataclass(frozen=True)
class Results:
    responses: pl.DataFrame
    tables: dict[str, pl.DataFrame]
    findings: list[str]
    report: Path | None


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
    return _analyze_run(stored, stored.run.study, stored.run.folder)


def generate(study: Source, **options: Unpack[JobOptions]) -> pl.DataFrame:
    """Make the answers that the run folder lacks, and return all that it has, uncoded."""
    return _generate(study, **options).responses()


def code(
    source: pl.DataFrame | str | Path, *, out: str | Path | None = None, study: Source | None = None
) -> pl.DataFrame:
    """Code a run folder, or any table with a `text` column. Rows and columns are kept."""
    from llava_probe.coding import code_answers
    from llava_probe.tables import check_writable, read_table, write_table

    if out:
        check_writable(Path(out))
    if isinstance(source, pl.DataFrame) or not Path(source).is_dir():
        table = (
            source
            if isinstance(source, pl.DataFrame)
            else read_table(Path(source), ["text"], ["finish_reason"])
        )
        coded = code_answers(table, _study(study or PAPER).scale)
    else:
        stored = Run.open(Path(source)).read()
        coded = _code_run(stored, _study(study or stored.run.study), save=study is None or not out)
    if out:
        write_table(coded, Path(out))
    return coded


def analyze(
    source: pl.DataFrame | str | Path, *, out: str | Path | None = None, study: Source | None = None
) -> Results:
    """Analyze a run folder, or any table with `face`, `code` and attribute columns.

    Files go to `out`: by default a run's own folder, and nowhere for a table.
    """
    from llava_probe.analysis import read_responses

    if not isinstance(source, pl.DataFrame) and Path(source).is_dir():
        stored = Run.open(Path(source)).read()
        return _analyze_run(stored, _study(study or stored.run.study), Path(out or source))
    study = _study(study or PAPER)
    responses = source if isinstance(source, pl.DataFrame) else read_responses(Path(source), study)
    return _results(responses, study, Path(out) if out else None, None)


def _study(source: Source) -> Study:
    return source if isinstance(source, Study) else load_study(source)


def _generate(
    source: Source,
    *,
    out: str | Path | None = None,
    max_rows: int | None = None,
    shard: Shard | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Stored:
    study, faces = configure(_study(source), **options)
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


def _code_run(stored: Stored, study: Study, *, save: bool) -> pl.DataFrame:
    from llava_probe.coding import code_answers

    responses = stored.responses()
    coded = code_answers(responses, study.scale)
    coded = coded.select(
        *RESPONSE_COLUMNS, *responses.drop(RESPONSE_COLUMNS, strict=False).columns, *CODER_COLUMNS
    )
    if save:
        stored.run.write_responses(coded)
    return coded


def _analyze_run(stored: Stored, study: Study, out: Path) -> Results:
    if stored.missing.height == stored.answers.height:
        raise InputError(f"{stored.run.folder} has no answers yet. Run the study first.")
    responses = _code_run(stored, study, save=out == stored.run.folder)
    return _results(responses, study, out, stored)


def _results(
    responses: pl.DataFrame, study: Study, out: Path | None, stored: Stored | None
) -> Results:
    from llava_probe import analysis, report

    tables = analysis.analyze(responses, study)
    if out:
        report.write_report(out, responses, tables, study, stored.manifest() if stored else None)
    return Results(responses, tables, report.findings(tables, study), out and out / "report.html")
