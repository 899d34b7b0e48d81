"""The coding stage, for a run folder or a bare table."""

from pathlib import Path

import polars as pl

from llava_probe.runs.folder import Run, Stored
from llava_probe.runs.generation import Progress
from llava_probe.study import PAPER, Source, Study, as_study
from llava_probe.study.schema import CODER_COLUMNS, RESPONSE_COLUMNS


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
        coded = code_answers(table, as_study(study or PAPER).scale)
    else:
        stored = Run.open(Path(source)).read()
        coded = code_run(stored, as_study(study or stored.run.study), save=study is None or not out)
    if out:
        write_table(coded, Path(out))
    return coded


def judge_run(stored: Stored, study: Study, progress: Progress | None) -> None:
    """Have the study's judge give the verdicts that the run lacks."""


def coding_tables(stored: Stored, study: Study, responses: pl.DataFrame) -> dict[str, pl.DataFrame]:
    return {}


def code_run(stored: Stored, study: Study, *, save: bool) -> pl.DataFrame:
    from llava_probe.coding import code_answers

    responses = stored.responses()
    coded = code_answers(responses, study.scale)
    coded = coded.select(
        *RESPONSE_COLUMNS, *responses.drop(RESPONSE_COLUMNS, strict=False).columns, *CODER_COLUMNS
    )
    if save:
        stored.run.write_responses(coded)
    return coded
