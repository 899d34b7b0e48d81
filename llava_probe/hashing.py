"""Stable hashes of settings and files: the same on every machine and in every release."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object) -> str:
    """64 bits, in hex, of values that JSON can hold."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=8).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
