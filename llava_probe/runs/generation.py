"""Making the answers that a run still lacks."""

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
from llava_probe.hashing import digest
from llava_probe.runs.folder import Run, Stored
from llava_probe.runs.store import FORCED_IDENTITY, IDENTITY, Writer
from llava_probe.study import Study
from llava_probe.study.design import sample_seed, sampling_of
from llava_probe.study.models import Model

# Called with a model's name, its answers made so far in this job, and how many it has to make.
Progress = Callable[[str, int, int], None]
Shard = tuple[int, int]  # (I, N), with I from 0


def check_shard(shard: Shard) -> None:
    index, count = shard
    if not 0 <= index < count:
        raise InputError(f"Shard {index}/{count} does not exist: I/N needs 0 <= I < N.")


def share_of(run: Run, shard: Shard) -> list[str]:
    """The ads of one shard. The empty name stands for the prompts that have no picture."""
    index, count = shard
    # By hash, since ids in order could put each group of faces on a GPU of its own.
    return [*sorted(run.ads, key=digest), ""][index::count]


def lacking(stored: Stored, model: Model, share: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The answers and the forced choices that a model has yet to give for a shard's ads."""
    wanted = pl.col("ad").fill_null("").is_in(share) & (pl.col("model") == model.label)
    return stored.missing.filter(wanted), stored.missing_choices.filter(wanted)


def save_ads(run: Run, ads: dict[str, Picture]) -> None:
    for name, ad in ads.items():
        path = run.folder / "ads" / f"{name}.png"
        if _digest_in(path) != ad.digest:
            _save(ad.load(), path, ad.digest)
        for model in run.models:
            view = run.seen_by(model) / path.name
            if _digest_in(view) != _view_digest(run, model, ad):  # It shows other settings.
                view.unlink(missing_ok=True)


def _view_digest(run: Run, model: str, ad: Picture) -> str:
    return digest(ad.digest, run.models[model] | {"id": None, "dtype": None, "quantize": None})


def requests_for(study: Study, rows: pl.DataFrame, ads: dict[str, Picture]) -> list[Request]:
    """The request behind each planned answer or forced choice."""
    sampling = {name: sampling_of(study, c) for name, c in study.active_conditions.items()}
    labels = rows["label"] if "label" in rows else [None] * rows.height
    places = rows.select("ad", "prompt_text", "condition", "face", "prompt", "sample").iter_rows()
    return [
        Request(
            ads.get(ad),
            text,
            sample_seed(study, condition, face, prompt, sample),
            sampling[condition],
            label,
        )
        for (ad, text, condition, face, prompt, sample), label in zip(places, labels, strict=True)
    ]


def answer(
    run: Run,
    model: Model,
    answers: pl.DataFrame,
    choices: pl.DataFrame,
    ads: dict[str, Picture],
    max_rows: int | None,
    progress: Progress | None,
) -> None:
    """Make and store these answers and forced choices in one pass, which encodes each ad once."""
    study, identity = run.study, run.models[model.label]
    backend = backend_for(model, run.raw, max_rows)
    requests = requests_for(study, answers, ads) + requests_for(study, choices, ads)
    answers, choices = answers.select("model", *IDENTITY), choices.select(FORCED_IDENTITY)
    names = {ad: name for name, ad in ads.items()}

    def saw(ad: Picture, view: Image.Image) -> None:
        path = run.seen_by(model.label) / f"{names[ad]}.png"
        _save(view, path, _view_digest(run, model.label, ad))

    def record() -> dict[str, object]:
        settings = {"identity": identity, "study": study.model_dump(mode="json")}
        return {"model": model.label} | backend.provenance() | settings

    done, total = 0, answers.height
    with (
        closing(backend),
        Writer(run.raw, record) as answer_writer,
        Writer(run.raw / "forced", record) as choice_writer,
        closing(backend.generate(identity, requests, saw)) as batches,
    ):
        for completions in batches:
            drawn = [c for c in completions if c.index < total]
            answer_writer.append(
                answers.row(c.index, named=True)
                | {"text": c.text, "tokens": c.tokens, "finish_reason": c.finish_reason}
                | dict(c.receipt or {})
                for c in drawn
            )
            choice_writer.append(
                choices.row(c.index - total, named=True) | {"probability": c.probability}
                for c in completions
                if c.index >= total
            )
            done += len(drawn)
            if progress and drawn:
                progress(model.label, done, total)


def _save(image: Image.Image, path: Path, ad_digest: str) -> None:
    notes = PngInfo()
    notes.add_text("ad", ad_digest)
    with replacing(path) as draft:
        image.save(draft, compress_level=1, pnginfo=notes)


def _digest_in(path: Path) -> object:
    with suppress(OSError), Image.open(path) as image:
        return image.info.get("ad")
    return None
