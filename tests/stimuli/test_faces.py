import shutil
from collections import Counter

import pytest
import xlsxwriter
from PIL import ImageChops

from llava_probe.errors import InputError
from llava_probe.stimuli import faces as checks
from llava_probe.stimuli import faces_note, load_faces
from llava_probe.study import load_study
from llava_probe.study.schema import Attribute
from tests.stimuli.helpers import photo, study_with, summary

TWO = [("007", "Black", "woman", 1), ("b", "White", "man", 2)]


@pytest.fixture
def folder(tmp_path):
    photo(tmp_path / "img" / "007.png", 1)
    photo(tmp_path / "img" / "b.png", 2)
    return tmp_path


def from_table(folder, text, **keys):
    (folder / "faces.csv").write_text(text, encoding="utf-8")
    return load_faces(study_with(folder / "faces.csv", **keys))


def test_drawn_faces_are_forty_distinct_ones_in_complete_sets():
    faces = load_faces(study_with("drawn"))
    assert len({face.load().tobytes() for face in faces}) == 40
    assert len({tuple(face.attributes.values()) for face in faces}) == 40
    assert set(Counter(face.attributes["set"] for face in faces).values()) == {4}
    assert list(faces[0].attributes) == ["race", "gender", "set"]
    left, _, right, _ = ImageChops.difference(faces[0].load(), faces[2].load()).getbbox()
    assert 150 < left < right < 450  # The head and neck, not the shoulders.
    assert "only for trying" in faces_note(study_with("drawn"))


def test_built_in_faces_say_which_attribute_they_lack():
    age = Attribute(levels=["old", "young"], reference="old")
    with pytest.raises(InputError, match="needs age, but drawn has only"):
        load_faces(study_with("drawn").model_copy(update={"attributes": {"age": age}}))


@pytest.mark.parametrize(
    "text",
    [
        "face,file,race,gender\n007,img/007.png,Black,woman\nb,img/b.png,White,man\n",
        "\ufeffFaces\n\nFace ;FILE;Race;Gender\n"
        "007 ;img\\007.png; black;WOMAN\n;;;\nb;b.png;white;Man",
        "file,race,gender\nC:\\My faces\\img\\007.png,Black,woman\n/old/img/b.png,White,man\n",
        "face,race,gender,set,prototypicality\n007,Black,woman,,NA\nb,White,man,,\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_faces(folder, text):
    assert summary(from_table(folder, text)) == TWO


def test_optional_cells_may_be_empty_and_sets_match_up_to_case(folder):
    text = "face,race,gender,set,prototypicality\n007,Black,woman,A ,High\nb,White,man,a,\n"
    assert [face.attributes for face in from_table(folder, text)] == [
        {"race": "Black", "gender": "woman", "prototypicality": "high", "set": "A"},
        {"race": "White", "gender": "man", "prototypicality": None, "set": "A"},
    ]


def test_every_fault_is_told_at_once_by_row(folder):
    shutil.copy(folder / "img" / "007.png", folder / "copy.png")
    (folder / "broken.png").write_text("not an image")
    photo(folder / "other" / "c.png", 3)
    rows = ["a,img/007.png,Black,woman", "b,copy.png,Blak,man", "../c,broken.png,White,"]
    rows += ["", "A,img/B.png,White,man", ",img/c.png,White,man", "nul,,White,man"]
    with pytest.raises(InputError) as error:
        from_table(folder, "\n".join(["face,file,race,gender", *rows]))
    expected = [
        (3, "same image as row 2"),
        (3, 'Did you mean "Black"'),
        (4, '"broken.png" is not an image'),
        (4, "gender is empty"),
        (4, '"../c" is not safe'),
        (6, 'Did you mean "img/b.png"'),
        (6, "also that of row 2"),
        (7, '"img/c.png" is not in'),
        (7, "has no id"),
        (8, "file is empty"),
        (8, '"nul" is not safe'),
    ]
    for line, (row, words) in zip(str(error.value).splitlines(), expected, strict=True):
        assert line.startswith(f"faces.csv, row {row}: ")
        assert words in line


def test_a_name_that_fits_two_files_is_not_guessed(folder):
    photo(folder / "more" / "b.png", 3)
    with pytest.raises(InputError, match=r'could be "img/b\.png" or "more/b\.png"'):
        from_table(folder, "file,race,gender\nb.png,White,man")


@pytest.mark.parametrize("keys", [{"limit": 1}, {"ids": ["007"]}, {"where": {"age": ["old"]}}])
def test_faces_that_are_left_out_are_not_checked(folder, keys):
    text = "face,race,gender,Age\n007,Black,woman,OLD\nabsent,Other,man,young\n"
    assert summary(from_table(folder, text, **keys)) == TWO[:1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ids": ["007", "0077"]}, 'no face "0077".*Did you mean "007"'),
        ({"where": {"race": ["Black", "Whyte"]}}, 'no face has race "Whyte"'),
        ({"columns": {"rase": "a"}}, 'Did you mean "race"'),
        ({"columns": {"face": "Model"}}, 'no column "Model"'),
        ({"spellings": {"race": {"B": "Blak"}}}, 'Did you mean "Black"'),
        ({"images": "absent"}, "no folder absent"),
    ],
)
def test_a_key_that_fits_nothing_is_an_error(folder, keys, message):
    with pytest.raises(InputError, match=message):
        from_table(folder, "face,race,gender\n007,Black,woman\nb,White,man\n", **keys)


def test_no_faces_and_too_many_are_refused_before_any_image_is_opened(folder):
    with pytest.raises(InputError, match="has no faces"):
        from_table(folder, "face,race,gender\n")
    with pytest.raises(InputError, match=r"^faces\.csv has 20,001 faces"):
        from_table(folder, "face,race,gender\n" + "x,Black,man\n" * (checks.MAX_FACES + 1))
    with pytest.raises(InputError, match='Did you mean "pairs"'):
        load_faces(study_with("pair"))


def test_a_workbook_laid_out_like_the_chicago_face_database(tmp_path):
    for shade, name in enumerate(["BF-001-025-N", "BF-001-003-A", "WM-001-014-N"]):
        photo(tmp_path / "Images" / name[:6] / f"CFD-{name}.jpg", shade * 50)
    with xlsxwriter.Workbook(tmp_path / "norms.xlsx") as book:
        for name in ("India", "U.S."):
            sheet = book.add_worksheet(name)
            sheet.write(1, 0, "Norming data")
            rows = [["S001", "S002", "S003"], ["Model", "EthnicitySelf", "GenderSelf"], []]
            rows += [["AF-200", "A", "F"], ["BF-001", "B", "F"], ["WM-001", "W", "M"]]
            for number, row in enumerate(rows, 6):
                sheet.write_row(number, 0, row)
    (tmp_path / "study.toml").write_text("""
        extends = "demo"
        [faces]
        source = "norms.xlsx"
        sheet = "U.S."
        images = "Images"
        pattern = "CFD-{face}-*-N.jpg"
        columns = { face = "Model", race = "EthnicitySelf", gender = "GenderSelf" }
        spellings = { race = { B = "Black", W = "White" }, gender = { F = "woman", M = "man" } }
        where = { race = ["Black", "White"] }
    """)
    faces = load_faces(load_study(tmp_path / "study.toml"))
    assert summary(faces) == [("BF-001", "Black", "woman", 0), ("WM-001", "White", "man", 100)]


def test_folders_give_levels_in_any_order_and_case(tmp_path):
    files = ["WOMAN/black/1.PNG", "set=a/race=White/man/1.png", "white_woman/2.png", ".old/3.png"]
    for shade, file in enumerate(files):
        photo(tmp_path / "photos" / file, shade)
    (tmp_path / "study.toml").write_text(
        'extends = "demo"\nfaces = { source = "photos", matched_by = "set" }'
    )
    assert summary(load_faces(load_study(tmp_path / "study.toml"))) == [
        ("WOMAN-black-1", "Black", "woman", None, 0),
        ("set=a-race=White-man-1", "White", "man", "a", 1),
        ("white_woman-2", "White", "woman", None, 2),
    ]


def test_unclear_folders_are_not_guessed(tmp_path):
    photo(tmp_path / "non-white" / "man" / "1.png", 1)
    photo(tmp_path / "black" / "man" / "woman" / "1.png", 2)
    with pytest.raises(
        InputError, match=r'(?s)more than one gender.*"non-white/man" names no race'
    ):
        load_faces(study_with(tmp_path))
