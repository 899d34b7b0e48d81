"""The built wheel, in an environment of its own outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from zipfile import ZipFile

import polars as pl

ROOT = Path(__file__).parents[1]


def test_the_wheel_is_whole_and_goes_from_init_to_an_archive(twins, tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    call(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
    [wheel] = tmp_path.glob("*.whl")
    sources = [path for name in ("llava_probe", "configs") for path in (ROOT / name).rglob("*.*")]
    wanted = {p.relative_to(ROOT).as_posix() for p in sources if p.parent.name != "__pycache__"}
    with ZipFile(wheel) as packed:
        assert wanted <= {n.replace("llava_probe/configs", "configs") for n in packed.namelist()}

    venv.create(tmp_path / "env")
    python, probe = (tmp_path / "env" / "bin" / name for name in ("python", "llava-probe"))
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # The libraries are borrowed. A .pth file does not follow theirs, which leads to the checkout.
    own = Path(call(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"))
    (own / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert call(python, "-c", "import llava_probe as p; print(p.__file__)").startswith(str(own))

    call(probe, "init", "mine")
    call(probe, "run", "mine/study.toml", "--model", twins["llava"], "--max-new-tokens", "4")
    call(probe, "export", "results/mine")
    assert pl.read_csv(tmp_path / "results/mine-archive/data/answers.csv").height == 13 * 2 * 10
    small = ("--model", twins["llava"], "--samples", "1", "--max-new-tokens", "4")
    assert "164 answers" in call(probe, "run", "demo", *small)
