"""The completions in a run's raw/ folder: the only thing that cannot be rebuilt.

Cluster file systems break SQLite and locks. So each job appends JSON lines to a file of its own,
beside a record of how it ran, and readers skip a torn last line and drop duplicates.
"""

import json
import logging
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic
from typing import Any, BinaryIO, Self
from uuid import uuid4

import polars as pl

from llava_probe.files import read_json, write_json

log = logging.getLogger(__name__)

# What makes a row the answer to one request. `key` hashes the settings behind it.
IDENTITY = ["key", "condition", "face", "prompt", "sample"]
RECEIPT = ["answered_by", "fingerprint", "usage"]  # Only rows from a server have these.
SCHEMA = pl.Schema(
    {
        "key": pl.String,
        "model": pl.String,
        "condition": pl.String,
        "face": pl.String,
        "prompt": pl.String,
        "sample": pl.Int64,
        "text": pl.String,
        "tokens": pl.Int64,
        "finish_reason": pl.String,
        **dict.fromkeys(RECEIPT, pl.String),
    }
)
# The same for raw/forced/, which has a row for each label.
FORCED_IDENTITY = ["key", "face", "prompt", "label"]
FORCED_SCHEMA = pl.Schema({**dict.fromkeys(FORCED_IDENTITY, pl.String), "probability": pl.Float64})
_SYNC_SECONDS = 2.0


def _sealed(body: bytes) -> bytes:
    """An unclosed JSON object, closed with its own checksum."""
    return b'%s, "crc": "%08x"}' % (body, zlib.crc32(body))


_SEAL = len(_sealed(b""))


def _line(row: dict[str, Any]) -> bytes:
    # A server can send half of a surrogate pair, which no reader of UTF-8 would take.
    return _sealed(json.dumps(row, ensure_ascii=False).encode(errors="replace")[:-1]) + b"\n"


class Writer:
    """One job's files in raw/ or a folder of it. Nothing is created until there is a row."""

    def __init__(self, folder: Path, record: Callable[[], dict[str, Any]]) -> None:
        self.started = datetime.now(UTC)
        self.path = folder / f"{self.started:%Y%m%dT%H%M%S%f}-{uuid4().hex[:8]}.jsonl"
        self.record = record
        self.file: BinaryIO | None = None
        self.synced = monotonic()

    def append(self, rows: Iterable[dict[str, Any]]) -> None:
        lines = b"".join(map(_line, rows))
        if lines and not self.file:
            self._write_record()
            self.file = self.path.open("xb")
        if self.file:
            self.file.write(lines)
            self.file.flush()
            if monotonic() - self.synced > _SYNC_SECONDS:
                os.fsync(self.file.fileno())
                self.synced = monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.file:
            with self.file:
                os.fsync(self.file.fileno())
            self._write_record()

    def _write_record(self) -> None:
        started = self.started.isoformat(timespec="seconds")
        write_json(self.path.with_suffix(".json"), {"started": started} | self.record())


def read_rows(folder: Path, schema: pl.Schema, identity: Sequence[str]) -> pl.DataFrame:
    """Every sound row, once for each `identity`, with the `job` that wrote it first."""
    jobs = [_read_file(path, schema) for path in sorted(folder.glob("*.jsonl"))]
    none = pl.DataFrame(schema={**schema, "job": pl.String})
    return pl.concat([none, *jobs]).unique(identity, keep="first", maintain_order=True)


def read_records(folder: Path) -> dict[str, dict[str, Any]]:
    """How each job ran, oldest first."""
    return {path.stem: read_json(path) for path in sorted(folder.glob("[!.]*.json"))}


def _read_file(path: Path, schema: pl.Schema) -> pl.DataFrame:
    *lines, _torn = path.read_bytes().split(b"\n")
    sound = [line for line in lines if line == _sealed(line[:-_SEAL])]
    if len(sound) < len(lines):
        log.warning(
            "%s has damaged lines (%d). They are ignored, and running the study makes their "
            "answers again.",
            path,
            len(lines) - len(sound),
        )
    rows = pl.read_ndjson(b"\n".join(sound), schema=schema) if sound else schema.to_frame()
    return rows.with_columns(job=pl.lit(path.stem))
