import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.runs.helpers import need, wait_until

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def slurm():
    """The environment of a Slurm of our own, on loopback. A site's cluster is never used."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    tools = ("slurmctld", "slurmd", "sbatch", "munged")
    need(all(shutil.which(tool, path=path) for tool in tools), "Slurm and munge")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "SBATCH", "SQUEUE"))}
    env["LOCAL_SLURM_PORT"] = str(port)
    with TemporaryDirectory(prefix="slurm") as folder:
        Path(folder).chmod(0o755)  # munge insists
        script = ROOT / "scripts" / "local_slurm.sh"
        up = subprocess.run([script, "up", folder], env=env, capture_output=True, text=True)
        need(up.returncode == 0, f"a local Slurm, which did not start: {up.stderr}")
        yield env | {"SLURM_CONF": f"{folder}/slurm.conf"}
        subprocess.run([script, "down", folder], env=env, check=True)


class Clone:
    """The project, in a folder with a space in its name, with llava.toml pointed at a twin."""

    def __init__(self, env, folder, twin):
        self.folder, self.out = folder, folder / "results" / "llava"
        self.env = env | {"PYTHONPATH": str(folder), "SLURM_TMPDIR": str(folder)}
        self.env |= {"LLAVA_PROBE_NFS_SECONDS": "0", "HF_HUB_OFFLINE": "1"}
        for name in ("llava_probe", "configs", "slurm"):
            shutil.copytree(ROOT / name, folder / name)
        (folder / ".venv").symlink_to(sys.prefix)
        study = folder / "configs" / "llava.toml"
        study.rename(study.with_stem("paper"))
        study.write_text(
            f"""
            extends = "paper"
            samples = 2
            run = ["main"]
            models = [{{ id = "{twin}", device = "cpu", dtype = "float32" }}]
            faces = {{ source = "drawn", limit = 4 }}
            sampling = {{ max_new_tokens = 12 }}
            coding = {{}}
            """
        )

    def ask(self, *command):
        command = list(map(str, command))
        return subprocess.check_output(command, env=self.env, cwd=self.folder, text=True).strip()

    def submit(self, *arguments, sbatch=()):
        return self.ask("sbatch", "--parsable", "-c1", *sbatch, "slurm/run_llava.sh", *arguments)

    def fields(self, job):
        return dict(
            word.partition("=")[::2]
            for word in self.ask("scontrol", "-o", "show", "job", job).split()
        )

    def ends(self, job):
        """The state, exit code and restarts with which a job left the queue."""
        wait_until(lambda: not self.ask("squeue", "-h", "-j", job), 400, pause=0.3)
        fields = self.fields(job)
        return fields["JobState"], fields["ExitCode"], int(fields["Restarts"])

    def log(self, job):
        path = self.folder / f"llava-probe-{self.fields(job)['JobId']}.out"
        return path.read_text() if path.exists() else ""


@pytest.fixture
def clone(slurm, twins, tmp_path):
    clone = Clone(slurm, tmp_path / "my clone", twins["llava"])
    yield clone
    if left := clone.ask("squeue", "-h", "-o", "%F").split():
        clone.ask("scancel", *set(left))
