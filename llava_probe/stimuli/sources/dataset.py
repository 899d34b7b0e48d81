"""A `datasets` dataset, on the Hugging Face Hub or on disk, with a column of images."""

from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from PIL import Image

from llava_probe.errors import FETCH, InputError
from llava_probe.stimuli.images import read_image
from llava_probe.stimuli.places import cache_folder
from llava_probe.stimuli.sources.listing import Listing, Row, named_columns, require_columns
from llava_probe.study import Study
from llava_probe.study.stimuli import DATASET_PREFIX, Faces
from llava_probe.tables import ROW, Faults


def is_saved(path: Path) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    return (path / "state.json").is_file() or (path / "dataset_dict.json").is_file()


def to_fetch(faces: Faces) -> str | None:
    remote = faces.source.startswith(DATASET_PREFIX) and not Path(_name(faces)).is_dir()
    return f"the dataset {_name(faces)}" if remote and not _kept(faces).is_dir() else None


def listing(study: Study) -> Listing:
    try:
        import datasets
    except ModuleNotFoundError:
        raise InputError("These faces need another package: pip install datasets") from None
    origin, column = Path(_name(study.faces)).name, study.faces.columns.get("image", "image")
    data = _open(study.faces)
    require_columns([column], data.column_names, origin)
    if not isinstance(data.features.get(column), datasets.Image):
        raise InputError(f'{origin}: "{column}" holds no images. Set faces.columns.image.')
    files = data.cast_column(column, datasets.Image(decode=False)).select_columns(column)

    def image(row: Row) -> Image.Image:
        file = files[row[ROW] - 1][column]
        if file is None:
            raise InputError("there is no image. Leave the face out with faces.ids or faces.where.")
        return read_image(file["bytes"] or Path(file["path"]), row["face"])

    columns = [pl.Series(ROW, range(1, len(data) + 1))]
    for name, feature in data.features.items():
        if isinstance(feature, datasets.ClassLabel):
            labels = dict(enumerate(feature.names))  # -1 stands for no label.
            columns.append(pl.Series(name, [labels.get(n) for n in data[name][:]], pl.String))
        elif isinstance(feature, datasets.Value) and "binary" not in feature.dtype:
            columns.append(pl.Series(name, data[name][:]))
        elif name == column:
            columns.append(pl.Series(name, [None] * len(data)))
    table = named_columns(study, pl.DataFrame(columns), origin)
    if "face" not in table.columns:
        table = table.with_columns(face=pl.col(ROW).cast(pl.String).str.zfill(6))
    return Listing(table, image, Faults(origin))


def _name(faces: Faces) -> str:
    return str(Path(faces.source.removeprefix(DATASET_PREFIX)).expanduser().as_posix())


def _kept(faces: Faces) -> Path:
    key = repr((_name(faces), faces.subset, faces.split, faces.revision))
    return cache_folder() / "datasets" / sha256(key.encode()).hexdigest()[:16]


def _open(faces: Faces) -> Any:
    import datasets

    name = _name(faces)
    try:
        if is_saved(Path(name)):
            return _one_split(datasets.load_from_disk(name), faces)
        if Path(name).is_dir():
            return _one_split(datasets.load_dataset(name, faces.subset), faces)
        if not _kept(faces).is_dir():
            splits = datasets.load_dataset(name, faces.subset, revision=faces.revision)
            _keep(_one_split(splits, faces), _kept(faces))
        return datasets.load_from_disk(_kept(faces))
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise InputError(
            f"Cannot load the dataset {name}: {error}\nCheck faces.source and faces.subset. With "
            f"no internet here, run `{FETCH}` once where there is some."
        ) from None


def _one_split(data: Any, faces: Faces) -> Any:
    if not isinstance(data, dict):
        return data
    split = faces.split or (next(iter(data)) if len(data) == 1 else None)
    if split not in data:
        raise InputError(f"Set faces.split to one of the dataset's: {', '.join(data)}.")
    return data[split]


def _keep(data: Any, folder: Path) -> None:
    """Keep a copy, because `load_dataset` asks the Hub every time, and may get a newer revision."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        data.save_to_disk(Path(scratch) / "draft")
        if not folder.is_dir():  # Another job may have been quicker.
            (Path(scratch) / "draft").rename(folder)
