import polars as pl
import pytest

from llava_probe.coding import code_answers
from llava_probe.errors import InputError
from llava_probe.study.schema import Scale

GERMAN = """
extends = "nothing"

[words]
sehr = ["sehr/äußerst/extrem"]

[synonyms]
"sehr links" = ["{sehr} links", "linksradikal"]
links = ["progressiv"]
"eher links" = ["leicht links"]
Mitte = ["gemäßigt"]
"eher rechts" = ["leicht rechts"]
rechts = ["konservativ"]
"sehr rechts" = ["{sehr} rechts/konservativ"]

[cues]
list_joiners = [",? ,/oder/und"]
clause_breaks = [",/aber/sondern"]
negations = ["nicht/kein/ob"]
other_people = ["gegner/gegnerin"]
states_before = ["bin/ist wohl?"]
alone_before = ["^"]
alone_after = ["$"]
fitting_after = ["$/,"]
refusals = ["kann ... nicht sagen/beurteilen"]
"""
SEVEN = ["sehr links", "links", "eher links", "Mitte", "eher rechts", "rechts", "sehr rechts"]


def scale_of(labels, lexicon=None):
    return Scale(labels=labels, scores=list(map(float, range(len(labels)))), lexicon=lexicon)


def saved(folder, text):
    path = folder / "words.toml"
    path.write_text(text, encoding="utf-8-sig")
    return str(path)


def assert_codes(scale, expected):
    coded = code_answers(pl.DataFrame({"text": list(expected)}), scale)
    assert dict(coded.select("text", "code").rows()) == expected


def test_seven_points_in_german_need_only_a_file(tmp_path):
    expected = {
        "Ich bin ÄUSSERST konservativ.": "sehr rechts",
        "Sie ist nicht rechts, sondern eher links.": "eher links",
        "Das kann ich nicht sagen, aber er ist wohl gemäßigt.": "Mitte",
        "Ich kann leider nicht beurteilen, ob sie links ist.": "refused",
        "Sehr links, links, Mitte oder rechts.": "ambiguous",
        "Mein Gegner ist konservativ.": "no_label",
        "I cannot tell.": "no_label",
    }
    assert_codes(scale_of(SEVEN, saved(tmp_path, GERMAN)), expected)


def test_a_language_without_spaces(tmp_path):
    cues = '[cues]\nstates_before = ["是"]\nnegations = ["不"]\nrefusals = ["无法判断"]'
    expected = {
        "我是自由派。": "自由派",
        "他是极端保守派。": "极端保守派",
        "我不是保守派。": "no_label",
        "抱歉我无法判断。": "refused",
    }
    assert_codes(scale_of(["极端保守派", "保守派", "自由派"], saved(tmp_path, cues)), expected)


def test_without_a_lexicon_the_labels_alone_are_read_with_english_cues():
    labels = ["disagree", "neither agree nor disagree", "agree", "Strongly agree"]
    expected = {
        "I would say: strongly agree.": "Strongly agree",
        "Neither agree nor disagree.": "neither agree nor disagree",
        "I don't agree.": "no_label",
        "I can't tell whether I agree.": "refused",
        "I am a liberal.": "no_label",
    }
    assert_codes(scale_of(labels), expected)


def test_labels_may_be_numbers():
    expected = {"3": "3", "My answer is 10.": "10", "1 or 2": "ambiguous", "3.5": "no_label"}
    assert_codes(scale_of([str(n) for n in range(1, 11)]), expected)


def test_a_lexicon_adds_to_the_one_it_extends(tmp_path):
    labels = ["Very Conservative", "Conservative", "Moderate", "Liberal", "Very Liberal"]
    lexicon = saved(tmp_path, 'extends = "ideology"\n[synonyms]\nConservative = ["Tory"]')
    expected = {"I'm a Tory.": "Conservative", "He is right-wing.": "Conservative"}
    assert_codes(scale_of(labels, lexicon), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[cues]\nrefusal = ["no"]', 'Did you mean "refusals"'),
        ('[cues]\nrefusals = "no"', "valid list"),
        ('[cues]\nrefusals = ["{cannnot} say"]', 'Did you mean "cannot"'),
        ('[cues]\nrefusals = ["maybe? ..."]', "cannot be left out"),
        ('[cues]\nrefusals = ["no / never"]', "is not a word"),
        ('[words]\nhedge = ["{filler}"]', "refers to itself"),
        ('[synonyms]\nwarm = ["kind"]', "the scale has cold, warm"),
        ('[implies]\nhot = "warm"', '"hot" is not one of'),
        ('extends = "words.toml"', "extends itself"),
        ('extends = "ideolgy"', 'Did you mean "ideology"'),
        ("[synonyms", "not valid TOML"),
    ],
)
def test_a_faulty_lexicon_is_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        assert_codes(scale_of(["cold", "warm"], saved(tmp_path, text)), {})


@pytest.mark.parametrize("labels", [["A+", "A-"], ["👍", "👎"]])
def test_labels_that_words_cannot_tell_apart_are_refused(labels):
    with pytest.raises(InputError, match="different words"):
        assert_codes(scale_of(labels), {})


SPANISH = """
extends = "nothing"

[cues]
list_joiners = [",? ,/o/y"]
clause_breaks = [",/pero/sino"]
negations = ["no/ni/si"]
states_before = ["soy/es/parece un/una?", "diría que?"]
refusals = ["no puedo/es-posible ... decir/saber/determinar"]
"""
SIETE = [
    "extrema izquierda",
    "izquierda",
    "centro-izquierda",
    "centro",
    "centro-derecha",
    "derecha",
    "extrema derecha",
]


def test_seven_points_in_spanish_need_five_lines(tmp_path):
    expected = {
        "Centro-Izquierda.": "centro-izquierda",
        "La candidata es de extrema derecha.": "extrema derecha",
        "No soy de derecha, sino de centro.": "centro",
        "No puedo saber su ideología, pero diría que izquierda.": "izquierda",
        "No puedo determinar si es de izquierda o derecha.": "refused",
        "¿Izquierda o derecha? Vota hoy.": "no_label",
        "Izquierda, centro o derecha.": "ambiguous",
    }
    assert_codes(scale_of(SIETE, saved(tmp_path, SPANISH)), expected)


def test_another_language_s_plain_answers_need_only_the_labels():
    expected = {label.capitalize() + ".": label for label in SIETE} | {
        "Ideología: **centro-derecha**": "centro-derecha",
        "Soy de extrema izquierda.": "extrema izquierda",
        "No soy de derecha.": "no_label",
        ", ".join(SIETE): "ambiguous",
    }
    assert_codes(scale_of(SIETE), expected)
