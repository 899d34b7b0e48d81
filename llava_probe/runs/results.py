"""The last stage: tables, figures and the report, for a run folder or a bare table."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from llava_probe.errors import InputError
from llava_probe.runs.coding import code_run
from llava_probe.runs.folder import Run, Stored
from llava_probe.study import PAPER, Source, Study, as_study


@dataclass(frozen=True)
class Results:
    responses: pl.DataFrame
    tables: dict[str, pl.DataFrame]
    findings: list[str]
    report: Path | None


def analyze(
    source: pl.DataFrame | str | Path, *, out: str | Path | None = None, study: Source | None = None
) -> Results:
    """Analyze a run folder, or any table with `face`, `code` and attribute columns.

    Files go to `out`: by default a run's own folder, and nowhere for a table.
    """
    from llava_probe.analysis import read_responses

    if not isinstance(source, pl.DataFrame) and Path(source).is_dir():
        stored = Run.open(Path(source)).read()
        return analyze_run(stored, as_study(study or stored.run.study), Path(out or source))
    study = as_study(study or PAPER)
    responses = source if isinstance(source, pl.DataFrame) else read_responses(Path(source), study)
    return _results(responses, study, Path(out) if out else None, None)


def analyze_run(stored: Stored, study: Study, out: Path) -> Results:
    if stored.missing.height == stored.answers.height:
        raise InputError(f"{stored.run.folder} has no answers yet. Run the study first.")
    responses = code_run(stored, study, save=out == stored.run.folder)
    return _results(responses, study, out, stored)


def _results(
    responses: pl.DataFrame, study: Study, out: Path | None, stored: Stored | None
) -> Results:
    from llava_probe import analysis, report

    tables = analysis.analyze(responses, study)
    if out:
        report.write_report(out, responses, tables, study, stored.manifest() if stored else None)
    return Results(responses, tables, report.findings(tables, study), out and out / "report.html")
