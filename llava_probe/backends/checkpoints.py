"""Finding a checkpoint's files, and the revision that they are."""

import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from llava_probe.errors import InputError
from llava_probe.hashing import digest

log = logging.getLogger(__name__)

_NEEDED = ["*.safetensors", "*.json", "*.jinja", "*.model", "*.txt", "*.tiktoken", "*.py"]


def revision_of(model: str, revision: str | None) -> str:
    """The hub's commit, or for a folder a hash of its files."""
    folder = locate(model, revision)
    if not Path(model).is_dir():
        return folder.name
    files = sorted({path for pattern in [*_NEEDED, "*.bin"] for path in folder.glob(pattern)})
    with ThreadPoolExecutor() as threads:
        return digest([path.name for path in files], list(threads.map(_sha256, files)))


def locate(model: str, revision: str | None) -> Path:
    """The checkpoint's folder. The network is used only if the files are not all here yet."""
    if Path(model).is_dir():
        if not (Path(model) / "config.json").is_file():
            raise InputError(
                f"{model} has no config.json. Name the folder that holds a checkpoint."
            )
        return Path(model)
    if model.startswith("liuhaotian/"):
        twin = Path(model).name.replace("v1.5", "1.5")
        raise InputError(
            f"{model} is in the original LLaVA format, which has no processor. Use its twin from "
            f"llava-hf: llava-hf/{twin}-hf."
        )
    from huggingface_hub import errors, snapshot_download

    def snapshot(*, offline: bool) -> Path:
        return Path(
            snapshot_download(
                model,
                revision=revision,
                allow_patterns=_NEEDED,
                ignore_patterns=["*/*"],
                local_files_only=offline,
            )
        )

    try:
        with suppress(errors.LocalEntryNotFoundError):
            return snapshot(offline=True)
        log.info("Downloading %s.", model)
        return snapshot(offline=False)
    except errors.HFValidationError:
        raise InputError(f'"{model}" is neither a folder nor a model\'s name on the hub.') from None
    except OSError as error:
        raise InputError(
            f"{model} is not on this machine, and could not be downloaded: "
            f"{str(error).splitlines()[0]}\nCheck its name and revision. If this machine has no "
            "internet, run `llava-probe fetch` with the same study on one that has."
        ) from None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
