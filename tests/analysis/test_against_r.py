"""The expected values are R's: lmerTest's on paper_like.csv, and scripts/r_reference.R's."""

import polars as pl
import pytest
from pytest import approx

from llava_probe.analysis import analyze, read_responses
from llava_probe.analysis.power import power_of
from tests.analysis.helpers import DATA, one, study_with
from tests.analysis.simulation import LABELS, STUDY

EXPECTED = pl.read_csv(DATA / "expected.csv").rename({"low": "ci_low", "high": "ci_high"})
MICRODATA = {
    "source": str(DATA / "microdata.csv"),
    "label": "ideo5",
    "weight": "wt",
    "labels": {str(5 - i): label for i, label in enumerate(LABELS)},
    "missing": ["6"],
    "columns": {"gender": "sex"},
    "levels": {"gender": {"1": "man", "2": "woman"}},
}


@pytest.fixture(scope="module")
def responses():
    counts = pl.read_csv(DATA / "answer_counts.csv", schema_overrides={"set": pl.String})
    each = counts.select(pl.int_range(pl.len()).repeat_by("n").explode()).to_series()
    return counts[each].with_columns(model=pl.lit("m"))


@pytest.fixture(scope="module")
def tables(responses):
    specs = ["gender", "race", "race*gender", "persona"]
    return analyze(responses, study_with(mixed_models=specs, survey=MICRODATA))


def assert_matches(table, check, rel=1e-6):
    rows = EXPECTED.filter(check=check).drop("check").to_dicts()
    assert rows
    for expected in rows:
        ours = one(table, term=expected.pop("term"))
        known = {name: value for name, value in expected.items() if value is not None}
        assert {name: ours[name] for name in known} == approx(known, rel=rel)


def test_the_papers_effects_match_lmertest():
    tables = analyze(read_responses(DATA / "paper_like.csv", STUDY), STUDY)
    for r in pl.read_csv(DATA / "paper_like.lmer.csv").to_dicts():
        ours = one(tables["effects"], spec=r["spec"], term=r["term"])
        assert ours["estimate"] == approx(r["estimate"], abs=1e-5)
        assert ours["se"] == approx(r["se"], rel=1e-3)
        assert (ours["df"], ours["n"]) == (round(r["df"]), r["n"])
        assert one(tables["variances"], spec=r["spec"])["face_var"] == approx(
            r["face_var"], rel=0.01
        )
    for spec, model, survey in [
        ("gender", (0.41, 0.09), (0.181, 0.022)),
        ("race", (0.44, 0.08), (0.427, 0.028)),
    ]:
        for name, expected, digits in [("effects", model, 2), ("survey_models", survey, 3)]:
            row = tables[name].filter(spec=spec).row(1, named=True)
            assert (round(row["estimate"], digits), round(row["se"], digits)) == expected


@pytest.mark.parametrize("spec", ["gender", "race", "race*gender", "persona"])
def test_mixed_models_match_under_heavy_refusal(tables, spec):
    assert_matches(tables["effects"].filter(condition="order", spec=spec), f"mixed {spec}", 1e-3)


def test_unmatched_faces_get_hc2(responses):
    tables = analyze(responses.filter(condition="main").drop("set"), study_with())
    assert_matches(tables["effects"], "hc2")


def test_complete_sets_get_a_t_test_on_their_contrasts(tables):
    assert_matches(tables["effects"].filter(condition="main", spec="design"), "matched")


def test_empty_cells_get_cr2(tables):
    effects = tables["effects"].filter(condition="order", spec="design")
    assert_matches(effects, "empty cells")
    empty = len(tables["empty_cells"].filter(condition="order"))
    assert effects["note"][0] == (
        f"{empty} of 100 face × prompt cells are empty; the matched sets are incomplete"
    )


def test_conditions_are_paired_by_set(tables):
    assert_matches(tables["differences"].filter(first="debias", second="main"), "paired")


def test_models_are_paired_by_set_in_effects_labels_and_refusals(responses):
    two = responses.filter(pl.col("condition") != "order")
    two = two.with_columns(model="condition", condition=pl.lit("main"))
    tables = analyze(two, study_with(), models=["main", "debias"])
    assert_matches(tables["differences"].filter(between="models"), "paired")
    shares = tables["share_differences"].filter(first="debias", second="main")
    assert_matches(shares.rename({"code": "term"}), "paired share")
    assert (shares["in_first"] - shares["in_second"]).to_list() == approx(
        shares["estimate"].to_list()
    )


def test_refusals(tables):
    assert_matches(tables["refusal_gaps"].filter(condition="order", code="refused"), "refusal gap")
    rates = tables["refusals"].filter(condition="order", code="refused", prompt="(all)")
    assert_matches(rates.rename({"group": "term", "rate": "estimate"}), "refusal rate")


def test_chi_square(tables):
    tests = tables["baseline_tests"].filter(condition="order", group="(all)")
    assert_matches(tests.select(term="baseline", estimate="chi2", df="chi2_df", p="chi2_p"), "chi2")


def test_weighted_microdata(tables):
    assert_matches(tables["survey_models"].filter(spec="race*gender"), "survey")
    # svyglm's small-sample factor is n / (n − 1), and HC1's is n / (n − 2).
    assert_matches(tables["survey_models"].filter(spec="gender"), "svyglm", 2e-3)
    where = {"condition": "main", "group": "(all)", "outcome": "mean score"}
    ours = one(tables["baseline_shares"], baseline="population: microdata", **where)
    assert ours["in_baseline"] == approx(one(EXPECTED, check="survey mean")["estimate"])


def test_power():
    assert power_of(0.15, 0.2 * (2 / 20) ** 0.5, 38) == approx(
        one(EXPECTED, check="power")["estimate"]
    )
