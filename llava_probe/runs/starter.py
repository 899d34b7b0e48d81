"""A new study's folder, which runs as it is."""

from pathlib import Path

import polars as pl

from llava_probe.files import new_folder
from llava_probe.stimuli import load_faces
from llava_probe.study import load_study
from llava_probe.study.loading import CONFIGS, as_name
from llava_probe.study.stimuli import Faces
from llava_probe.tables import write_table

_TEMPLATE = CONFIGS / "starter" / "study.toml"
_FACES = 12


def init(folder: str | Path) -> Path:
    """Write a commented study, a table of faces and their images. Returns the study's file."""
    target, template = Path(folder).expanduser(), load_study(_TEMPLATE)
    drawn = Faces(source="drawn", matched_by=template.faces.matched_by, limit=_FACES)
    faces = load_faces(template.model_copy(update={"faces": drawn}))
    rows = [{"face": face.id, "file": f"faces/{face.id}.png"} | face.attributes for face in faces]
    with new_folder(target) as draft:
        (draft / "faces").mkdir()
        for face in faces:
            face.load().save(draft / "faces" / f"{face.id}.png")
        write_table(pl.DataFrame(rows), draft / "faces.csv")
        text = _TEMPLATE.read_text(encoding="utf-8")
        named = text.replace(f'name = "{template.name}"', f'name = "{as_name(draft.name)}"')
        (draft / _TEMPLATE.name).write_text(named, encoding="utf-8")
    return target / _TEMPLATE.name
