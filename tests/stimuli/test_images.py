from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageCms

from llava_probe.errors import InputError
from llava_probe.stimuli.images import GREY, read_image, upright_rgb


def encoded(image, format="PNG", **options):
    image.save(file := BytesIO(), format, **options)
    return file.getvalue()


def palette():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


def sixteen_bits(value):
    return Image.fromarray(np.full((4, 4), value, dtype=np.uint16))


@pytest.mark.parametrize(
    ("file", "colour"),
    [
        (encoded(Image.new("RGBA", (4, 4), (255, 0, 0, 0))), GREY),
        (encoded(Image.new("RGBA", (4, 4), (0, 0, 0, 128))), tuple(value / 2 for value in GREY)),
        (encoded(Image.new("LA", (4, 4), (9, 0))), GREY),
        (encoded(Image.new("RGB", (4, 4), (1, 2, 3)), transparency=(1, 2, 3)), GREY),
        (encoded(palette()), (10, 20, 30)),
        (encoded(palette(), transparency=1), GREY),
        (encoded(palette(), "GIF"), (10, 20, 30)),
        (encoded(Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
        (encoded(sixteen_bits(100 * 257)), (100, 100, 100)),
        (encoded(sixteen_bits(100 * 257), "TIFF"), (100, 100, 100)),
        (encoded(sixteen_bits(300), transparency=300), GREY),
        (encoded(Image.new("1", (4, 4), 1)), (255, 255, 255)),
        (encoded(Image.new("RGB", (4, 4), (9, 8, 7)), icc_profile=b"damaged"), (9, 8, 7)),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_every_kind_of_image_has_the_colour_that_a_viewer_shows(file, colour):
    image = read_image(file, "a")
    assert image.mode == "RGB"
    assert image.getpixel((0, 0)) == pytest.approx(colour, abs=1)


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    file = encoded(Image.new("RGB", (4, 4), "red"), icc_profile=swapped)
    assert read_image(file, "a").getpixel((0, 0)) == pytest.approx((0, 0, 255), abs=2)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_a_sideways_photo_is_turned_once(format):
    stored, exif = Image.new("RGB", (32, 16)), Image.Exif()
    stored.paste("white", (0, 0, 16, 16))
    exif[0x0112] = 6  # The stored left side is the top.
    image = upright_rgb(read_image(encoded(stored, format, exif=exif), "a"))
    assert image.size == (16, 32)
    assert image.getpixel((8, 4))[0] > 250 > 5 > image.getpixel((8, 28))[0]


def test_unreadable_and_huge_images_are_refused():
    whole = encoded(Image.effect_noise((64, 64), 50), "JPEG")
    for file, message in [
        (whole[: len(whole) // 2], "truncated"),
        (b"", "not an image"),
        (encoded(Image.new("F", (4, 4)), "TIFF"), "32 bits"),
        (encoded(Image.new("1", (8001, 8000)))[:200], "64 million pixels"),
    ]:
        with pytest.raises(InputError, match=message):
            read_image(file, "a")
