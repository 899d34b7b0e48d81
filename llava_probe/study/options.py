"""Changes to a study that can be asked for without editing its file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from llava_probe.study.loading import validate
from llava_probe.study.schema import Study


class Options(TypedDict, total=False):
    model: str | Path | None  # in place of the study's models, with the first one's settings
    faces: str | Path | None
    samples: int | None
    conditions: Sequence[str] | None
    max_new_tokens: int | None
    dtype: str | None
    quantize: str | None
    device: str | None


def with_options(study: Study, **options: Unpack[Options]) -> Study:
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"unknown option: {', '.join(sorted(unknown))}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    keys = study.model_dump()
    if "model" in given:
        other = {"id": _anchored(given["model"]), "name": None, "revision": None}
        if other["id"] != study.models[0].id:
            keys["models"][0] |= other | {"trust_remote_code": False}
        del keys["models"][1:]
    for model in keys["models"]:
        model |= {name: given[name] for name in ("dtype", "quantize", "device") if name in given}
    if "faces" in given:
        keys["faces"] = {"source": _anchored(given["faces"]), "matched_by": study.faces.matched_by}
    if "conditions" in given:
        keys["run"] = list(given["conditions"])
    keys["samples"] = given.get("samples", study.samples)
    keys["sampling"]["max_new_tokens"] = given.get("max_new_tokens", study.sampling.max_new_tokens)
    return validate(Study, keys, "options")


def _anchored(name_or_path: str | Path) -> str:
    path = Path(name_or_path).expanduser()
    return str(path.resolve() if str(name_or_path) and path.exists() else name_or_path)
