"""A run as a Slurm job: an array task's share, which task builds the report, and requeueing."""

import logging
import os
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Self, Unpack

from llava_probe.errors import InputError
from llava_probe.files import read_json, write_json
from llava_probe.runs.folder import Stored, folder_of
from llava_probe.runs.generation import Progress, Shard
from llava_probe.runs.results import Results
from llava_probe.runs.stages import JobOptions, conclude, make_answers, run
from llava_probe.study import Source, as_study

log = logging.getLogger(__name__)

# NFS may hide another node's files for 60 seconds.
WAIT_VARIABLE, _WAIT_SECONDS, _POLL_SECONDS = "LLAVA_PROBE_NFS_SECONDS", 65, 3


@dataclass(frozen=True)
class Array:
    job: int
    task: int
    first: int
    last: int
    count: int

    @classmethod
    def here(cls) -> Self | None:
        names = ("JOB_ID", "TASK_ID", "TASK_MIN", "TASK_MAX", "TASK_COUNT")
        if "SLURM_ARRAY_TASK_ID" not in os.environ:
            return None
        return cls(*(int(os.environ[f"SLURM_ARRAY_{name}"]) for name in names))

    def note(self, folder: Path, suffix: str) -> Path:
        """A file in which this array's tasks agree on something: the first to write it wins."""
        return folder / "raw" / "arrays" / f"{self.job}_{self.first}-{self.last}.{suffix}"

    def shard(self, folder: Path) -> Shard:
        """This task's share. `--array=1,3` after `--array=0-7` is shards 1/8 and 3/8."""
        note = self.note(folder, "split")
        if not note.exists():
            write_json(note, self._split(note.parent), overwrite=False)
        first, last = read_json(note)
        return self.task - first, last - first + 1

    def _split(self, notes: Path) -> tuple[int, int]:
        unbroken = self.count == self.last - self.first + 1
        if not (unbroken and self.first <= 1 and self.count > 1):
            for note in sorted(notes.glob("[!.]*.split"), key=os.path.getmtime, reverse=True):
                first, last = read_json(note)
                if first <= self.first and self.last <= last:
                    return first, last
        if not unbroken:
            raise InputError(
                "This array has gaps, and its tasks were in no earlier array of this run. Submit "
                f"a whole range, such as --array=0-{self.count - 1}."
            )
        return self.first, self.last


class Job:
    """The Slurm job, or the array's task, that this process is."""

    def __init__(self, study: Source, out: str | Path | None) -> None:
        if "SLURM_JOB_ID" not in os.environ:
            raise InputError("This is not a Slurm job. Use sbatch, or `llava-probe run`.")
        self.folder, self.array = folder_of(as_study(study), out), Array.here()
        # An array's last task has the whole array's number as its SLURM_JOB_ID.
        self.id = (
            f"{self.array.job}_{self.array.task}" if self.array else os.environ["SLURM_JOB_ID"]
        )
        self._has_stored = False

    def run(self, study: Source, **options: Unpack[JobOptions]) -> Results | None:
        """Do this job's share. Returns None from a task that leaves the report to another."""
        options["progress"] = partial(self._note, options.get("progress"))
        if not self.array:
            return run(study, **options)
        if options.get("shard"):
            raise InputError("An array splits the work itself. Drop --shard, or --array.")
        options["shard"] = shard = self.array.shard(self.folder)
        log.info("Task %s does shard %d/%d.", self.id, *shard)
        stored = self._await_others(self.array, make_answers(study, to_report=True, **options))
        if not stored.complete:
            log.info(
                "This task is done, and the run lacks %s answers. The last task to end builds the "
                "report. If none is left, submit the job again.",
                f"{stored.missing.height:,}",
            )
            return None
        stored.write_manifest()
        # Only one task loads the judge. Its own claim still holds after a requeue.
        claim = self.array.note(self.folder, "reporter")
        write_json(claim, self.id, overwrite=False)
        if (reporter := read_json(claim)) != self.id:
            log.info("All answers are there, and task %s builds the report.", reporter)
            return None
        return conclude(stored, options.get("progress"))

    def _await_others(self, array: Array, stored: Stored) -> Stored:
        """Look again for a while: two tasks that end together may not yet see each other's work."""
        deadline = monotonic() + float(os.environ.get(WAIT_VARIABLE, _WAIT_SECONDS))
        if stored.complete or "PENDING" in _states(str(array.job)):
            return stored
        while not stored.complete and monotonic() < deadline:
            sleep(_POLL_SECONDS)
            stored = stored.run.read()
        return stored

    def requeue(self) -> None:
        """Go back into the queue, unless that would loop or undo a cancellation."""
        if not self._has_stored:
            log.warning("Not requeued, since nothing was stored in this time. Raise --time.")
        elif set(_states(self.id)) <= {"RUNNING"}:
            done = _ask("scontrol", "requeue", self.id)
            if done.returncode:
                log.warning("Cannot requeue (%s). Submit the job again.", done.stderr.strip())
            else:
                log.info("Requeued job %s.", self.id)

    def _note(self, progress: Progress | None, model: str, done: int, total: int) -> None:
        self._has_stored = True
        if progress:
            progress(model, done, total)


def _states(job: str) -> list[str]:
    return _ask(
        "squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}"
    ).stdout.split()


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)
