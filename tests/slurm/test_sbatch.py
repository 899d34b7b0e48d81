"""slurm/run_llava.sh on real Slurm. Its GPUs are fake, so the twin runs on the CPU."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.runs.helpers import need, raw_lines, saved, texts, wait_until

ROOT = Path(__file__).parents[2]
DONE = ("COMPLETED", "0:0", 0)


def test_the_scripts_pass_shellcheck():
    need(shutil.which("shellcheck"), "shellcheck")
    scripts = ["slurm/run_llava.sh", "scripts/local_slurm.sh"]
    subprocess.run(["shellcheck", *scripts], cwd=ROOT, check=True)


def test_with_no_arguments_a_job_runs_the_llava_study_through_to_the_report(clone):
    job = clone.ask("sbatch", "--parsable", "slurm/run_llava.sh")
    # Meanwhile, a job whose study leaves the device open must not fall back on the CPU.
    clone.env["CUDA_VISIBLE_DEVICES"] = ""
    no_gpu = clone.submit("--device", "auto", "--out", "other")
    assert clone.ends(job) == DONE, clone.log(job)
    assert "Report: results/llava/report.html" in clone.log(job)
    assert saved(clone.out)["code"].count() == 32
    assert clone.ends(no_gpu) == ("FAILED", "2:0", 0)
    assert "Slurm gave this job a GPU, but torch sees none" in clone.log(no_gpu)


def test_the_script_checks_its_install_and_sets_threads_and_caches(clone):
    (clone.folder / ".venv").unlink()
    clone.env["PATH"] = os.defpath
    job = clone.submit()
    assert clone.ends(job) == ("FAILED", "2:0", 0)
    assert "make install" in clone.log(job)
    program = clone.folder / ".venv" / "bin" / "llava-probe"
    program.parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$@" "$OMP_NUM_THREADS" "$TRITON_CACHE_DIR"')
    program.chmod(0o755)
    job = clone.submit("my study.toml", "--out", "a *", sbatch=["-c3"])
    assert clone.ends(job) == DONE
    cache = f"{clone.folder}/llava-probe-{os.getuid()}/triton"
    assert clone.log(job).splitlines() == ["job", "my study.toml", "--out", "a *", "3", cache]


def test_an_array_with_a_failed_task_is_completed_by_rerunning_that_task(clone):
    script = clone.folder / "slurm" / "run_llava.sh"
    whole = script.read_text()
    script.write_text(whole.replace("\n# ---- End", "((SLURM_ARRAY_TASK_ID != 2)) || exit 1\n#"))
    array = clone.submit(sbatch=["--array=0-2"])
    assert [clone.ends(f"{array}_{n}") for n in range(3)] == [DONE, DONE, ("FAILED", "1:0", 0)]
    assert "submit the job again" in clone.log(f"{array}_1")
    assert not (clone.out / "report.html").exists()
    script.write_text(whole)
    rerun = clone.submit(sbatch=["--array=2"]) + "_2"
    assert clone.ends(rerun) == DONE
    assert "shard 2/3" in clone.log(rerun)
    assert (clone.out / "report.html").is_file()
    assert len(texts(saved(clone.out))) == raw_lines(clone.out) == 32


def test_the_warning_requeues_one_task_alone_and_a_cancelled_task_stays_cancelled(clone):
    array = clone.submit("--samples", 200, "--max-rows", 1, sbatch=["--array=0-1"])
    other, last = f"{array}_0", f"{array}_1"
    wait_until(lambda: len(list(clone.out.glob("raw/*.jsonl"))) == 2)
    assert clone.fields(last)["JobId"] == array  # The trap: its own id names the whole array.
    clone.ask("scancel", "--batch", "--signal=USR1", last)
    wait_until(lambda: "Stopped by SIGUSR1" in clone.log(last), pause=0.3)
    assert (clone.fields(other)["JobState"], clone.fields(other)["Restarts"]) == ("RUNNING", "0")
    clone.ask("scancel", other)
    assert clone.ends(other)[::2] == ("CANCELLED", 0)
    assert "Stopped by SIGTERM" in clone.log(other)

    wait_until(lambda: len(list(clone.out.glob("raw/*.jsonl"))) == 3)
    assert clone.fields(last)["Restarts"] == "1"
    clone.ask("scancel", last)
    assert clone.ends(last)[::2] == ("CANCELLED", 1)
    assert clone.log(last).count("does shard 1/2") == 2  # The log was kept.
    lines = [line for p in clone.out.glob("raw/*.jsonl") for line in p.read_bytes().splitlines()]
    places = {(row["face"], row["prompt"], row["sample"]) for row in map(json.loads, lines)}
    assert len(places) == len(lines)


def test_the_warning_does_not_requeue_a_job_that_stored_nothing(clone):
    os.mkfifo(clone.folder / "never")
    hang = f"import os; os.open({str(clone.folder / 'never')!r}, os.O_RDONLY)"
    (clone.folder / "torch.py").write_text(hang)  # As an import from a stalled file system does.
    job = clone.submit(sbatch=["--array=0"]) + "_0"
    wait_until(lambda: "does shard" in clone.log(job), pause=0.3)
    clone.ask("scancel", "--batch", "--signal=USR1", job)
    assert clone.ends(job) == ("FAILED", "3:0", 0)
    assert "Not requeued" in clone.log(job)
