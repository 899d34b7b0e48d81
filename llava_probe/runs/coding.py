"""The coding stage, for a run folder or a bare table."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

import polars as pl

from llava_probe.coding import code_answers
from llava_probe.runs.audit_records import audit_tables
from llava_probe.runs.folder import Run, Stored
from llava_probe.runs.generation import Progress
from llava_probe.runs.judging import Judge
from llava_probe.study import PAPER, Source, Study, as_study
from llava_probe.study.coding import Coding
from llava_probe.study.options import Hardware, with_judge_on
from llava_probe.study.schema import CODER_COLUMNS, RESPONSE_COLUMNS
from llava_probe.tables import check_writable, read_table, write_table


def code(
    source: pl.DataFrame | str | Path,
    *,
    out: str | Path | None = None,
    study: Source | None = None,
    progress: Progress | None = None,
    **hardware: Unpack[Hardware],
) -> pl.DataFrame:
    """Code a run folder, or any table with a `text` column. Rows and columns are kept.

    The judge is the run's, or that of `study`; a table without `study` gets none. `device`, `dtype`
    and `quantize` are the judge's.
    """
    out = Path(out) if out else None
    if out:
        check_writable(out)
    if isinstance(source, pl.DataFrame) or not Path(source).is_dir():
        chosen = as_study(study or as_study(PAPER).model_copy(update={"coding": Coding()}))
        coded = _code_table(source, with_judge_on(chosen, **hardware), out, progress)
    else:
        stored = Run.open(Path(source)).read()
        chosen = with_judge_on(as_study(study or stored.run.study), **hardware)
        judge_run(stored, chosen, progress)
        coded = code_run(stored, chosen, save=study is None or not out)
    if out:
        write_table(coded, out)
    return coded


def _code_table(
    table: pl.DataFrame | str | Path, study: Study, out: Path | None, progress: Progress | None
) -> pl.DataFrame:
    if not isinstance(table, pl.DataFrame):
        table = read_table(Path(table), ["text"], ["finish_reason"])
    coded = code_answers(table, study.scale)
    with TemporaryDirectory() as scratch:
        if judge := Judge.of(study, out.with_name(f"{out.stem}-judge") if out else Path(scratch)):
            judge.work(coded, progress)
            return judge.apply(coded)
    return coded


def judge_run(stored: Stored, study: Study, progress: Progress | None) -> None:
    """Have the study's judge give the verdicts that the run lacks."""
    if judge := Judge.of(study, stored.run.raw):
        judge.work(code_answers(stored.responses(), study.scale), progress)


def code_run(stored: Stored, study: Study, *, save: bool) -> pl.DataFrame:
    """The run's answers, coded by the rules and the judge's stored verdicts. Loads no model."""
    responses = stored.responses()
    coded = code_answers(responses, study.scale)
    if judge := Judge.of(study, stored.run.raw):
        coded = judge.apply(coded)
    coded = coded.select(
        *RESPONSE_COLUMNS, *responses.drop(RESPONSE_COLUMNS, strict=False).columns, *CODER_COLUMNS
    )
    if save:
        stored.run.write_responses(coded)
    return coded


def coding_tables(stored: Stored, study: Study, responses: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """How the judge fared and what the audit found, if the run has them."""
    judge = Judge.of(study, stored.run.raw)
    judged = {"judge": judge.table(responses)} if judge else {}
    return judged | audit_tables(stored.run.raw, study, responses)
