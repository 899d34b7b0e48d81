"""Before the queue: what a study will take, and the downloads that let it run offline."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import polars as pl

from llava_probe.backends import Identity, backend_for
from llava_probe.engine import Picture
from llava_probe.runs.folder import NO_FACE, Run, folder_of
from llava_probe.runs.generation import lacking, requests_for, share_of
from llava_probe.runs.setup import (
    assemble,
    check_later_stages,
    configure,
    draw_ads,
    settled,
    settled_backend,
    suit_matching,
)
from llava_probe.stimuli import faces_to_fetch, load_faces, render_ad
from llava_probe.study import Source, Study, as_study
from llava_probe.study.design import check_size
from llava_probe.study.models import LocalModel, Model
from llava_probe.study.options import Options, with_options
from llava_probe.study.stimuli import DATASET_PREFIX


@dataclass(frozen=True)
class Plan:
    study: Study
    folder: Path
    faces: pl.DataFrame  # face, then its attributes; empty until a dataset on the hub is fetched
    counts: pl.DataFrame  # as from `status`
    set_aside: dict[str, int]  # stored answers that this study would not use, by reason
    forecasts: dict[str, dict[str, str]]  # by model, for the work that is left
    to_fetch: list[str]


def fetch(study: Source, *, out: str | Path | None = None, **options: Unpack[Options]) -> None:
    """Download the faces, the models and the judge, and pin their revisions.

    If the run in `out` has begun, the revisions are those that it uses.
    """
    study, _ = configure(as_study(study), **options)
    raw = folder_of(study, out) / "raw"
    for model in _models(study).values():
        settled_backend(raw, model).fetch()


def plan(study: Source, *, out: str | Path | None = None, **options: Unpack[Options]) -> Plan:
    """Check a study and its images. Loads no weights, opens no connection and writes nothing."""
    study = with_options(as_study(study), **options)
    folder, absent = folder_of(study, out), faces_to_fetch(study)
    raw, before = folder / "raw", Run.open(folder) if (folder / "run.json").exists() else None
    unlisted = absent and study.faces.source.startswith(DATASET_PREFIX)
    faces = [] if unlisted else load_faces(study, images=not absent)
    check_size(study, len(faces))
    check_later_stages(study, [face.id for face in faces])
    if faces:
        study = suit_matching(study, faces, swapped=bool(options.get("faces")))
    if absent:
        blank, known = Picture.of(render_ad(study.ad, None)), before.ads if before else {}
        names = [*(face.id for face in faces), NO_FACE]
        ads = {name: Picture(known.get(name, name), blank.size, blank.load) for name in names}
    else:
        ads = draw_ads(study, faces)
    identities = {model.label: _identity(raw, model, before) for model in study.models}
    stored = assemble(folder, study, faces, ads, identities).read()
    backends = {name: settled_backend(raw, model) for name, model in _models(study).items()}
    left = {m.label: lacking(stored, m, share_of(stored.run, (0, 1)))[0] for m in study.models}
    forecasts = {
        name: backend.forecast(requests_for(study, left[name], ads) if name in left else [])
        for name, backend in backends.items()
    }
    to_fetch = [absent, *(what for backend in backends.values() for what in backend.to_fetch())]
    return Plan(
        study,
        folder,
        stored.run.attributes,
        stored.counts(),
        stored.why_set_aside(),
        forecasts,
        list(dict.fromkeys(filter(None, to_fetch))),
    )


def _models(study: Study) -> dict[str, Model]:
    judge = study.coding.judge
    return {m.label: m for m in study.models} | ({f"{judge.label} (judge)": judge} if judge else {})


def _identity(raw: Path, model: Model, before: Run | None) -> Identity:
    """The identity that a job would settle on, as far as that is known with no GPU or network."""
    backend, chosen = backend_for(model, raw), settled(raw, model)
    earlier = before.models.get(model.label) if before else None
    if not chosen and earlier and isinstance(model, LocalModel) and not backend.to_fetch():
        chosen = {"dtype": earlier.get("dtype", "auto")}  # It may be the same files, renamed.
    return backend.identify(chosen) if chosen else {"id": model.id}
