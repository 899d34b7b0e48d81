import os
import time

import polars as pl
import pytest

PLACE = ["model", "condition", "face", "prompt", "sample"]


def write_study(folder, model, *, top="", faces=4, samples=3, tokens=12, coding="{}"):
    path = folder / "study.toml"
    path.write_text(
        f"""
        extends = "llava"
        samples = {samples}
        coding = {coding}
        run = ["main", "temp-0.3", "no-picture", "no-face"]
        {top}
        models = [{{ id = "{model}", name = "twin", device = "cpu", dtype = "float32" }}]
        faces = {{ source = "drawn", matched_by = "set", limit = {faces} }}
        sampling = {{ max_new_tokens = {tokens} }}
        """
    )
    return path


def texts(responses):
    assert not responses.select(PLACE).is_duplicated().any()
    return {row[:-1]: row[-1] for row in responses.select(*PLACE, "text").iter_rows()}


def saved(out):
    return pl.read_parquet(out / "responses.parquet")


def raw_lines(out):
    return sum(path.read_bytes().count(b"\n") for path in (out / "raw").glob("*.jsonl"))


def wait_until(condition, seconds=180, pause=0.02):
    """The limit only ends a hung test: nothing here is timed."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return found


def need(available, what):
    """Skip a test for want of something, except in CI, which must have it."""
    if not available:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
