"""From a study and its options to a run: the faces, the ads, and the models' identities."""

import logging
from functools import partial
from pathlib import Path
from typing import Unpack

from PIL import Image

from llava_probe.backends import Identity, backend_for
from llava_probe.engine import Picture
from llava_probe.errors import InputError
from llava_probe.files import read_json, write_json
from llava_probe.hashing import digest
from llava_probe.runs.folder import NO_FACE
from llava_probe.stimuli import Face, load_faces, render_ad
from llava_probe.study import Study
from llava_probe.study.models import Model
from llava_probe.study.options import Options, with_options

log = logging.getLogger(__name__)


def configure(study: Study, **options: Unpack[Options]) -> tuple[Study, list[Face]]:
    study = with_options(study, **options)
    faces = load_faces(study)
    column = study.faces.matched_by
    if column and column not in faces[0].attributes:
        if not options.get("faces"):
            raise InputError(
                f'faces.matched_by is "{column}", but the faces have no such column. Add it to '
                "their table, or remove matched_by."
            )
        log.info('These faces have no "%s" column, so they are analysed as unmatched.', column)
        unmatched = study.faces.model_copy(update={"matched_by": None})
        study = study.model_copy(update={"faces": unmatched})
    return study, faces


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
    pin = raw / "pins" / f"{digest(model.id, model.revision)}.json"
    if not pin.exists():
        write_json(pin, backend.identify({}), overwrite=False)
    return backend.identify(read_json(pin))
