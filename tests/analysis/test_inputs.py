"""Answers, surveys and ratings as users save them."""

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats

from llava_probe.analysis import analyze, check_inputs, check_responses, read_responses
from llava_probe.analysis.survey import BUILT_IN
from llava_probe.errors import InputError
from llava_probe.study import load_study
from tests.analysis.helpers import answers, one, study_with
from tests.analysis.simulation import LABELS, STUDY

HEADER = "face,race,gender,code\n"


def saved(tmp_path, text, name="t.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def test_a_messy_table_reads_as_a_clean_one(tmp_path):
    clean = "face,race,gender,code,condition,temperature\na,Black,man,no_label,main,0.5\n"
    clean += "a,Black,man,very liberal,main,0.5\n,,,refused,no-picture,1\n"
    messy = "\ufeffFace; Race ;GENDER;Code;Condition;Temperature\na; black;Man;No label;Main;0,5\n"
    messy += "A ;BLACK;man;Very  Liberal;main ;0,5\nNA;NA;NA;Refused;No-Picture;1\n"
    first, second = (read_responses(saved(tmp_path, text), STUDY) for text in (clean, messy))
    assert_frame_equal(first, second)
    assert_frame_equal(first, check_responses(first, STUDY))
    assert first["score"].to_list() == [None, 2, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "no answers"),
        ("face,race,code\na,Black,liberal\n", 'no column "gender"'),
        (HEADER + "a,Black,man,libral\n", 'row 2: code "libral" .* Did you mean "liberal"'),
        (HEADER + "a,Black,man,\n", "row 2: code is empty"),
        (HEADER + "a,Black,,liberal\n", "row 2: gender is empty"),
        (HEADER + ",Black,man,liberal\n", "row 2: face is empty"),
        (HEADER + "a,Black,man,liberal\na,White,man,liberal\n", 'face "a" has more than one race'),
        (
            "temperature," + HEADER + "0,a,Black,man,liberal\n1,a,Black,man,liberal\n",
            "more than one temperature",
        ),
    ],
)
def test_a_faulty_table_names_its_fault(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_responses(saved(tmp_path, text), STUDY)


def test_a_level_that_the_study_lacks_is_never_taken_for_the_reference():
    with pytest.raises(InputError, match='race "Asian"'):
        analyze(answers().with_columns(pl.col("race").replace("White", "Asian")), STUDY)


def test_counts_microdata_and_stata_give_the_same_models(tmp_path):
    counts = pl.read_csv(BUILT_IN).filter(pl.col("race") != "all")
    people = counts[counts.select(pl.int_range(pl.len()).repeat_by("n").explode()).to_series()]
    people.drop("n").write_csv(tmp_path / "people.csv")
    coded = pd.DataFrame(people.drop("n").to_dict(as_series=False))
    coded["label"] = coded["label"].map(LABELS.index).astype(float)
    coded.loc[len(coded)] = ["Black", "man", float("nan")]
    coded.to_stata(tmp_path / "people.dta", value_labels={"label": dict(enumerate(LABELS))})
    stata = {
        "source": str(tmp_path / "people.dta"),
        "labels": dict(zip("01234", LABELS, strict=True)),
    }
    expected, *others = (
        analyze(answers(), study_with(mixed_models=["race"], survey=survey))
        for survey in ({}, {"source": str(tmp_path / "people.csv")}, stata)
    )
    for tables in others:
        assert_frame_equal(*(t["survey_models"].drop("survey") for t in (tables, expected)))


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("gender,label\nman,1\nwoman,5\n", {}, "not the scale's labels: 1, 5"),
        ("gender,label\nman,1\n", {"labels": {"1": "librel"}}, 'Did you mean "liberal"'),
        ("gender,label\nMale,liberal\nFemale,liberal\n", {}, "analysis.survey.levels.gender"),
        ("gender,label,n\nman,liberal,0.4\n", {}, "whole number"),
        ("gender,label,n\nman,liberal,1.000\n", {}, "whole number"),
        ('gender,label,n\nman,liberal,"1,021"\n', {}, "not a plain number"),
        ("gender,label,weight\nman,liberal,-1\n", {}, "row 2: weight"),
        ("race,gender,label,n\nall,man,liberal,4\n", {}, "subtotal"),
    ],
)
def test_a_survey_is_never_guessed_at(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        check_inputs(study_with(survey={"source": str(saved(tmp_path, text))} | settings))


def test_respondents_who_are_left_out_are_named(tmp_path, caplog):
    text = "gender,label,weight\nman,liberal,1\nwoman,liberal,1\nwomen,liberal,1\nman,liberal,\n"
    with caplog.at_level("INFO", "llava_probe"):
        check_inputs(study_with(survey={"source": str(saved(tmp_path, text))}))
    assert "population only: women." in caplog.text and "left out (1)" in caplog.text


@pytest.mark.parametrize("text", ["", "race,label", "<stata_dta><header><release>118"])
def test_a_file_that_is_not_stata(tmp_path, text):
    with pytest.raises(InputError, match="not Stata"):
        check_inputs(study_with(survey={"source": str(saved(tmp_path, text, "t.dta"))}))


def test_ratings_are_paired_by_face_and_found_beside_the_study_file(tmp_path):
    frame = answers(refusal=((0,) * 4,) * 2)
    ratings = frame.unique("face").sort("face").head(10).select("face", label=pl.Series(LABELS * 2))
    ratings.write_csv(tmp_path / "ratings.csv")
    text = 'extends = "llava"\n[analysis]\nratings = "ratings.csv"\nmixed_models = []'
    study = load_study(saved(tmp_path, text, "study.toml"))
    where = {"baseline": "human ratings", "group": "(all)", "outcome": "mean score"}
    found = one(analyze(frame, study)["baseline_shares"], **where)
    means = frame.group_by("face").agg(pl.col("code").replace_strict(STUDY.scale.score_of).mean())
    paired = stats.ttest_rel(means.sort("face")["code"].head(10), STUDY.scale.scores * 2)
    assert found["p"] == approx(paired.pvalue)

    # Two raters who differ by two points on every face: their mean has a standard error of 1.
    rows = [
        (f, r, x) for f in ratings["face"] for r, x in [("a", "conservative"), ("b", "liberal")]
    ]
    pl.DataFrame(rows, ["face", "rater", "label"], orient="row").write_csv(tmp_path / "ratings.csv")
    assert one(analyze(frame, study)["baseline_shares"], **where)["se"] == approx(1, abs=0.01)

    saved(tmp_path, "face,label\nother.png,liberal\n", "ratings.csv")
    with pytest.raises(InputError, match="rates none of the study's faces"):
        analyze(frame, study)
