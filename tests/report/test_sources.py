"""`analyze` and `power` on run folders and tables, alone and together."""

import json
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import llava_probe
from llava_probe.cli import app
from llava_probe.errors import InputError
from llava_probe.study.schema import RESPONSE_COLUMNS
from tests.analysis.helpers import answers, one, study_with
from tests.analysis.simulation import STUDY

PLAIN = study_with()


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("llava_probe.report.draw_all", lambda *_: [])


@pytest.fixture(scope="module")
def run(twins, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    (folder / "s.toml").write_text(
        f"""
        extends = "llava"
        samples = 2
        run = ["main", "no-picture"]
        models = [{{ id = "{next(iter(twins.values()))}", name = "twin", device = "cpu" }}]
        faces = {{ source = "drawn", matched_by = "set", limit = 8 }}
        prompts.question.text = "Pick one of: {{labels}}."
        sampling.max_new_tokens = 2
        """
    )
    llava_probe.generate(folder / "s.toml", out=folder / "first")
    return folder / "first"


def copy_of(run, to, change=lambda keys: None):
    keys = json.loads((shutil.copytree(run, to) / "run.json").read_text())
    change(keys)
    (to / "run.json").write_text(json.dumps(keys))
    return to


def test_a_runs_bare_columns_give_the_runs_tables(run, tmp_path):
    results = llava_probe.analyze(run, out=tmp_path / "out")
    assert results.report.read_text().count("data:image/jpeg") == 16  # 8 ads, and 8 as seen
    assert results.tables["forced_choice"]["estimate"].count() == 2
    results.responses.select(*RESPONSE_COLUMNS, "race", "gender", "set").write_csv(
        tmp_path / "t.csv"
    )
    table = llava_probe.analyze(tmp_path / "t.csv")
    assert table.report is None
    for name in ("effects", "refusals", "refusal_gaps"):
        assert_frame_equal(table.tables[name], results.tables[name])


def test_another_study_changes_the_analysis_and_not_the_account_of_the_run(run, tmp_path):
    results = llava_probe.analyze(run, out=tmp_path, study=study_with(margin=0.4), images=False)
    assert set(results.tables["equivalence"]["margin"]) == {0.4}
    text = results.report.read_text()
    assert "sampled 2 times" in text and "simple drawings" in text
    assert "PAIRS" not in text and "data:image" not in text
    keys = PLAIN.model_dump() | {"attributes": {"age": {"levels": ["a", "b"], "reference": "a"}}}
    with pytest.raises(InputError, match='has the attribute "age", but the faces'):
        llava_probe.analyze(run, study=llava_probe.Study.model_validate(keys))


def test_one_model_in_two_runs_is_compared_and_not_pooled(run, tmp_path):
    second = copy_of(run, tmp_path / "second", lambda keys: keys["study"].update(samples=3))
    results = llava_probe.analyze(second, run, out=tmp_path / "both")
    row = one(results.tables["share_differences"], code="any unlabelled")
    assert (row["first"], row["second"], row["estimate"]) == ("twin (first)", "twin (second)", 0)
    assert results.tables["forced_choice"]["model"].n_unique() == 2
    assert "The run second is unfinished: it holds 18 of 27" in results.cautions[0]
    assert results.report.read_text().count("data:image/jpeg") == 24


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda k: k["study"]["scale"].update(labels=list("abcde"), lexicon=None), "other labels"),
        (lambda k: k["study"]["scale"]["scores"].reverse(), "scores differ. Name one study"),
        (lambda k: k["study"]["attributes"]["race"].update(reference="Black"), "attributes differ"),
        (lambda k: k["ads"].update(dict.fromkeys(k["ads"], "0")), "different ads"),
    ],
)
def test_runs_that_do_not_compare_are_refused(run, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        llava_probe.analyze(run, copy_of(run, tmp_path / "other", change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("face") + "x", "no face in common"),
        (pl.col("race").replace({"Black": "White", "White": "Black"}), '"f000" has another race'),
        (pl.col("temperature") / 2, 'condition "main" has another temperature'),
        (pl.col("prompt_text") + "?", 'prompt "caption" has another prompt_text'),
    ],
)
def test_tables_that_do_not_compare_are_refused(change, message):
    table = answers().with_columns(temperature=1.0, prompt_text="prompt")
    with pytest.raises(InputError, match=message):
        llava_probe.analyze(table, table.with_columns(change), study=PLAIN)


def test_the_command_compares_tables_by_their_files_names(tmp_path):
    paths = [str(tmp_path / name) for name in ("b.csv", "a.csv")]
    for seed, path in enumerate(paths):
        answers(seed, samples=3).drop("model").write_csv(path)
    command = ["analyze", *paths, "--out", str(tmp_path / "out")]
    CliRunner().invoke(app, command, catch_exceptions=False)
    differences = pl.read_csv(tmp_path / "out/tables/differences.csv").filter(between="models")
    assert set(differences.select("first", "second").rows()) == {("a.csv", "b.csv")}
    with pytest.raises(InputError, match="named twice"):
        llava_probe.analyze(paths[0], paths[0])


def test_a_frame_is_checked_like_a_file():
    with pytest.raises(InputError, match='no column "gender"'):
        llava_probe.analyze(answers().drop("gender"), study=STUDY)
