"""Writing files so that no reader, on any node, ever sees half of one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from llava_probe.errors import InputError


@contextmanager
def replacing(target: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a path beside `target`, with its suffix, that becomes `target` if the block succeeds.

    Without `overwrite`, the first of several racing writers wins and the others change nothing.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid4().hex}{target.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if overwrite:
            draft.replace(target)
        else:
            with suppress(FileExistsError):
                target.hardlink_to(draft)  # Atomic on NFS and Lustre, where locks are not.
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder whose contents fill `target`, new or empty, if the block succeeds."""
    target = target.resolve()
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} exists, and is never overwritten. Name a new or empty folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=target if target.exists() else target.parent) as beside:
        (draft := Path(beside, target.name)).mkdir()
        yield draft
        if target.exists():  # It may be someone's working directory, so it is not replaced.
            for made in list(draft.iterdir()):
                made.rename(target / made.name)
        else:
            draft.rename(target)


@contextmanager
def buffered(target: Path) -> Iterator[BytesIO]:
    """`replacing`, for polars, which would report a full disk with no errno."""
    buffer = BytesIO()
    yield buffer
    with replacing(target) as draft:
        draft.write_bytes(buffer.getvalue())


def write_json(target: Path, value: object, *, overwrite: bool = True) -> None:
    with replacing(target, overwrite=overwrite) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or delete it.") from None
