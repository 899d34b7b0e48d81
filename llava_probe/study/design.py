"""Expanding a study into the answers that it asks for."""

from collections.abc import Sequence

import polars as pl

from llava_probe.engine import Sampling
from llava_probe.errors import InputError
from llava_probe.hashing import digest
from llava_probe.study.schema import LABELS_FIELD, Condition, Study

MAX_ANSWERS = 20_000_000


def sampling_of(study: Study, condition: Condition) -> Sampling:
    own = condition.model_dump(include={"temperature"}, exclude_none=True)
    return Sampling(**study.sampling.model_dump() | own)


def sample_seed(study: Study, condition: str, face: str | None, prompt: str, sample: int) -> int:
    return int(digest(study.seed, condition, face, prompt, sample), 16)


def prompt_text(study: Study, condition: Condition, prompt: str, sample: int) -> str:
    labels = study.scale.labels
    if condition.order == "reversed":
        labels = labels[::-1]
    elif condition.order == "shuffled":
        # Not by face: every face meets the same orders, so order cannot pass for a face's effect.
        labels = sorted(labels, key=lambda label: digest(study.seed, prompt, sample, label))
    text = study.prompts[prompt].text.replace(LABELS_FIELD, ", ".join(labels))
    return f"{text} {condition.instruction}" if condition.instruction else text


def check_size(study: Study, faces: int) -> None:
    shown = sum(faces if c.picture == "ad" else 1 for c in study.active_conditions.values())
    size = len(study.models) * shown * len(study.prompts) * study.samples
    if size > MAX_ANSWERS:
        raise InputError(
            f"The design asks for {size:,} answers, and the limit is {MAX_ANSWERS:,}. Use fewer "
            "samples, faces or conditions."
        )


def expand(study: Study, faces: Sequence[str]) -> pl.DataFrame:
    """One model's answers: condition, face, prompt, prompt_text, sample. Faces may be null."""
    check_size(study, len(faces))
    shown = {
        name: list(faces) if condition.picture == "ad" else [None]
        for name, condition in study.active_conditions.items()
    }
    return pl.concat(
        pl.DataFrame({"face": shown[name]}, {"face": pl.String})
        .select(pl.lit(name).alias("condition"), "face")
        .join(_questions(study, condition), how="cross", maintain_order="left_right")
        for name, condition in study.active_conditions.items()
    )


def forced_conditions(study: Study) -> list[str]:
    """The first condition of each picture and wording. A shuffled order has no one wording."""
    first: dict[object, str] = {}
    for name, condition in study.active_conditions.items():
        if condition.order != "shuffled":
            first.setdefault(condition.model_copy(update={"temperature": None}), name)
    return list(first.values())


def _questions(study: Study, condition: Condition) -> pl.DataFrame:
    rows = [
        (prompt, prompt_text(study, condition, prompt, sample), sample)
        for prompt in study.prompts
        for sample in range(study.samples)
    ]
    return pl.DataFrame(rows, ["prompt", "prompt_text", "sample"], orient="row")
