from PIL import Image

from llava_probe.study import load_study
from llava_probe.study.stimuli import Faces


def study_with(source, **keys):
    faces = Faces(source=str(source), **{"matched_by": "set", **keys})
    return load_study("llava").model_copy(update={"faces": faces})


def photo(path, shade):
    """A plain image that `shade_of` can tell from the others."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (16, 16), (shade, shade, shade)).save(path)


def shade_of(face):
    return face.load().getpixel((0, 0))[0]


def summary(faces):
    return [(face.id, *face.attributes.values(), shade_of(face)) for face in faces]
