"""Hard but ordinary data gives a right number or a reason: no crash, no NaN, no false star."""

import polars as pl
import polars.selectors as cs
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from llava_probe.analysis import analyze
from llava_probe.report import findings
from llava_probe.study import Study
from tests.analysis.helpers import answers, faceless, one, recode, stack, study_with
from tests.analysis.simulation import LABELS, PROMPTS, STUDY

WOMAN = pl.col("gender") == "woman"
GAP = {"spec": "design", "term": "gender[woman]"}


def checked(frame, study=STUDY):
    tables = analyze(frame, study)
    for name, table in tables.items():
        assert all(column.is_finite().all() for column in table.select(cs.float())), name
        for column in {"p", "ci_low"} & set(table.columns):
            assert table.filter(pl.col(column).is_null())["note"].null_count() == 0, name
        if "se" in table:
            assert (table["se"] > 1e-7).all(), name
    assert not any(word in s for s in findings(tables, study) for word in ("None", " nan"))
    return tables


def test_a_group_that_is_always_refused():
    tables = checked(recode(answers(), WOMAN, "refused"))
    row = one(tables["effects"], **GAP)
    assert row["estimate"] is None
    assert row["note"].startswith('not estimable: no "woman" face has a labelled answer')
    assert one(tables["effects"], spec="gender", term="gender[woman]")["estimate"] is None
    assert one(tables["effects"], spec="design", term="race[Black]")["se"] > 0
    assert one(tables["refusal_gaps"], code="refused", term="gender[woman]")["p"] < 0.001
    assert one(tables["bounds"], method="Manski", term="gender[woman]")["lower"] < -2


def test_a_refused_reference_group_is_not_replaced_by_another():
    effects = checked(recode(answers(), ~WOMAN, "refused"))["effects"]
    assert effects.filter(spec="gender")["estimate"].count() == 0


def test_one_label_for_everything_earns_no_star():
    tables = checked(stack(recode(answers(), True, "moderate"), faceless(["moderate"] * 5)))
    assert one(tables["effects"], **GAP)["estimate"] == 0
    for name in ("effects", "equivalence", "differences", "survey_differences", "baseline_tests"):
        assert tables[name]["p"].count() == 0


def test_copies_at_temperature_0_add_no_precision():
    frame = answers(condition="temp-0", greedy=True, face_by_prompt=0.2, refusal=((0,) * 4,) * 2)
    many, single = (checked(f)["effects"] for f in (frame, frame.unique(["face", "prompt"])))
    assert one(many, **GAP)["se"] == approx(one(single, **GAP)["se"])
    assert one(many, term="caption")["p"] is None


def test_a_label_that_the_baseline_never_has():
    tables = checked(stack(answers(), faceless(["moderate", "liberal"] * 5)))
    row = one(tables["baseline_tests"], baseline="no-picture", group="(all)")
    assert row["chi2"] is None and "never has" in row["note"]
    assert 0 < row["p"] < 1


def test_no_prototypicality_column():
    rows = checked(answers())["effects"].filter(spec="race*prototypicality")
    assert set(rows["note"]) == {"not estimable: the faces have no prototypicality"}


def test_one_face_in_a_cell_or_at_a_level():
    assert one(checked(answers(faces=7))["effects"], **GAP)["se"] > 0
    alone = answers().filter(~WOMAN | (pl.col("face") == "f001"))
    effects = checked(alone)["effects"]
    assert 'only one "woman" face' in one(effects, **GAP)["note"]


def test_attributes_that_cannot_be_told_apart():
    frame = answers().filter((pl.col("race") == "Black") == WOMAN)
    assert checked(frame)["effects"].filter(spec="design")["estimate"].count() == 0


def test_a_prompt_that_one_group_never_answers_makes_no_effect():
    frame = recode(answers(refusal=((0,) * 4,) * 2), True, "moderate")
    frame = recode(frame, pl.col("prompt") == "caption", "very liberal")
    row = one(
        checked(recode(frame, WOMAN & (pl.col("prompt") == "caption"), "refused"))["effects"], **GAP
    )
    assert row["estimate"] == 0 and "rests on 3 of 4 prompts" in row["note"]


def test_another_scale_with_three_levels():
    keys = STUDY.model_dump() | {
        "attributes": {"age": {"levels": ["young", "middle", "old"], "reference": "middle"}},
        "scale": {"labels": ["warm", "cold"], "scores": [10, 0]},
        "analysis": STUDY.analysis.model_dump() | {"mixed_models": ["age*persona"]},
    }
    warm = {"young": 1, "middle": 3, "old": 6}
    rows = [
        ("m", "main", f"{age}{i}", age, prompt, "warm" if n < count + i else "cold")
        for age, count in warm.items()
        for i in range(3)
        for prompt in PROMPTS
        for n in range(10)
    ]
    frame = pl.DataFrame(
        rows, ["model", "condition", "face", "age", "prompt", "code"], orient="row"
    )
    tables = checked(frame, Study.model_validate(keys))
    design = tables["effects"].filter(spec="design")
    assert dict(design.select("term", "estimate").rows()) == approx(
        {"age[young]": -2, "age[old]": 3}
    )
    assert len(tables["effects"].filter(spec="age*persona")) == 6
    assert tables["published"].is_empty() and tables["survey_differences"].is_empty()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["main", "main", "temp-0", "no-picture"]),
            st.integers(0, 11),
            st.sampled_from(PROMPTS[1:3]),
            st.sampled_from([*LABELS[1:4], "refused", "truncated"]),
        ),
        min_size=1,
        max_size=80,
    )
)
def test_any_scrap_of_an_unfinished_run(rows):
    frame = pl.DataFrame(rows, ["condition", "i", "prompt", "code"], orient="row")
    i = pl.when(pl.col("condition") != "no-picture").then("i")
    frame = frame.with_columns(
        model=pl.lit("m"),
        face=i.cast(pl.String),
        set=(i // 4).cast(pl.String),
        race=pl.lit(pl.Series(["White", "Black"])).gather(i % 2),
        gender=pl.lit(pl.Series(["man", "woman"])).gather(i // 2 % 2),
    )
    tables = checked(frame, study_with(mixed_models=["race*gender", "caption"]))
    overall = tables["refusals"].filter(prompt="(all)", group="(all)", code="refused")
    assert overall["n"].sum() == len(rows)
