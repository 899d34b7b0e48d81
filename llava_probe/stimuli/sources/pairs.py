"""PAIRS: 40 synthetic portraits in matched sets, downloaded once and checked by hash."""

from functools import partial
from pathlib import Path

import polars as pl
from PIL import Image

from llava_probe.errors import FETCH, InputError
from llava_probe.stimuli.images import read_image
from llava_probe.stimuli.places import CACHE_VARIABLE, DATA, cache_folder
from llava_probe.stimuli.sources.listing import Listing, Row, named_columns
from llava_probe.study import Study
from llava_probe.tables import Faults, read_table

URL = (
    "https://raw.githubusercontent.com/katiefraser/PAIRS/507075ac84d244c4f98b965ba257b197d4944b04/"
)
INDEX = DATA / "pairs.csv"
NOTE = (
    "The faces are synthetic portraits from PAIRS (Fraser and Kiritchenko, EACL 2024; CC BY 4.0), "
    "made for testing models. Their labels come from the prompts that generated them."
)
_TIMEOUT_SECONDS = (4, 30)  # to connect, and between bytes


def listing(study: Study) -> Listing:
    index = read_table(INDEX, numbered=True)
    table = named_columns(study, index.drop("sha256"), "pairs", "file")

    def image(row: Row) -> Image.Image:
        return read_image(_folder() / row["file"], row["file"])

    return Listing(table, image, Faults("pairs"), download=partial(_download, index))


def to_fetch() -> str | None:
    missing = sum(not (_folder() / file).is_file() for file in read_table(INDEX)["file"])
    return f"{missing} PAIRS portraits" if missing else None


def _folder() -> Path:
    return cache_folder() / "pairs"


def _download(index: pl.DataFrame) -> None:
    """Fetch each file that is absent or has the wrong hash. The rest need no network."""
    import pooch  # Slow to import, and no other source needs it.
    from requests import RequestException

    pooch.get_logger().setLevel("WARNING")
    hashes = dict(index.select("file", "sha256").iter_rows())
    store = pooch.Pooch(_folder(), URL, hashes)
    for file in hashes:
        try:
            store.fetch(file, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS))
        except RequestException as error:
            raise InputError(
                f"Cannot download the PAIRS faces from {URL} ({type(error).__name__}). Run "
                f"`{FETCH}` once where there is internet, such as on a login node."
            ) from None
        except ValueError:
            raise InputError(
                f"The download of {URL}{file} has the wrong hash, and was discarded. "
                "A proxy may have changed it: try again on another network."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot keep the PAIRS faces in {_folder()}: {error.strerror or error}. "
                f"Set {CACHE_VARIABLE} to a folder that you can write to."
            ) from None
