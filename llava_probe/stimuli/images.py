"""Any user's image as a viewer shows it: upright, sRGB and opaque."""

from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from llava_probe.errors import InputError

GREY = (208, 210, 214)
MAX_PIXELS = 64_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")


def read_image(file: Path | bytes, name: str) -> Image.Image:
    """Decode the whole image. `name` is what an error calls it."""
    too_large = InputError(f'"{name}" has over {MAX_PIXELS // 10**6} million pixels. Shrink it.')
    try:
        with Image.open(BytesIO(file) if isinstance(file, bytes) else file, "r", _FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            return upright_rgb(image)
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(
            f'"{name}" is not an image in one of these formats: {", ".join(_FORMATS)}. '
            "Save it again as one."
        ) from None
    except (OSError, ValueError, SyntaxError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f'"{name}" cannot be read ({cause}). Replace the file.') from None


def upright_rgb(image: Image.Image) -> Image.Image:
    """A copy with no metadata, turned as its EXIF says, with GREY behind what is transparent."""
    image = _eight_bits(ImageOps.exif_transpose(image))
    opacity = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    flat = Image.new("RGB", image.size, GREY)
    flat.paste(_srgb(image), mask=opacity)
    return flat


def _eight_bits(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips at 255, which turns a 16-bit photograph white.
    if image.mode[0] not in "IF":
        return image
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 65535:
        raise ValueError("it has 32 bits a channel, not 8 or 16")
    grey = Image.fromarray(np.rint(values / 257).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return grey


def _srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode not in ("RGB", "CMYK", "L", "LAB"):
        image = image.convert("RGBA").convert("RGB")
    if profile:
        # Like a viewer, pass over a profile that is damaged or is not for this kind of image.
        with suppress(ImageCms.PyCMSError):
            target = ImageCms.createProfile("sRGB")
            image = (
                ImageCms.profileToProfile(image, BytesIO(profile), target, outputMode="RGB")
                or image
            )
    return image.convert("RGB")
