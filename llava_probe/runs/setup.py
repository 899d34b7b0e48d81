"""From a study and its options to a run: the faces, the ads, and the models' identities."""

import logging
from functools import partial
from pathlib import Path
from typing import Unpack

from PIL import Image

from llava_probe.backends import Backend, Identity, backend_for
from llava_probe.coding.judge import Brief, read_exam
from llava_probe.coding.lexicon import load_lexicon
from llava_probe.engine import Picture
from llava_probe.errors import InputError
from llava_probe.files import read_json, write_json
from llava_probe.hashing import digest
from llava_probe.runs.folder import NO_FACE, Run
from llava_probe.stimuli import Face, is_never_matched, load_faces, render_ad
from llava_probe.study import Study
from llava_probe.study.models import LocalModel, Model
from llava_probe.study.options import Options, with_options

log = logging.getLogger(__name__)


def configure(study: Study, **options: Unpack[Options]) -> tuple[Study, list[Face]]:
    study = with_options(study, **options)
    faces = load_faces(study)
    return suit_matching(study, faces, swapped=bool(options.get("faces"))), faces


def suit_matching(study: Study, faces: list[Face], *, swapped: bool) -> Study:
    """Drop matched_by for faces that have no sets, unless that looks like a slip in the study."""
    column = study.faces.matched_by
    if column and column not in faces[0].attributes:
        if not (swapped or is_never_matched(study)):
            raise InputError(
                f'faces.matched_by is "{column}", but the faces have no such column. Add it to '
                "their table, or remove matched_by."
            )
        log.info("These faces are not in matched sets, so they are analysed as unmatched.")
        unmatched = study.faces.model_copy(update={"matched_by": None})
        study = study.model_copy(update={"faces": unmatched})
    return study


def check_later_stages(study: Study, faces: list[str]) -> None:
    """Refuse now a lexicon, exam, survey or ratings file that would fail after hours of work."""
    from llava_probe.analysis import check_inputs

    load_lexicon(study.scale)
    if study.coding.judge:
        read_exam(study.coding, Brief(study.scale))
    check_inputs(study, faces)


def draw_ads(study: Study, faces: list[Face]) -> dict[str, Picture]:
    """Each ad by its face's id. They are drawn again when needed, not held in memory."""
    ads = {face.id: Picture.of(partial(_ad, study, face)) for face in faces}
    if any(condition.picture == "no-face" for condition in study.active_conditions.values()):
        ads[NO_FACE] = Picture.of(partial(_ad, study, None))
    return ads


def _ad(study: Study, face: Face | None) -> Image.Image:
    return render_ad(study.ad, face.load() if face else None)


def settle(raw: Path, model: Model) -> Identity:
    """A model's identity. What is chosen automatically is fixed by the first job to choose it."""
    backend = backend_for(model, raw)
    if not settled(raw, model):
        write_json(_pin(raw, model), backend.identify({}), overwrite=False)
    return backend.identify(settled(raw, model))


def settled(raw: Path, model: Model) -> Identity:
    """What a run's first job chose for a model; empty before there was one."""
    return read_json(_pin(raw, model)) if _pin(raw, model).exists() else {}


def _pin(raw: Path, model: Model) -> Path:
    return raw / "pins" / f"{digest(model.id, model.revision)}.json"


def settled_backend(raw: Path, model: Model) -> Backend:
    """A backend that fetches and forecasts what this run has settled on, if it has begun."""
    if isinstance(model, LocalModel) and (chosen := settled(raw, model)):
        dtype = chosen["dtype"] if model.dtype == "auto" else model.dtype
        model = model.model_copy(update={"revision": chosen["revision"], "dtype": dtype})
    return backend_for(model, raw)


def assemble(
    folder: Path,
    study: Study,
    faces: list[Face],
    ads: dict[str, Picture],
    models: dict[str, Identity],
) -> Run:
    attributes = {face.id: face.attributes for face in faces}
    forcing = [m.label for m in study.models if backend_for(m, folder / "raw").forces]
    hashes = {name: ad.digest for name, ad in ads.items()}
    return Run(folder, study, attributes, hashes, models, forcing)
