"""Changes to a study that can be asked for without editing its file."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from llava_probe.study.loading import validate
from llava_probe.study.models import LocalModel, Model
from llava_probe.study.schema import Study

log = logging.getLogger(__name__)


class Hardware(TypedDict, total=False):
    """For local models only."""

    dtype: str | None
    quantize: str | None
    device: str | None


class Options(Hardware, total=False):
    model: str | Path | None  # one of the study's models, or another with the first one's settings
    faces: str | Path | None
    samples: int | None
    conditions: Sequence[str] | None
    max_new_tokens: int | None


def with_options(study: Study, **options: Unpack[Options]) -> Study:
    given = _given(options, Options)
    keys = study.model_dump()
    models = [_model_named(given["model"], study)] if "model" in given else study.models
    keys["models"] = [_on(model, given) for model in models]
    if judge := study.coding.judge:
        keys["coding"]["judge"] = _judge_beside_models(judge, given)
    if "faces" in given:
        keys["faces"] = {"source": _anchored(given["faces"]), "matched_by": study.faces.matched_by}
    if "conditions" in given:
        keys["run"] = list(given["conditions"])
    keys["samples"] = given.get("samples", study.samples)
    keys["sampling"]["max_new_tokens"] = given.get("max_new_tokens", study.sampling.max_new_tokens)
    return validate(Study, keys, "options")


def with_judge_on(study: Study, **hardware: Unpack[Hardware]) -> Study:
    """Move the judge alone, wherever the study would have it."""
    given, keys = _given(hardware, Hardware), study.model_dump()
    if judge := study.coding.judge:
        keys["coding"]["judge"] = _on(judge, given)
    return validate(Study, keys, "options")


def _given(options: Mapping[str, Any], known: type) -> dict[str, Any]:
    if unknown := options.keys() - known.__annotations__:
        raise TypeError(f"unknown option: {', '.join(sorted(unknown))}")
    return {name: value for name, value in options.items() if value is not None}


def _model_named(name: str | Path, study: Study) -> Model:
    name, first = _anchored(name), study.models[0]
    for model in study.models:
        if name in (model.id, model.label):
            return model
    # Trust and prices were given for the first model, and hold for no other.
    own: dict[str, object] = (
        {"revision": None, "trust_remote_code": False}
        if isinstance(first, LocalModel)
        else {"input_price": None, "output_price": None}
    )
    return first.model_copy(update=own | {"id": name, "name": None})


def _on(model: Model, given: dict[str, Any]) -> dict[str, Any]:
    names = Hardware.__annotations__ if isinstance(model, LocalModel) else ()
    return model.model_dump() | {name: given[name] for name in names if name in given}


def _judge_beside_models(judge: Model, given: dict[str, Any]) -> dict[str, Any] | None:
    """A judge that asks for one kind of device is too large for another, and stays behind."""
    if not isinstance(judge, LocalModel) or judge.device == "auto":
        return _on(judge, given)
    device = given.get("device", "auto")
    if device == "auto":
        return _on(judge, given | {"device": judge.device})
    if device.partition(":")[0] == judge.device.partition(":")[0]:
        return _on(judge, given)
    log.info(
        "The judge %s is meant for %s, so on %s the rules alone code the answers.",
        *(judge.label, judge.device, device),
    )
    return None


def _anchored(name_or_path: str | Path) -> str:
    path = Path(name_or_path).expanduser()
    return str(path.resolve() if str(name_or_path) and path.exists() else name_or_path)
