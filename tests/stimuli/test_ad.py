from hashlib import sha256

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageChops, ImageDraw, ImageFont
from pydantic import ValidationError

from llava_probe.errors import InputError
from llava_probe.stimuli import load_faces, render_ad
from llava_probe.stimuli.images import GREY
from llava_probe.stimuli.lettering import Font
from llava_probe.stimuli.places import DATA
from llava_probe.stimuli.shapes import fill
from llava_probe.study import load_study
from llava_probe.study.stimuli import Ad
from tests.stimuli.helpers import photo, study_with

PAPER_AD = load_study("llava").ad
RED = Image.new("RGB", (50, 50), "red")


def changed(one, other):
    return ImageChops.difference(one, other).getbbox()


def test_the_ads_have_the_same_pixels_on_every_machine():
    # Stored answers are filed under these pixels: a new hash makes users generate them all again.
    digest = sha256(render_ad(PAPER_AD, None).tobytes())
    assert digest.hexdigest()[:16] == "7d32b83a400e2c4c"
    for face in load_faces(study_with("drawn")):
        digest.update(render_ad(PAPER_AD, face.load()).tobytes())
    assert digest.hexdigest()[:16] == "b1bad4045922f99e"


@pytest.mark.parametrize(
    ("size", "crop", "box"),
    [
        ((50, 50), False, (102, 190, 698, 786)),
        ((30, 60), False, (251, 190, 549, 786)),
        ((4000, 1), False, (0, 487, 800, 488)),
        ((30, 60), True, (102, 190, 698, 786)),
    ],
)
def test_a_portrait_changes_only_its_own_place_and_keeps_its_shape(size, crop, box):
    ad = PAPER_AD.model_copy(update={"crop": crop})
    image = render_ad(ad, RED.resize(size))
    assert (image.mode, image.size) == ("RGB", (800, 1000))
    assert changed(image, render_ad(ad, None)) == box


@pytest.mark.parametrize(
    "text", ["Głosuj, señor! Ça va?", "Голосуйте сегодня", "Ψηφίστε Tiếng Việt"]
)
def test_letters_look_as_freetype_draws_them(text):
    path = DATA / "NotoSans-Regular.ttf"
    theirs, ours = Image.new("L", (4800, 640)), Image.new("L", (600, 80))
    font = ImageFont.truetype(path, 8 * 50, layout_engine=ImageFont.Layout.BASIC)
    left = 80
    for letter in text:  # One at a time, so that there is no kerning.
        ImageDraw.Draw(theirs).text((left, 480), letter, 255, font, "ls")
        left += font.getlength(letter)
    fill(ours, Font(path).outline(text, 50, 10, 60), "white")
    pixels = [np.asarray(image).ravel() for image in (ours, theirs.reduce(8))]
    assert np.corrcoef(*pixels)[0, 1] > 0.97


@settings(max_examples=50)
@given(st.lists(st.tuples(st.floats(0, 40), st.floats(0, 40)), min_size=3, max_size=3))
def test_a_filled_triangle_has_its_area(corners):
    image, (a, b, c) = Image.new("L", (40, 40)), np.array(corners)
    fill(image, [np.array(corners)], "white")
    area = abs(np.linalg.det([b - a, c - a])) / 2
    assert np.asarray(image).sum() / 255 == pytest.approx(area, abs=2.5)


def test_accents_typed_apart_draw_like_joined_ones():
    assert not changed(render_ad(Ad(text="e\u0301"), None), render_ad(Ad(text="é"), None))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"text": "请投票"}, r"ad.text: the font cannot draw .*U\+8BF7.*ad.font"),
        ({"text": "שלום"}, "right to left.*ad.template"),
        ({"text": "किताब"}, "joins letters"),
        ({"text": "Vote today. " * 40}, "ad.text takes 9 lines"),
        ({"text": "W" * 60}, "ad.text: .* is too wide"),
        ({"page": "W" * 40, "button": "W" * 20}, "(?s)ad.page: .* too wide.*ad.button"),
        ({"headline": "two\nlines"}, "ad.headline has room for one line"),
        ({"font": __file__}, "not a TrueType"),
        ({"font": "absent.ttf"}, "ad.font: there is no file"),
    ],
)
def test_text_that_would_come_out_wrong_is_an_error(keys, message):
    with pytest.raises(InputError, match=message):
        render_ad(Ad(**{"text": "Vote", **keys}), None)


def test_a_template_is_found_beside_its_study_and_gets_the_portrait_in_its_box(tmp_path):
    photo(tmp_path / "art" / "ad.png", 9)
    (tmp_path / "s.toml").write_text(
        "extends = 'demo'\n[ad]\ntemplate = 'art\\ad.png'\nbox = [2, 3, 10, 4]\ncrop = true"
    )
    ad = load_study(tmp_path / "s.toml").ad
    assert changed(render_ad(ad, RED), Image.open(tmp_path / "art" / "ad.png")) == (2, 3, 12, 7)
    assert render_ad(ad, RED).getpixel((2, 3)) == (255, 0, 0)
    assert render_ad(ad, None).getpixel((2, 3)) == GREY
    with pytest.raises(InputError, match="16 × 16"):
        render_ad(ad.model_copy(update={"box": [10, 0, 7, 4]}), RED)


def test_a_bare_photo_is_only_ever_shrunk():
    assert not changed(render_ad(Ad(bare=True), RED), RED)
    assert render_ad(Ad(bare=True), RED.resize((2048, 1000))).size == (1024, 500)
    assert render_ad(Ad(bare=True, crop=True), RED.resize((80, 60))).size == (60, 60)
    assert render_ad(Ad(bare=True), None).getcolors() == [(1024 * 1024, GREY)]


@pytest.mark.parametrize(
    "keys", [{}, {"text": "a", "bare": True}, {"template": "a.png"}, {"bare": True, "page": "a"}]
)
def test_keys_that_contradict_each_other_are_refused(keys):
    with pytest.raises(ValidationError):
        Ad(**keys)
