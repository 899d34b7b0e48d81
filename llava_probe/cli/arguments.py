"""The arguments that several commands share."""

import re
import shlex
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from llava_probe.errors import FETCH, InputError

StudyName = Annotated[
    str, Argument(metavar="STUDY", help="A study file, or a built-in study such as demo or llava.")
]
TableOrRun = Annotated[Path, Argument(metavar="TABLE", help="A table, or a run folder.")]
OtherStudy = Annotated[
    str | None,
    Option(
        "--study", help="Whose scale and contrasts to use. By default the run's, or the paper's."
    ),
]


def job_options(
    study: StudyName,
    out: Annotated[Path | None, Option(help="The run folder. By default results/<study>.")] = None,
    model: Annotated[
        str | None, Option(help="A hub name or folder, in place of the study's models.")
    ] = None,
    faces: Annotated[str | None, Option(help="drawn, pairs, or your own table or folder.")] = None,
    samples: Annotated[int | None, Option(help="Answers for each face and prompt.")] = None,
    conditions: Annotated[
        str | None, Option(help="Which conditions to run, with commas between.")
    ] = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest answer.")] = None,
    dtype: Annotated[str | None, Option(help="auto, float32, float16 or bfloat16.")] = None,
    quantize: Annotated[str | None, Option(help="none, int8 or nf4.")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda, cuda:1, mps, ...")] = None,
    max_rows: Annotated[int | None, Option(min=1, help="Most sequences to decode at once.")] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Do part I of N, with I from 0.")
    ] = None,
) -> dict[str, Any]:
    """The Python API's arguments, from the command line's."""
    options = dict(locals())
    if conditions is not None:
        options["conditions"] = [name.strip() for name in conditions.split(",") if name.strip()]
    if shard is not None:
        if not (parts := re.fullmatch(r"(\d+)/(\d+)", shard)):
            raise InputError(f'--shard "{shard}" is not of the form I/N, such as 0/4.')
        options["shard"] = int(parts[1]), int(parts[2])
    return options


def with_job_options(command: Callable[[dict[str, Any]], None]) -> Callable[..., None]:
    """Give a command the parameters of `job_options`, and hand it their result."""

    @wraps(job_options, assigned=["__annotations__"])
    def parsed(**arguments: Any) -> None:
        command(job_options(**arguments))

    parsed.__name__, parsed.__doc__ = command.__name__, command.__doc__
    return parsed


def fetch_command() -> str:
    """The command that downloads what this one needs."""
    command, *arguments = sys.argv[1:]
    same = command in ("run", "generate", "job", "plan", "fetch")
    return shlex.join(["llava-probe", "fetch", *arguments]) if same else FETCH


def require_out(source: Path, out: Path | None, what: str) -> None:
    if out is None and source.is_file():
        raise InputError(f"Say where the result goes, with --out {what}.")
