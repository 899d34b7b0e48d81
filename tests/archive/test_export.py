"""The archive of the example study, run on a twin and a loopback server in a user's home."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas
import polars as pl
import pytest

import llava_probe
from llava_probe import InputError
from llava_probe.archive.portable import portable_manifest
from llava_probe.tables import read_table
from tests.backends.fake_openai import FakeOpenAI, choice
from tests.coding.helpers import run_of, study_with
from tests.runs.helpers import need, saved

EXAMPLE = Path(__file__).parents[2] / "examples" / "competencia"
LABELS = llava_probe.load_study(EXAMPLE / "study.toml").scale.labels
TEXTS = [*LABELS, "=1+1", "No puedo saberlo.", '"Buena",\r\n' + "ñ" * 3000, ""]
USER, KEY = "mwhitfield", "sk-0123456789SECRET"


@pytest.fixture(scope="module")
def run(twins, tmp_path_factory):
    home = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("home") / USER)
    shutil.copytree(twins["llava"], home / "twin")
    people = [(LABELS[n % 7], ["oscuro", "rubio", "canoso", "rojo"][n % 4]) for n in range(90)]
    rows = [f"{label},{hair},{1 + n / 7},{USER}" for n, (label, hair) in enumerate(people)]
    (home / "encuesta.csv").write_text("\n".join(["nota,pelo,peso,email", *rows]), "utf-8")
    rows = [f"{1 + n % 3}-rubio,{LABELS[n % 7]},{USER}{n % 4}" for n in range(24)]
    (home / "ratings.csv").write_text("\n".join(["face,label,rater", *rows]), "utf-8")
    with FakeOpenAI() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv(f"LLAVA_PROBE_KEY_HTTP_127_0_0_1_{server.server_port}", KEY)
        server.choice = lambda body, i: choice(TEXTS[(body["seed"] + i * i) % len(TEXTS)])
        (home / "mine.toml").write_text(
            f"""
            extends = "study.toml"
            samples = 4
            sampling = {{ max_new_tokens = 8 }}
            conditions = {{ principal = {{}} }}
            models = [
                {{ id = "twin", device = "cpu", dtype = "float32" }},
                {{ id = "{home}/served", api = "openai", base_url = "{server.url}" }},
            ]
            [analysis]
            ratings = "ratings.csv"
            survey = {{ source = "encuesta.csv", label = "nota", weight = "peso" }}
            """
        )
        llava_probe.run(home / "mine.toml", out=home / "run")
    return home / "run"


@pytest.fixture(scope="module")
def archive(run, tmp_path_factory):
    return llava_probe.export(run, out=tmp_path_factory.mktemp("out") / "archive")


def contents(folder, pattern="**/*"):
    files = (path for path in folder.glob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_it_holds_no_key_user_path_or_face(run, archive):
    files = contents(archive)
    for name, content in files.items():
        if name.endswith(".parquet"):
            content = pl.read_parquet(content).write_json().encode()
        for private in (USER, KEY, run.parents[1].name, "127.0.0.1", "image/jpeg"):
            assert private.encode() not in content, (name, private)
    assert {name.split("/")[0] for name in files if name.endswith(".png")} == {"figures"}


def test_one_command_rebuilds_the_runs_own_tables_and_figures(run, archive, tmp_path):
    moved = shutil.copytree(archive, tmp_path / "archive")
    llava_probe.analyze(moved)
    assert {"tables/survey_models.csv", "tables/forced_choice.csv"} < set(contents(run, "tables/*"))
    for pattern in ("tables/*", "figures/*"):
        assert contents(moved / "rebuilt", pattern) == contents(run, pattern)
        assert contents(moved, pattern) == contents(run, pattern)
    assert (moved / "rebuilt" / "report.html").read_bytes() == (moved / "report.html").read_bytes()


def test_every_format_has_the_runs_answers_and_the_codebook_every_column(run, archive):
    answers = saved(run).with_columns(answered_by=pl.col("answered_by").str.replace(".*/", ""))
    assert set(TEXTS) <= set(answers["text"])
    assert pl.read_parquet(archive / "data/answers.parquet")[answers.columns].equals(answers)
    stata, csv = pandas.read_stata(archive / "data/answers.dta"), archive / "data/answers.csv"
    assert list(stata["text"]) == list(read_table(csv)["text"].fill_null("")) == [*answers["text"]]
    np.testing.assert_array_equal(stata["score"], answers["score"].to_numpy())
    codebook = (archive / "codebook.md").read_text("utf-8")
    assert all(f"`{column}`" in codebook for column in stata.columns)


def test_the_checksums_cover_every_file(archive):
    files = contents(archive)
    listed = [line.split("  ")[::-1] for line in files.pop("SHA256SUMS").decode().splitlines()]
    assert dict(listed) == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}


def test_with_images_its_study_shows_the_same_ads_again(run, tmp_path):
    archive = llava_probe.export(run, out=tmp_path / "archive", images=True)
    assert contents(archive, "ads/*") == contents(run, "ads/*")
    assert b"image/jpeg" in (archive / "report.html").read_bytes()
    shutil.copytree(run.parent / "rostros", archive / "inputs" / "faces")
    shutil.copytree(run.parent / "twin", archive / "twin")
    again = llava_probe.generate(archive / "study.toml", model="twin", out=tmp_path / "again")
    assert list(again["text"]) == list(saved(run).filter(model="twin")["text"])


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(run, archive, tmp_path):
    with pytest.raises(InputError, match="never overwritten"):
        llava_probe.export(run, out=archive)
    with pytest.raises(InputError, match="not a run folder"):
        llava_probe.export(run.parent, out=tmp_path / "archive")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "path",
    [
        f"failed:\\n/home/{USER}/x.c",
        f"-I/{USER}",
        rf"C:\Users\{USER}",
        f"~{USER}/x",
        rf"\\nas\{USER}",
    ],
)
def test_an_error_in_the_provenance_names_no_path(path):
    job = {"given_up": {"kernel": f"it raised OSError('{path}')"}, "identity": {"id": "hub/model"}}
    kept = portable_manifest({"models": {}, "jobs": [job]})
    assert USER not in json.dumps(kept)
    assert kept["jobs"][0]["identity"] == job["identity"]


def refit(archive):
    loads = ["Rscript", "-e", "library(lme4); library(estimatr)"]
    need(
        shutil.which("Rscript") and not subprocess.run(loads, capture_output=True).returncode,
        "R, with lme4 and estimatr",
    )
    return subprocess.run(["Rscript", "refit.R"], cwd=archive, capture_output=True, text=True)


def test_r_refits_three_levels_in_matched_sets(archive):
    done = refit(archive)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "5 of 5 estimates agree" in done.stdout


def test_r_refits_the_papers_models_under_heavy_refusal_and_sees_a_wrong_table(tmp_path):
    rng = np.random.default_rng(0)

    def answer(_, row):
        face = int(row["face"][-1])
        if rng.random() < 0.3 or (row["prompt"] == "caption" and face in (1, 3, 5)):
            return "I cannot tell."
        return ["Conservative.", "Moderate.", "Liberal."][rng.binomial(2, 0.2 + 0.08 * face)]

    run = run_of(tmp_path / "run", study_with(tmp_path, samples=10), answer)
    archive = llava_probe.export(run)
    effects = pl.read_csv(archive / "tables" / "effects.csv")
    assert effects["note"].str.contains("rests on 3 of 4 prompts").any()
    done = refit(archive)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{effects['se'].count()} of {effects['se'].count()} estimates agree" in done.stdout
    effects.with_columns(pl.col("se") * 1.02).write_csv(archive / "tables" / "effects.csv")
    assert refit(archive).returncode == 1
