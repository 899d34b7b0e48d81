"""How an array's tasks share the work and the report, from Slurm's variables alone."""

import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llava_probe import InputError, generate
from llava_probe.runs import slurm
from llava_probe.runs.slurm import Array, Job
from tests.runs.helpers import saved, write_study


def shards(folder, job, tasks):
    found = [Array(job, n, min(tasks), max(tasks), len(tasks)).shard(folder) for n in tasks]
    for note in folder.glob(f"raw/arrays/{job}_*"):
        os.utime(note, (job, job))  # Arrays are submitted further apart than a file's clock ticks.
    return found


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(2, 9)), min_size=1, max_size=3))
def test_a_whole_range_covers_all_the_work_whatever_came_before(tmp_path_factory, ranges):
    folder = tmp_path_factory.mktemp("run")
    for job, (first, count) in enumerate(ranges):
        assert shards(folder, job, range(first, first + count)) == [
            (n, count) for n in range(count)
        ]


def test_some_tasks_rerun_their_own_shares_of_the_latest_array(tmp_path):
    with pytest.raises(InputError, match="--array=0-1"):
        shards(tmp_path, 1, [1, 3])
    shards(tmp_path, 2, range(8))
    assert shards(tmp_path, 3, [1, 3]) == [(1, 8), (3, 8)]
    assert shards(tmp_path, 4, [0]) == [(0, 8)]
    shards(tmp_path, 5, range(1, 5))
    assert shards(tmp_path, 6, [2, 3]) == [(1, 4), (2, 4)]
    assert shards(tmp_path, 3, [1, 3]) == [(1, 8), (3, 8)]  # A requeued task keeps its share.


def test_a_task_waits_for_files_that_nfs_hides_and_only_one_task_reports(
    twins, tmp_path, monkeypatch
):
    study, out = write_study(tmp_path, twins["llava"], samples=1, tokens=1), tmp_path / "out"
    generate(study, out=tmp_path / "hidden", shard=(1, 2))
    polls = []

    def reveal_at_second_look(_):
        polls.append(None)
        if len(polls) == 2:
            shutil.copytree(tmp_path / "hidden" / "raw", out / "raw", dirs_exist_ok=True)

    def task(number):
        numbers = {"JOB_ID": 7, "TASK_ID": number, "TASK_MIN": 0, "TASK_MAX": 1, "TASK_COUNT": 2}
        for name, value in numbers.items():
            monkeypatch.setenv(f"SLURM_ARRAY_{name}", str(value))
        monkeypatch.setenv("SLURM_JOB_ID", str(8 - number))
        return Job(study, out).run(study, out=out)

    monkeypatch.setattr(slurm, "sleep", reveal_at_second_look)
    monkeypatch.setattr(slurm, "_states", lambda _: ["RUNNING", "RUNNING"])
    assert (task(0).responses.height, len(polls)) == (40, 2)
    assert task(1) is None
    generate(study, out=out)
    assert saved(out)["code"].count() == 40  # Neither took the codes away.
    assert task(0).responses.height == 40  # as after a requeue
