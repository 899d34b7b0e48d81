"""Checking a run's codes against a person's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from llava_probe.coding.agreement import draw_sample
from llava_probe.coding.rules import BLOCKED
from llava_probe.coding.sheet import read_sheets, write_sheet
from llava_probe.errors import InputError
from llava_probe.runs import audit_records as records
from llava_probe.runs.coding import code_run
from llava_probe.runs.folder import Run, Stored
from llava_probe.runs.results import analyze_run
from llava_probe.runs.sources import analyzed_as
from llava_probe.study import Source, Study, as_study
from llava_probe.study.schema import NON_LABELS

SIZE = 200  # answers of each model
_LARGEST = 10_000


@dataclass(frozen=True)
class Audit:
    sheets: list[Path]  # written, or read
    tables: dict[str, pl.DataFrame]  # "audit" and "audit_confusion", once a sheet has been read
    report: Path | None = None


def audit(
    run: str | Path,
    sheets: Sequence[str | Path] = (),
    *,
    out: str | Path | None = None,
    size: int | None = None,
    seed: int | None = None,
    study: Source | None = None,
) -> Audit:
    """Write a blind sample of a run for a person to code, or read the filled `sheets` back.

    With neither `sheets` nor an option, the run's audit.xlsx is read if it exists. `study` is as
    for `analyze`.
    """
    stored = Run.open(Path(run)).read()
    study = analyzed_as(stored.run, as_study(study) if study else None)
    own, drawing = Path(run) / "audit.xlsx", (out, size, seed) != (None, None, None)
    if sheets and drawing:
        raise InputError(
            "--out, --size and --seed are for a new sheet. Leave them out to read one."
        )
    if sheets or (own.exists() and not drawing):
        return _read(stored, study, [Path(sheet) for sheet in sheets] or [own])
    seed = stored.run.study.seed if seed is None else seed
    return _draw(stored, study, Path(out or own), SIZE if size is None else size, seed)


def _draw(stored: Stored, study: Study, path: Path, size: int, seed: int) -> Audit:
    least = 2 * (len(study.scale.labels) + len(NON_LABELS))
    if path.exists():
        raise InputError(f"{path} exists, and is never overwritten. Name a new file with --out.")
    if path.suffix.lower() != ".xlsx":
        raise InputError(f"Cannot write the sheet to {path}. Name an .xlsx file.")
    if not least <= size <= _LARGEST:
        raise InputError(f"--size must be from {least}, two for each code, to {_LARGEST:,}.")
    responses = code_run(stored, study, save=False)
    if responses.is_empty():
        raise InputError(f"{stored.run.folder} has no answers yet. Run the study first.")
    sample = draw_sample(records.with_items(responses), size, seed)
    records.save_sample(stored.run.raw, sample, {"sheet": path.name, "size": size, "seed": seed})
    # What a server withheld has no text, and a person must be told so to code it as a refusal.
    withheld = pl.col("finish_reason").is_in(BLOCKED)
    notice = pl.lit("[Refused by the server] ") + pl.col("text")
    shown = sample.with_columns(text=pl.when(withheld).then(notice).otherwise("text"))
    write_sheet(shown, study.scale, path)
    return Audit([path], {})


def _read(stored: Stored, study: Study, sheets: list[Path]) -> Audit:
    run = stored.run
    codes = read_sheets(sheets, set(records.read_samples(run.raw)["item"]), study.scale)
    names = [sheet.name for sheet in sheets]
    if not codes:
        raise InputError(f'{", ".join(names)}: no row has a code yet. Fill in the "code" column.')
    records.save_codes(run.raw, codes, {"sheets": names})
    tables = records.audit_tables(run.raw, study, code_run(stored, study, save=False))
    if not tables:
        raise InputError(
            "The run's answers or its scale have changed since this sample was drawn. Draw a new "
            "one with --out."
        )
    if not (page := run.folder / "report.html").exists():
        return Audit(sheets, tables)
    from llava_probe.report import shows_faces

    results = analyze_run(stored, study, run.folder, images=shows_faces(page))
    return Audit(sheets, tables, results.report)
