"""Making the answers that a run still lacks."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import polars as pl
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from llava_probe.backends import backend_for
from llava_probe.engine import Picture, Request
from llava_probe.errors import InputError
from llava_probe.files import replacing
from llava_probe.runs.folder import Run
from llava_probe.runs.store import IDENTITY, Writer
from llava_probe.study.design import sample_seed, sampling_of
from llava_probe.study.models import Model

log = logging.getLogger(__name__)

# Called with a model's name, its answers made so far in this job, and how many it has to make.
Progress = Callable[[str, int, int], None]
Shard = tuple[int, int]  # (I, N), with I from 0


def share_of(run: Run, shard: Shard) -> list[str]:
    """The ads of one shard. The empty name stands for the prompts that have no picture."""
    index, count = shard
    if not 0 <= index < count:
        raise InputError(f"Shard {index}/{count} does not exist: I/N needs 0 <= I < N.")
    return [*sorted(run.ads), ""][index::count]


def save_ads(run: Run, ads: dict[str, Picture]) -> None:
    for name, ad in ads.items():
        path = run.folder / "ads" / f"{name}.png"
        if _digest_in(path) != ad.digest:
            _save(ad.load(), path, ad.digest)


def answer(
    run: Run,
    model: Model,
    missing: pl.DataFrame,
    ads: dict[str, Picture],
    max_rows: int | None,
    progress: Progress,
) -> None:
    """Make and store one model's missing answers."""
    study, identity, backend = (
        run.study,
        run.models[model.label],
        backend_for(model, run.raw, max_rows),
    )
    sampling = {name: sampling_of(study, c) for name, c in study.active_conditions.items()}
    places = missing.select("model", *IDENTITY)
    requests = [
        Request(
            ads.get(ad),
            text,
            sample_seed(study, condition, face, prompt, sample),
            sampling[condition],
        )
        for ad, text, condition, face, prompt, sample in missing.select(
            "ad", "prompt_text", "condition", "face", "prompt", "sample"
        ).iter_rows()
    ]
    names = {ad: name for name, ad in ads.items()}

    def saw(ad: Picture, view: Image.Image) -> None:
        _save(view, run.folder / "seen" / model.label / f"{names[ad]}.png", ad.digest)

    def record() -> dict[str, object]:
        settings = {"identity": identity, "study": study.model_dump(mode="json")}
        return {"model": model.label} | backend.provenance() | settings

    done = 0
    with (
        closing(backend),
        Writer(run.raw, record) as writer,
        closing(backend.generate(identity, requests, saw)) as batches,
    ):
        for completions in batches:
            writer.append(
                places.row(c.index, named=True)
                | {"text": c.text, "tokens": c.tokens, "finish_reason": c.finish_reason}
                for c in completions
            )
            done += len(completions)
            progress(model.label, done, len(requests))


def _save(image: Image.Image, path: Path, ad_digest: str) -> None:
    notes = PngInfo()
    notes.add_text("ad", ad_digest)
    with replacing(path) as draft:
        image.save(draft, compress_level=1, pnginfo=notes)


def _digest_in(path: Path) -> object:
    with suppress(OSError), Image.open(path) as image:
        return image.info.get("ad")
    return None
