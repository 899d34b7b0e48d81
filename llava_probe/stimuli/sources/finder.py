"""Finding the image file that a row means."""

import glob
import unicodedata
from collections import defaultdict
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from PIL import Image

from llava_probe.errors import InputError, did_you_mean
from llava_probe.stimuli.images import read_image
from llava_probe.stimuli.sources.listing import Row

# Formats that cannot be read are here too, so that such a file is reported, not passed over.
_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
_SUFFIXES |= {".heic", ".heif", ".avif"}
_MAX_COMPARISONS = 20_000  # for hints, which are slow when thousands of files are missing


def image_files(folder: Path) -> list[PurePosixPath]:
    """The images at any depth, relative to the folder and in order, without hidden ones."""
    # Unlike Path.glob, this follows links to folders.
    paths = map(Path, glob.iglob("**", root_dir=folder, recursive=True))  # noqa: PTH207
    return sorted(PurePosixPath(p.as_posix()) for p in paths if p.suffix.lower() in _SUFFIXES)


def as_path(cell: str) -> PurePosixPath:
    """A path as typed or pasted on any system."""
    return PurePosixPath(cell.strip().strip('"').replace("\\", "/"))


def id_from(file: PurePosixPath) -> str:
    """An id for a face that has only a file: its name, after the folders of a relative path."""
    folders = [] if _is_absolute(file) else [part for part in file.parent.parts if part != ".."]
    return "-".join([*folders, file.stem])


class Finder:
    def __init__(self, folder: Path, pattern: str) -> None:
        if not folder.is_dir():
            raise InputError(f"faces.images: there is no folder {folder}.")
        self.folder, self.pattern = folder, pattern
        self._comparisons = 0

    def image(self, row: Row) -> Image.Image:
        """The image in the row's `file`, or without that column, the one named after its id."""
        if "file" not in row:
            name = self.pattern.replace("{face}", glob.escape((row["face"] or "").strip()))
            file = self._only(name, self._matching(name))
        elif not (row["file"] or "").strip():
            raise InputError("file is empty. Name the face's image, or delete the row.")
        else:
            file = as_path(row["file"])
            if not self._has(file):
                file = self._only(row["file"].strip(), self._moved(file))
        return read_image(self.folder / file, str(file))

    def _has(self, file: PurePosixPath) -> bool:
        try:
            return (self.folder / file).is_file()
        except OSError:
            return False

    @cached_property
    def _by_stem(self) -> dict[str, list[PurePosixPath]]:
        files = defaultdict(list)
        for file in image_files(self.folder):
            files[_composed(file.stem)].append(file)
        return dict(files)

    def _matching(self, pattern: str) -> list[PurePosixPath]:
        pattern = _composed(pattern)
        if exact := self._by_stem.get(pattern.removesuffix(".*")):
            return exact
        if pattern.endswith(".*") and not glob.has_magic(pattern.removesuffix(".*")):
            return []  # "1.*" means 1.jpg, not 1.2.jpg
        files = (file for files in self._by_stem.values() for file in files)
        return [file for file in files if fnmatchcase(_composed(file.name), pattern)]

    def _moved(self, file: PurePosixPath) -> list[PurePosixPath]:
        """Files that a path from another machine ends with, or that end with a relative path."""
        wanted = f"/{_composed(str(file))}"
        found = {f: f"/{_composed(str(f))}" for f in self._by_stem.get(_composed(file.stem), [])}
        if _is_absolute(file):
            return sorted(
                (f for f in found if wanted.endswith(found[f])), key=lambda f: len(f.parts)
            )[-1:]
        return [f for f in found if found[f].endswith(wanted)]

    def _only(self, name: str, files: list[PurePosixPath]) -> PurePosixPath:
        if len(files) == 1:
            return files[0]
        if files:
            raise InputError(
                f'"{name}" could be "{files[0]}" or "{files[1]}". '
                "Narrow it with faces.images, faces.pattern or a file column."
            )
        known = (str(file) for files in self._by_stem.values() for file in files)
        self._comparisons += len(self._by_stem)
        hint = did_you_mean(name, known) if self._comparisons <= _MAX_COMPARISONS else ""
        mend = hint or " Correct the name, or give the images' folder in faces.images."
        raise InputError(f'"{name}" is not in {self.folder.resolve().name}/.{mend}')


def _is_absolute(file: PurePosixPath) -> bool:
    return bool(PureWindowsPath(file).anchor)


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters.
