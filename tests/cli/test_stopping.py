"""Kills, signals, a full disk and rival jobs lose nothing."""

import random
import shutil
import signal
import time
from functools import partial

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from llava_probe import generate
from tests.cli.helpers import Command, cli, fresh, limit_files
from tests.runs.helpers import raw_lines, saved, texts, wait_until, write_study

ROWS = (2 * 4 + 2) * 4 * 10


@pytest.fixture(scope="module")
def unbroken(twins, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    generate(write_study(folder, twins["llava"], samples=10), out=folder / "out")
    return folder


@pytest.fixture
def job(unbroken, tmp_path):
    return "generate", unbroken / "study.toml", "--out", tmp_path


def assert_resumes(job, unbroken, out):
    assert f"{ROWS} answers" in cli(*job)
    assert texts(saved(out)) == texts(saved(unbroken / "out"))
    forced = (pl.read_parquet(run / "forced_choice.parquet") for run in (out, unbroken / "out"))
    assert_frame_equal(*forced, abs_tol=0, rel_tol=1e-3)


def stored_more(out, lines):
    return lambda: raw_lines(out) > lines


def test_twenty_kills_leave_exactly_the_text_of_an_unbroken_run(job, unbroken, tmp_path):
    chance, counts = random.Random(0), [0]
    for kill in range(20):
        command = Command(*job, "--max-rows", 2)
        if kill % 4:
            wait_until(stored_more(tmp_path, counts[-1] + chance.randrange(10)))
        time.sleep(chance.uniform(0, 0.02 if kill % 4 else 0.6))  # Every fourth dies in start-up.
        assert command.signal(signal.SIGKILL).wait().status == -signal.SIGKILL
        counts.append(raw_lines(tmp_path))
    assert counts == sorted(counts)
    assert_resumes(job, unbroken, tmp_path)
    assert raw_lines(tmp_path) == ROWS  # No stored answer was made twice.


def test_each_signal_saves_and_exits_3(job, unbroken, tmp_path):
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        progress = stored_more(tmp_path, raw_lines(tmp_path))
        command = Command(*job, "--max-rows", 2)
        wait_until(progress)
        assert command.signal(stop).wait().status == 3
        assert f"Stopped by {stop.name}. Finished work is saved" in command.said
    assert_resumes(job, unbroken, tmp_path)
    assert raw_lines(tmp_path) == ROWS


def test_a_full_disk_exits_3_and_its_torn_line_is_made_again(job, unbroken, tmp_path):
    for pictures in ("ads", "seen"):
        (tmp_path / pictures).symlink_to(unbroken / "out" / pictures)
    said = cli(*job, before=partial(limit_files, 30_001), status=3)
    assert "Make room on the disk" in said
    assert 0 < raw_lines(tmp_path) < ROWS
    assert_resumes(job, unbroken, tmp_path)
    assert raw_lines(tmp_path) == ROWS


def test_a_disk_that_fills_under_a_table_exits_3_and_leaves_no_part_of_it(unbroken, tmp_path):
    out = shutil.copytree(unbroken / "out", tmp_path / "out")
    whole = (out / "responses.parquet").read_bytes()
    before = set(tmp_path.rglob("*"))
    full = {"before": partial(limit_files, 2000), "status": 3}
    assert "Make room on the disk" in cli("code", out, **full)
    assert "File too large" in cli(
        "code", out / "responses.parquet", "--out", out / "a.csv", **full
    )
    assert (out / "responses.parquet").read_bytes() == whole
    assert set(tmp_path.rglob("*")) == before


def test_two_jobs_on_one_folder_make_one_run_and_one_whole_report(job, unbroken, tmp_path):
    rivals = [Command("run", *job[1:]) for _ in range(2)]
    assert [rival.wait().status for rival in rivals] == [0, 0]
    assert raw_lines(tmp_path) > ROWS
    assert texts(saved(tmp_path)) == texts(saved(unbroken / "out"))
    assert "code" in saved(tmp_path)
    assert (tmp_path / "report.html").read_text().rstrip().endswith("</html>")


PLANT = """
import os, signal, llava_probe
from llava_probe.errors import DeviceLost, StoppedEarly
def generate(**_):
    without = os.environ.get("LLAVA_PROBE_WITHOUT")
    print(os.getpid(), without, flush=True)
    {}
llava_probe.generate = generate
"""


def test_a_lost_device_restarts_the_same_process_without_each_failed_speed_up():
    done = fresh(
        PLANT.format('raise DeviceLost("graphs" if without else "kernel")'), "generate", "x"
    )
    pids, settings = zip(*map(str.split, done.stdout.splitlines()), strict=True)
    assert len(set(pids)) == 1
    assert settings == ("None", "kernel", "kernel,graphs")
    assert "The GPU failed in kernel. Starting again" in done.stderr
    assert (done.returncode, "even without graphs" in done.stderr) == (3, True)


def test_a_signal_that_comes_during_a_restart_is_not_lost():
    early = 'if "LLAVA_PROBE_WITHOUT" in os.environ: os.kill(os.getpid(), signal.SIGUSR1)'
    done = fresh(PLANT.format('raise DeviceLost("kernel")') + early, "generate", "x")
    assert (done.returncode, "Stopped by SIGUSR1" in done.stderr) == (3, True)


def test_a_backend_that_stops_early_exits_3_with_its_own_words():
    done = fresh(PLANT.format('raise StoppedEarly("The cap is reached.")'), "generate", "x")
    assert (done.returncode, done.stderr) == (3, "The cap is reached.\n")


def test_a_signal_that_a_library_turns_into_its_own_error_still_exits_3():
    wrap = "try: signal.raise_signal(signal.SIGTERM)\n    except BaseException: raise ImportError"
    done = fresh(PLANT.format(wrap), "generate", "x")
    assert (done.returncode, "Traceback" in done.stderr) == (3, False)
