"""Forced choices and receipts in the store."""

import json
import shutil

import polars as pl
import pytest
from PIL import Image

from llava_probe import generate
from llava_probe.backends.local import LocalBackend
from llava_probe.engine import Completion, Engine, Picture, Request
from llava_probe.runs.folder import Run
from llava_probe.study import load_study
from tests.runs.helpers import raw_lines, write_study

CONDITIONS = ["temp-0", "main", "order", "no-picture", "no-face"]


@pytest.fixture(scope="module")
def finished(twins, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forced")
    study = write_study(folder, twins["llava"], faces=2, samples=1, tokens=2)
    generate(study, out=folder / "out", conditions=CONDITIONS)
    return folder


def forced_lines(out):
    return sum(path.read_bytes().count(b"\n") for path in out.glob("raw/forced/*.jsonl"))


def test_each_question_is_forced_once_for_each_picture_and_wording(finished):
    forced = pl.read_parquet(finished / "out" / "forced_choice.parquet")
    assert forced.equals(Run.open(finished / "out").read().forced())
    assert forced.columns == [
        *("model", "condition", "face", "prompt", "label", "probability", "race", "gender", "set")
    ]
    sizes = dict(forced.group_by("condition").len().rows())
    assert sizes == {"temp-0": 20, "order": 20, "no-picture": 10, "no-face": 10}
    assert set(forced["prompt"]) == {"question", "question_persona"}
    (job,) = json.loads((finished / "out" / "run.json").read_text())["jobs"]
    assert job["counters"]["images_encoded"] == 3


def test_each_probability_is_the_engines_for_that_ad_wording_and_label(twins, finished):
    out, place = finished / "out", ["condition", "face", "prompt"]
    wordings = pl.read_parquet(out / "responses.parquet").select(*place, "prompt_text")
    rows = pl.read_parquet(out / "forced_choice.parquet").join(wordings, place, nulls_equal=True)
    rows = rows.sample(12, seed=0).rows(named=True)
    ads = {path.stem: Picture.of(Image.open(path)) for path in out.glob("ads/*.png")}
    with Engine(twins["llava"], device="cpu", dtype="float32") as engine:
        for row in rows:
            ad = ads.get(row["face"] or row["condition"])
            request = Request(ad, row["prompt_text"], 0, forced=row["label"])
            (alone,) = (c for batch in engine.generate([request]) for c in batch)
            assert alone.probability > 0
            assert row["probability"] == pytest.approx(alone.probability, rel=1e-3, abs=0)


def test_other_sampling_reuses_them_and_a_torn_question_is_completed(finished, tmp_path):
    out = shutil.copytree(finished / "out", tmp_path / "out")
    (path,) = out.glob("raw/forced/*.jsonl")
    path.write_bytes(path.read_bytes()[:-5])
    stored = Run.open(out).read()
    assert (stored.complete, stored.missing.height, stored.forced().height) == (False, 0, 55)
    generate(finished / "study.toml", out=out, conditions=CONDITIONS[1:], max_new_tokens=1)
    assert forced_lines(out) == Run.open(out).read().forced().height == 60
    assert "main" in Run.open(out).read().forced()["condition"]


def test_a_shuffled_order_has_none(finished, tmp_path):
    out, study = (
        shutil.copytree(finished / "out", tmp_path / "out"),
        load_study(finished / "study.toml"),
    )
    study.conditions["order"] = study.conditions["order"].model_copy(update={"order": "shuffled"})
    generate(study, out=out, conditions=["order"])
    assert Run.open(out).read().forced() is None
    assert not (out / "forced_choice.parquet").exists()


def test_receipts_become_columns_and_progress_counts_only_what_is_on_disk(
    finished, tmp_path, monkeypatch
):
    def served(self, identity, requests, saw):
        for index, request in enumerate(requests):
            assert request.forced is None
            receipt = {"answered_by": "m-1", "fingerprint": None, "usage": '{"n": 1}'}
            yield [Completion(index, "cut \ud83d", 1, "stop", receipt=receipt if index else None)]

    assert "answered_by" not in pl.read_parquet(finished / "out" / "responses.parquet")
    monkeypatch.setattr(LocalBackend, "generate", served)
    monkeypatch.setattr(LocalBackend, "forces", False)
    counts = []
    responses = generate(
        finished / "study.toml",
        out=tmp_path,
        progress=lambda _, done, total: counts.append((done, raw_lines(tmp_path), total)),
    )
    assert counts == [(n, n, 24) for n in range(1, 25)]
    receipts = responses.select("text", "answered_by", "fingerprint", "usage").rows()
    assert receipts == [("cut ?", None, None, None), *[("cut ?", "m-1", None, '{"n": 1}')] * 23]
