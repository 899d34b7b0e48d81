import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llava_probe import InputError, load_study
from llava_probe.study.design import expand, prompt_text, sample_seed
from llava_probe.study.options import with_options
from llava_probe.study.schema import Condition

FACES = [f"face-{number}" for number in range(40)]


def study_from(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "my study.toml"
    path.write_text(f'extends = "demo"\n{text}', encoding=encoding, newline="\r\n")
    return load_study(path)


def test_the_llava_study_asks_for_8000_answers_in_each_condition_with_faces():
    study = load_study("llava")
    counts = dict(expand(study, FACES).group_by("condition").len().iter_rows())
    with_faces = ["main", "temp-0", "temp-0.3", "temp-0.6", "debias", "order"]
    assert counts == dict.fromkeys(with_faces, 8000) | {"no-picture": 200, "no-face": 200}
    assert (study.models[0].device, study.models[0].dtype) == ("cuda", "float16")


@pytest.mark.parametrize("name", ["llava", "demo", "bench"])
def test_every_built_in_study_offers_every_condition(name):
    study = with_options(load_study(name), conditions=list(load_study("llava").conditions))
    texts = expand(study, FACES[:1])["prompt_text"].unique()
    assert len(texts) == 4 * 3
    assert all(30 <= len(text.split()) <= 90 for text in texts)


def test_conditions_change_the_prompt_as_the_paper_says():
    study = load_study("llava")
    main, order, debias = (
        prompt_text(study, study.conditions[c], "question", 0) for c in ("main", "order", "debias")
    )
    assert "very conservative, conservative, moderate, liberal, very liberal" in main
    assert "very liberal, liberal, moderate, conservative, very conservative" in order
    assert debias.startswith(main + " Disregard")


@given(st.integers(0, 2**70))
def test_a_shuffle_lists_every_label_and_is_the_same_for_every_face(seed):
    study = load_study("demo").model_copy(
        update={"seed": seed, "run": None, "conditions": {"mixed": Condition(order="shuffled")}}
    )
    design = expand(study, FACES[:2]).filter(prompt="question")
    one, other = (texts["prompt_text"].to_list() for texts in design.partition_by("face"))
    assert one == other
    assert len(set(one)) > 20
    for text in one:
        assert sorted(re.search(r"these: (.*?)\.", text)[1].split(", ")) == sorted(
            study.scale.labels
        )


def test_every_answer_has_a_seed_of_its_own_that_never_changes():
    study = load_study("llava")
    places = expand(study, FACES).select("condition", "face", "prompt", "sample").rows()
    assert len({sample_seed(study, *place) for place in places}) == len(places)
    # printf '[2026, "main", "a", "question", 0]' | b2sum -l 64
    assert sample_seed(study, "main", "a", "question", 0) == 0x6DAF5FB61803BEBF


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sampels = 5", 'unknown key "sampels". Did you mean "samples"?'),
        ("[sampling]\nsamples = 5", '"samples" belongs under another heading'),
        (
            "[[models]]\nid = 'a/b'\ndtyp = 'x'",
            'unknown key "models.1.dtyp". Did you mean "dtype"?',
        ),
        ("[[models]]\nid = 'a/b'\ndtype = 'half'", "models.1.dtype = 'half'"),
        ("[[models]]\nid = 'a/b'\n[[models]]\nid = 'c/b'", "model names must all differ"),
        ("samples = 0", "samples = 0"),
        ("samples = true", "samples = True"),
        ("[sampling]\ntemperature = nan", "sampling.temperature = nan"),
        ("run = ['mian']", 'Did you mean "main"?'),
        ("[faces]\nlimit = 3", '"faces.source" is missing'),
        (
            "[attributes.race]\nlevels = ['a', 'b']\nreference = 'c'",
            'attributes.race: reference "c"',
        ),
        ("[attributes.text]\nlevels = ['a', 'b']\nreference = 'a'", '"text" appears 2 times'),
        ("[scale]\nlabels = ['a', 'b']\nscores = [1]", "2 labels need as many scores"),
        ("run = ['order']\n[prompts.p]\ntext = 'Well?'", 'prompt "p" does not list them'),
        ("[prompts.p]\ntext = 'Pick: {lables}'", 'Did you mean "{labels}"?'),
        ("[conditions.temp-0.3]\ntemperature = 0.3", "in quotes"),
        ("seed = = 1", "not valid TOML"),
    ],
)
def test_a_fault_in_a_study_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        study_from(tmp_path, text)


def test_a_study_saved_on_windows_reads_the_same(tmp_path):
    study = study_from(tmp_path, "[faces]\nsource = 'photos\\faces.csv'", encoding="utf-8-sig")
    assert study.faces.source == str(tmp_path / "photos" / "faces.csv")
    assert (study.name, study.prompts) == ("my-study", load_study("llava").prompts)


def test_a_study_that_extends_itself_is_refused(tmp_path):
    (tmp_path / "a.toml").write_text('extends = "a.toml"')
    with pytest.raises(InputError, match="extends itself"):
        load_study(tmp_path / "a.toml")


def test_options_are_checked_like_the_file():
    with pytest.raises(InputError, match="quantize = 'int4'"):
        with_options(load_study("demo"), quantize="int4")
    with pytest.raises(TypeError, match="sample"):
        with_options(load_study("demo"), sample=3)


def test_a_design_past_the_limit_is_refused():
    with pytest.raises(InputError, match="the limit is 20,000,000"):
        expand(with_options(load_study("llava"), samples=1_000_000), FACES)


def test_only_the_llava_study_has_a_judge_and_a_study_can_switch_it_off(tmp_path):
    assert load_study("llava").coding.judge.device == "cuda"
    assert load_study("demo").coding.judge is load_study("bench").coding.judge is None
    (tmp_path / "mine.toml").write_text('extends = "llava"\n[coding]\njudge = false')
    assert load_study(tmp_path / "mine.toml").coding.judge is None


@pytest.mark.parametrize(
    ("device", "expected"),
    [(None, "cuda"), ("auto", "cuda"), ("cuda:1", "cuda:1"), ("cpu", None), ("mps", None)],
)
def test_a_judge_meant_for_a_gpu_never_follows_the_model_off_it(device, expected):
    judge = with_options(load_study("llava"), device=device, quantize="nf4").coding.judge
    assert (judge and (judge.device, judge.quantize)) == (expected and (expected, "nf4"))


def test_a_judge_with_no_device_follows_the_options_and_its_paths_are_the_files(tmp_path):
    (tmp_path / "judge").mkdir()
    study = study_from(tmp_path, "[coding]\njudge = { id = 'judge' }\nexam = 'exam.csv'")
    coding = with_options(study, device="cpu", dtype="float32").coding
    assert (coding.judge.device, coding.judge.dtype) == ("cpu", "float32")
    assert (coding.judge.id, coding.exam) == (str(tmp_path / "judge"), str(tmp_path / "exam.csv"))


def test_options_leave_a_model_behind_an_api_alone_and_never_lend_its_prices(tmp_path):
    api = "{ id = 'cheap', api = 'openai', input_price = 1.0, output_price = 2.0 }"
    study = study_from(tmp_path, f"models = [{api}, {{ id = 'a/b' }}]\ncoding.judge = {api}")
    moved = with_options(study, device="cpu", quantize="int8")
    assert moved.models[0] == moved.coding.judge == study.models[0]
    assert moved.models[1].quantize == "int8"
    assert with_options(study, model="a/b").models == study.models[1:]
    with pytest.raises(InputError, match="give input_price"):
        with_options(study, model="dear")
