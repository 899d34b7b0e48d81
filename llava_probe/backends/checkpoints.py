"""Finding a checkpoint's files, downloading them, and the revision that they are."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from llava_probe.errors import FETCH, NO_ROOM, InputError
from llava_probe.files import read_json, replacing
from llava_probe.hashing import digest, file_sha256

log = logging.getLogger(__name__)

_SETTINGS = ["*.json", "*.jinja", "*.model", "*.txt", "*.tiktoken"]
_UNUSED = ["*/*", "*.index.json", "trainer_state.json"]
# transformers loads the first of these that it finds. An index names the files that hold weights.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_TIMEOUT_SECONDS = 5  # A cluster's firewall may drop packets in silence.


def revision_of(model: str, revision: str | None, code: bool = False) -> str:
    """The hub's commit, or for a folder a hash of its files."""
    folder = locate(model, revision, code)
    if not Path(model).is_dir():
        return folder.name
    patterns = [*_SETTINGS, "*.py", "*.safetensors", "*.bin"]
    files = sorted({path for pattern in patterns for path in folder.glob(pattern)})
    with ThreadPoolExecutor() as threads:
        return digest([path.name for path in files], list(threads.map(file_sha256, files)))


def locate(model: str, revision: str | None, code: bool = False) -> Path:
    """The checkpoint's folder, with its Python files if `code`. Downloads only what is lacking."""
    return find(model, revision, code) or _download(model, revision, code)


def find(model: str, revision: str | None, code: bool = False) -> Path | None:
    """The checkpoint's folder, if all of it is on this machine. Opens no connection."""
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
    from huggingface_hub import errors

    try:
        folder = _settings(model, _pinned(model, revision), code, local_files_only=True)
    except errors.LocalEntryNotFoundError:
        return None
    except errors.HFValidationError:
        raise InputError(f'"{model}" is neither a folder nor a model\'s name on the hub.') from None
    entry = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
    whole = entry and all((folder / name).is_file() for name in _shards(entry))
    return folder if whole else None


def pin(model: str, revision: str | None, folder: Path) -> None:
    """Hold `revision` to this snapshot, since any other program's download moves the hub's refs."""
    ref = _ref(model, revision)
    if not Path(model).is_dir() and revision != folder.name and os.access(folder, os.W_OK):
        with replacing(ref, overwrite=False) as draft:
            draft.write_text(folder.name)


def _ref(model: str, revision: str | None) -> Path:
    from huggingface_hub import constants

    repo = Path(constants.HF_HUB_CACHE).expanduser() / f"models--{model.replace('/', '--')}"
    return repo / "refs" / f"llava-probe-{digest(revision or 'main')}"


def _pinned(model: str, revision: str | None) -> str | None:
    ref = _ref(model, revision)
    return ref.read_text() if ref.is_file() else revision


def _download(model: str, revision: str | None, code: bool) -> Path:
    from huggingface_hub import errors, hf_hub_download, model_info, snapshot_download

    try:
        info = model_info(model, revision=_pinned(model, revision), timeout=_TIMEOUT_SECONDS)
        names = {file.rfilename for file in info.siblings or ()}
        entry = next((name for name in _WEIGHTS if name in names), None)
        if not entry or "config.json" not in names:
            raise InputError(
                f"{model} is not in transformers' format, with config.json and model.safetensors. "
                "Name a checkpoint that is."
            )
        log.info("Downloading %s.", model)
        # The weights come last, so that whole weights mean a whole checkpoint.
        folder = _settings(model, info.sha, code)
        if shards := _shards(Path(hf_hub_download(model, entry, revision=info.sha))):
            snapshot_download(model, revision=info.sha, allow_patterns=shards)
    except InputError:
        raise
    except errors.GatedRepoError:
        raise InputError(
            f"{model} is gated. Accept its terms on its page, and run `hf auth login`."
        ) from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise InputError(
            f"The hub has no {model} at revision {revision or 'main'}. Check its name and "
            "revision. If it is private, run `hf auth login`."
        ) from None
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        if getattr(error, "errno", None) in NO_ROOM:
            raise InputError(
                f"There is no room for {model}. Set HF_HOME to a folder on a larger disk."
            ) from None
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"{model} is not on this machine, and cannot be downloaded ({cause}). Run `{FETCH}` "
            "once where there is internet, such as on a login node."
        ) from None
    pin(model, revision, folder)
    return folder


def _settings(model: str, revision: str | None, code: bool, **options: Any) -> Path:
    from huggingface_hub import snapshot_download

    allowed = [*_SETTINGS, "*.py"] if code else _SETTINGS
    return Path(
        snapshot_download(
            model, revision=revision, allow_patterns=allowed, ignore_patterns=_UNUSED, **options
        )
    )


def _shards(entry: Path) -> list[str]:
    return sorted(set(read_json(entry)["weight_map"].values())) if entry.suffix == ".json" else []
