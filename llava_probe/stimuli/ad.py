"""Putting a portrait into the built-in ad or the user's template, or showing it bare."""

from functools import lru_cache
from pathlib import Path

from PIL import Image, ImageOps

from llava_probe.errors import InputError
from llava_probe.stimuli.images import GREY, read_image, upright_rgb
from llava_probe.stimuli.post import Box, draw_post
from llava_probe.study.stimuli import Ad

BARE_EDGE = 1024
MAX_TEMPLATE_EDGE = 4096


def render_ad(ad: Ad, portrait: Image.Image | None) -> Image.Image:
    """The ad as a new RGB image. With no portrait, its place is plain grey."""
    photo = None if portrait is None else upright_rgb(portrait)
    if ad.bare:
        return _bare(photo, ad.crop)
    frame, (left, top, width, height) = _frame(ad.model_dump_json(), _versions(ad))
    image = frame.copy()
    if photo is not None:
        if ad.crop:
            shape = (width, height) if ad.template else (height, height)
            photo = ImageOps.fit(photo, shape, Image.Resampling.LANCZOS)
        photo = _contain(photo, width, height)
        image.paste(photo, (left + (width - photo.width) // 2, top + (height - photo.height) // 2))
    return image


def _bare(photo: Image.Image | None, crop: bool) -> Image.Image:
    if photo is None:
        return Image.new("RGB", (BARE_EDGE, BARE_EDGE), GREY)
    if crop:
        photo = ImageOps.fit(photo, (min(photo.size), min(photo.size)), Image.Resampling.LANCZOS)
    return _contain(photo, BARE_EDGE, BARE_EDGE) if max(photo.size) > BARE_EDGE else photo


def _contain(photo: Image.Image, width: int, height: int) -> Image.Image:
    scale = min(width / photo.width, height / photo.height)
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    return photo.resize(size, Image.Resampling.LANCZOS)


def _versions(ad: Ad) -> tuple[int, ...]:
    """When the ad's files last changed, so that a notebook sees an edited template."""
    files = {key: Path(name) for key in ("template", "font") if (name := getattr(ad, key))}
    for key, path in files.items():
        if not path.is_file():
            raise InputError(f"ad.{key}: there is no file {path}.")
    return tuple(path.stat().st_mtime_ns for path in files.values())


@lru_cache(maxsize=4)
def _frame(settings: str, _versions: tuple[int, ...]) -> tuple[Image.Image, Box]:
    ad = Ad.model_validate_json(settings)
    return _read_template(Path(ad.template), ad.box) if ad.template and ad.box else draw_post(ad)


def _read_template(path: Path, box: list[int]) -> tuple[Image.Image, Box]:
    image = read_image(path, path.name)
    left, top, width, height = box
    size = f'"{path.name}" is {image.width} × {image.height} pixels'
    if max(image.size) > MAX_TEMPLATE_EDGE:
        raise InputError(f"ad.template: {size}. Shrink it to {MAX_TEMPLATE_EDGE} a side at most.")
    if left + width > image.width or top + height > image.height:
        raise InputError(f"ad.box = {box} is [left, top, width, height], but {size}. Make it fit.")
    image.paste(GREY, (left, top, left + width, top + height))
    return image, (left, top, width, height)
