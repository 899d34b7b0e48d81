"""Where built-in data and downloads lie."""

import os
from pathlib import Path

from platformdirs import user_cache_path

DATA = Path(__file__).parent / "data"
CACHE_VARIABLE = "LLAVA_PROBE_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("llava-probe")).expanduser()
