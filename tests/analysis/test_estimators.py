import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import DescrStatsW

from llava_probe.analysis import analyze
from llava_probe.analysis.bounds import imbens_manski, trimmed_mean
from llava_probe.analysis.effects import equivalence
from llava_probe.analysis.estimate import Estimate
from llava_probe.analysis.mixed import fit_mixed
from llava_probe.analysis.power import pilot_noise, sample_sizes, stated_noise
from llava_probe.analysis.tidy import tidy
from llava_probe.errors import InputError
from tests.analysis.helpers import answers, faceless, one, recode, stack, study_with
from tests.analysis.simulation import LABELS, STUDY

QUICK = settings(derandomize=True, deadline=None, max_examples=25)
PLAIN = study_with(survey={"source": "none"})
WOMAN, REFUSED = pl.col("gender") == "woman", pl.col("code") == "refused"
GAP = {"term": "gender[woman]"}


@settings(QUICK, max_examples=12)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.none() | st.floats(0, 1))))
def test_holm_matches_statsmodels_within_each_family(tests):
    table = tidy(({"family": f, "p": p} for f, p in tests), ["family"], ["p", "p_adj"], ["family"])
    assert table["p_adj"].is_null().equals(table["p"].is_null())
    for _, rows in table.drop_nulls().group_by("family"):
        assert rows["p_adj"].to_list() == approx(multipletests(rows["p"], method="holm")[1])


@QUICK
@given(st.lists(st.integers(0, 9), min_size=3, max_size=3).filter(any), st.data())
def test_trimming_keeps_the_lowest_answers(counts, data):
    scores, kept = np.array([-1.0, 0, 3]), data.draw(st.integers(1, sum(counts)))
    ours = trimmed_mean(np.array(counts) / 30, scores, np.array(kept / 30))
    assert ours == approx(np.repeat(scores, counts)[:kept].mean(), abs=1e-9)


@settings(QUICK, max_examples=8)
@given(st.integers(0, 99), st.sampled_from([0, 0.1, 1, 30]))
def test_a_balanced_mixed_model_has_anovas_closed_form(seed, spread):
    rng = np.random.default_rng(seed)
    score = rng.normal(size=(10, 6)) + rng.normal(size=(10, 1)) * spread
    between, within = 6 * score.mean(1).var(ddof=1), score.var(1, ddof=1).mean()
    fit = fit_mixed(score.ravel(), np.ones((60, 1)), np.repeat(np.arange(10), 6))
    variance = between / 60 if between > within else score.var(ddof=1) / 60
    assert fit.variances == approx([variance], rel=2e-3)


def test_imbens_manski_runs_from_two_sided_to_one_sided():
    for upper, level in [(0, 0.975), (100, 0.95)]:
        found = imbens_manski(Estimate.of(0, 1, 9), Estimate.of(upper, 1, 9))
        assert found["ci_low"] == approx(-stats.t.ppf(level, 9))


@QUICK
@given(st.lists(st.integers(0, 50), min_size=3, max_size=12, unique=True), st.booleans())
def test_a_skewed_interval_holds_the_t_interval_and_agrees_with_its_p(values, upper):
    x = np.array(values) / 5000
    influence = ((x - x.mean()) / np.sqrt(len(x) * (len(x) - 1)))[:, None]
    mean = Estimate(np.array([x.mean()]), influence.T @ influence, len(x) - 1, "", influence)
    found, plain = mean.skewed_test(), stats.ttest_1samp(x, 0).confidence_interval()
    assert found["ci_low"] <= plain.low + 1e-9 and found["ci_high"] >= plain.high - 1e-9
    end = Estimate.exact(np.array([found["ci_high" if upper else "ci_low"]]))
    assert mean.minus(end).skewed_test()["p"] == approx(0.05)


def test_welch_and_equivalence_match_the_libraries():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=9), rng.normal(size=20) * 3
    first, second = (Estimate.of(x.mean(), stats.sem(x) ** 2, len(x) - 1) for x in (a, b))
    assert first.minus(second).test()["p"] == approx(stats.ttest_ind(a, b, equal_var=False).pvalue)
    assert equivalence(first.test(), 0.5)["p"] == approx(DescrStatsW(a).ttost_mean(-0.5, 0.5)[0])


def test_manskis_bounds_are_the_estimates_with_the_worst_answers_filled_in():
    frame = answers()
    bounds = one(analyze(frame, PLAIN)["bounds"], method="Manski", **GAP)
    for end, women, men in [("lower", LABELS[0], LABELS[-1]), ("upper", LABELS[-1], LABELS[0])]:
        filled = recode(recode(frame, REFUSED & WOMAN, women), REFUSED, men)
        assert bounds[end] == approx(one(analyze(filled, PLAIN)["effects"], **GAP)["estimate"])


def test_lees_bounds_trim_part_of_a_label():
    codes = {
        "woman": ["moderate", "moderate", "refused"],
        "man": ["conservative", "liberal", "liberal"],
    }
    rows = [(f"{g}{i}", g, code) for g in codes for i in range(3) for code in codes[g]]
    frame = pl.DataFrame(rows, ["face", "gender", "code"], orient="row")
    frame = frame.with_columns(model=pl.lit("m"), condition=pl.lit("main"), prompt=pl.lit("p"))
    bounds = one(analyze(frame, PLAIN)["bounds"], method="Lee")
    assert (bounds["lower"], bounds["upper"]) == approx((-1, 0))
    assert "monotone selection" in bounds["note"]


def test_the_order_of_rows_changes_nothing():
    frame = stack(answers(), answers(1, "a"), answers(2, condition="debias"), faceless(LABELS))
    ours, shuffled = (
        analyze(f, PLAIN) for f in (frame, frame.sample(fraction=1, shuffle=True, seed=0))
    )
    for name, table in ours.items():
        assert_frame_equal(table, shuffled[name])


def test_a_faceless_baseline_needs_the_same_temperature_and_wording():
    others = [answers(condition=name) for name in ("temp-0.3", "debias", "order")]
    tables = analyze(stack(answers(), *others, faceless(LABELS * 2)), PLAIN)
    assert set(tables["baseline_tests"].filter(baseline="no-picture")["condition"]) == {"main"}
    assert "no-picture" not in tables["effects"]["condition"]
    where = {"condition": "no-picture", "prompt": "(all)", "code": "liberal"}
    share, exact = one(tables["distribution"], **where), stats.binomtest(8, 40).proportion_ci()
    assert (share["ci_low"], share["ci_high"]) == approx(exact)


def test_the_subgroup_baseline_mixes_the_surveys_groups_as_the_faces_do():
    shares = analyze(answers(), study_with())["baseline_shares"].filter(outcome="very liberal")
    name = "subgroups: unweighted CES 2019 respondents"
    found = one(shares, baseline=name, group="race[Black]")["in_baseline"]
    assert found == approx((197 / 1144 + 95 / 577) / 2)


def test_models_shown_different_faces_are_compared_as_independent():
    other = answers(1, "n").with_columns(pl.col("face") + "x")
    tables = analyze(stack(answers(), other), PLAIN)
    a, b = tables["effects"].filter(**GAP).to_dicts()
    found = one(tables["differences"], between="models", **GAP)
    assert found["estimate"] == approx(b["estimate"] - a["estimate"])
    assert found["se"] == approx(np.hypot(a["se"], b["se"]))


def test_forced_choice_renormalizes_and_flags_low_mass():
    frame = answers()
    cells = frame.filter(prompt="question").unique("face").drop("code")
    labels = pl.DataFrame({"label": LABELS}).with_row_index()
    chance = pl.when(WOMAN & (pl.col("index") == 4)).then(0.2).otherwise(0.05)
    forced = cells.join(labels, how="cross").with_columns(probability=chance)
    tables = analyze(frame, PLAIN, forced)
    found = one(tables["forced_choice"], **GAP)
    assert (found["estimate"], found["mass"], found["low_mass"]) == (
        approx(0.75),
        approx(0.325),
        True,
    )
    assert found["sampled"] == one(tables["prompt_effects"], prompt="question", **GAP)["estimate"]


def test_sample_sizes_are_the_fewest_balanced_faces():
    noise = stated_noise(STUDY)["gender[woman]"]
    row = one(sample_sizes({"t": noise}, 0.15), samples=50)
    assert noise.power(0.15, row["faces"] - 4, 50) < 0.8 <= row["power"]
    assert (row["faces"], row["answers"]) == (40, 8000)
    assert sample_sizes({"t": noise}, 1e-6)["faces"].count() == 0
    assert set(sample_sizes({"t": noise}, 1e9)["faces"]) == {8}


def test_power_refuses_what_it_cannot_use():
    with pytest.raises(InputError, match="no effect with a standard error"):
        pilot_noise(recode(answers(), True, "moderate"), STUDY)
    with pytest.raises(InputError, match="from 0 up"):
        stated_noise(STUDY, face=-1)
    with pytest.raises(InputError, match="alpha < power < 1"):
        sample_sizes(stated_noise(STUDY), 0.1, power=80)
