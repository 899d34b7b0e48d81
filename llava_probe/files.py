"""Writing files so that no reader, on any node, ever sees half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4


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
