"""The last stage: tables, figures and the report, for run folders or bare tables."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from llava_probe.runs.archived import is_archive
from llava_probe.runs.folder import Stored
from llava_probe.runs.sources import Answers, Part, model_names, read_sources, run_part
from llava_probe.study import Source, Study

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Results:
    responses: pl.DataFrame = field(repr=False)
    tables: dict[str, pl.DataFrame] = field(repr=False)
    cautions: list[str]
    findings: list[str]
    report: Path | None


def analyze(
    *sources: Answers,
    out: str | Path | None = None,
    study: Source | None = None,
    images: bool = True,
) -> Results:
    """Analyze runs, archives, or tables with `face`, `code` and attribute columns, as one study.

    Files go to `out`: by default a lone run's own folder or a lone archive's rebuilt/, and
    otherwise nowhere. Without `images`, the report shows no face.
    """
    match sources:
        case [str() | Path() as folder] if out is None and Path(folder).is_dir():
            out = Path(folder, "rebuilt") if is_archive(Path(folder)) else folder
    target = Path(out) if out else None
    joint, parts = read_sources(sources, study, target)
    return _results(parts, joint, target, images)


def analyze_run(stored: Stored, study: Study, out: Path, *, images: bool = True) -> Results:
    folder = stored.run.folder.resolve()
    part = run_part(folder.name, stored, study, save=out.resolve() == folder)
    return _results([part], study, out, images)


def _results(parts: list[Part], study: Study, out: Path | None, images: bool) -> Results:
    from llava_probe import analysis, report

    names, pieces, runs = model_names(parts), defaultdict(list), []
    for part, renamed in zip(parts, names, strict=True):
        for key, table in ({"responses": part.responses} | part.extras).items():
            if "model" in table:
                table = table.with_columns(pl.col("model").replace(renamed))
            elif len(parts) > 1:
                table = table.with_columns(run=pl.lit(part.name))
            pieces[key].append(table)
        if run := part.run:
            ads, views = run.folder / "ads", {name: run.seen_by(x) for x, name in renamed.items()}
            runs.append(report.RunRecord(part.name, ads, views, run.study, part.manifest, renamed))
    stacked = {key: pl.concat(tables, how="diagonal_relaxed") for key, tables in pieces.items()}
    responses, forced = stacked.pop("responses"), stacked.pop("forced", None)
    order = [name for renamed in names for name in renamed.values()]
    tables = analysis.analyze(responses, study, forced, models=order) | stacked

    title = ", ".join(part.name for part in parts)
    contents = report.Contents(title, responses, tables, study, tuple(runs))
    page = report.write_report(out, contents, images=images) if out else None
    cautions = report.cautions(contents)
    for caution in cautions:
        log.warning("%s", caution)
    return Results(responses, tables, cautions, report.findings(tables, study), page)
