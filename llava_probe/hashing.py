"""Stable hashes of settings: the same on every machine and in every release."""

import hashlib
import json


def digest(*parts: object) -> str:
    """64 bits, in hex, of values that JSON can hold."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=8).hexdigest()
