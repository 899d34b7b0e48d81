"""A run and its archive, as format 1 stored them. Never regenerate these: add the next format's."""

import shutil
from pathlib import Path

import polars as pl

import llava_probe
from llava_probe.runs.folder import Run

STORED = Path(__file__).parent / "stored"
ANSWERS = pl.read_parquet(STORED / "archive-1" / "data" / "answers.parquet")


def test_a_stored_run_opens_whole_and_sets_nothing_aside():
    stored = Run.open(STORED / "run-1").read()
    assert stored.complete
    assert stored.set_aside.is_empty()
    assert stored.responses().equals(ANSWERS.select(stored.responses().columns))
    assert (ANSWERS.height, stored.forced().height) == (9 * 4 * 2, 9 * 2 * 5)


def test_a_stored_run_and_archive_are_analysed_together():
    results = llava_probe.analyze(STORED / "run-1", STORED / "archive-1")
    assert results.responses["model"].value_counts()["count"].to_list() == [ANSWERS.height] * 2


def test_todays_ads_are_those_that_the_stored_run_showed(tmp_path):
    run = Run.open(shutil.copytree(STORED / "run-1", tmp_path / "run"))
    plan = llava_probe.plan(run.study, out=run.folder)
    assert (plan.counts["stored"].sum(), plan.set_aside) == (ANSWERS.height, {})
