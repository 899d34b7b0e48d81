"""Where faces come from. Each source gives a `Listing`; `faces.py` checks them all alike."""

from pathlib import Path

from llava_probe.errors import InputError, did_you_mean
from llava_probe.stimuli.sources import dataset, drawn, folders, ganfd, pairs, table
from llava_probe.stimuli.sources.listing import Listing, check_keys
from llava_probe.study import Study
from llava_probe.study.stimuli import BUILT_IN_FACES, DATASET_PREFIX


def list_faces(study: Study) -> Listing:
    check_keys(study)
    source = study.faces.source
    if source == "drawn":
        return drawn.listing(study)
    if source == "pairs":
        return pairs.listing(study)
    path = Path(source).expanduser()
    if source.startswith(DATASET_PREFIX) or dataset.is_saved(path):
        return dataset.listing(study)
    if not path.exists():
        raise InputError(
            f'The faces "{source}" are not a table, a folder, {DATASET_PREFIX}NAME or a built-in '
            f"set ({', '.join(BUILT_IN_FACES)}).{did_you_mean(path.name, BUILT_IN_FACES)}"
        )
    if own := table.inside(path):
        return table.listing(study, own)
    if ratings := ganfd.find_ratings(path):
        return ganfd.listing(study, ratings, path if path.is_dir() else path.parent)
    return folders.listing(study, path) if path.is_dir() else table.listing(study, path)


def faces_to_fetch(study: Study) -> str | None:
    """What `load_faces` would have to download, in words; None if nothing."""
    if study.faces.source == "pairs":
        return pairs.to_fetch()
    return dataset.to_fetch(study.faces)


def is_never_matched(study: Study) -> bool:
    """Whether the source's faces form no matched sets, whatever columns it has."""
    source = study.faces.source
    return source not in BUILT_IN_FACES and bool(ganfd.find_ratings(Path(source).expanduser()))


def faces_note(study: Study) -> str | None:
    """The credit or caveat that belongs beside results on built-in faces."""
    return {"drawn": drawn.NOTE, "pairs": pairs.NOTE}.get(study.faces.source)
