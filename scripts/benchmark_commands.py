"""Time each command and its Python function on a tiny study, the paper's, and ten times that.

    python -m scripts.benchmark_commands [tiny] [paper] [tenfold]

The model is a tiny random twin, so that the time is the tool's own. Its answers hold no label, so
the stages after `generate` get a copy of the run with the coder's labelled answers in their place.
"""

import importlib
import logging
import os
import random
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import polars as pl
from PIL import Image

import llava_probe
from llava_probe.coding.lexicon import DATA
from llava_probe.runs.folder import Run
from llava_probe.runs.store import IDENTITY, Writer, read_records
from scripts.twins import save_twin, twin

SIZES = {"tiny": (8, 2), "paper": (40, 50), "tenfold": (400, 50)}  # faces, samples
# Each function's arguments. The command line takes the same.
CALLS = {
    "init": ("init", ["new"], {}),
    "fetch": ("fetch", ["../study.toml"], {}),
    "plan": ("plan", ["../study.toml"], {}),
    "generate": ("generate", ["../study.toml"], {"out": "run"}),
    "generate, nothing left": ("generate", ["../study.toml"], {"out": "run"}),
    "status": ("status", ["run"], {}),
    "run, nothing left": ("run", ["../study.toml"], {"out": "worded"}),
    "code": ("code", ["worded/responses.parquet"], {"out": "coded.csv"}),
    "analyze a table": ("analyze", ["coded.csv"], {"out": "analysis"}),
    "audit": ("audit", ["worded"], {}),
    "power": ("power", ["worded"], {}),
    "export": ("export", ["worded"], {}),
    "analyze an archive": ("analyze", ["worded-archive"], {}),
}


def write_study(folder, faces, samples):
    rng, rows = np.random.default_rng(0), []
    for n, race, gender in product(range(faces // 4), ["White", "Black"], ["man", "woman"]):
        rows.append({"file": f"{len(rows)}.jpg", "race": race, "gender": gender, "set": n})
        squares = Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8))
        squares.resize((1024, 1024)).save(folder / rows[-1]["file"])
    pl.DataFrame(rows).write_csv(folder / "faces.csv")
    save_twin(folder / "twin", *twin("llava"))
    (folder / "study.toml").write_text(
        f"""extends = "llava"
        samples = {samples}
        models = [{{ id = "twin", device = "cpu", dtype = "float32" }}]
        faces = {{ source = "faces.csv", matched_by = "set" }}
        sampling = {{ max_new_tokens = 4 }}
        coding = {{}}"""
    )


def reword(source, target):
    """Copy a run with real answers, of which a quarter are made distinct."""
    shutil.copytree(source, target)
    run, rng = Run.open(target), random.Random(0)
    [record] = read_records(run.raw).values()
    for path in run.raw.glob("*.json*"):
        path.unlink()
    texts = pl.read_csv(DATA / "answers.csv")["text"].drop_nulls().to_list()
    with Writer(run.raw, lambda: record) as writer:
        writer.append(
            row
            | {"text": f"This is ad {n}. " * (n % 4 == 0) + rng.choice(texts)}
            | {"tokens": 30, "finish_reason": "stop"}
            for n, row in enumerate(run.planned.select("model", *IDENTITY).to_dicts())
        )


def command(name, arguments, options):
    flags = [word for key, value in options.items() for word in (f"--{key}", value)]
    program = Path(sys.executable).with_name("llava-probe")
    subprocess.run([program, name, *arguments, *flags], check=True, capture_output=True)


def function(name, arguments, options):
    getattr(llava_probe, name)(*arguments, **options)


def timed(call, *arguments):
    start = perf_counter()
    call(*arguments)
    return perf_counter() - start


def time_all(interface, folder):
    (folder / interface.__name__).mkdir()
    os.chdir(folder / interface.__name__)
    for label, call in CALLS.items():
        yield label, timed(interface, *call)
        if label == "generate":
            reword(Path("run"), Path("worded"))


def main(sizes):
    logging.disable(logging.WARNING)
    for module in ("archive", "report", "engine.engine"):  # A notebook imports only once.
        importlib.import_module(f"llava_probe.{module}")
    print(f"--help: {timed(command, '--help', [], {}):.2f} s")
    for size in sizes:
        with TemporaryDirectory() as folder:
            write_study(Path(folder), *SIZES[size])
            print(f"\n{size:<24}{'command':>8}{'Python':>8}")
            commands = dict(time_all(command, Path(folder)))
            for label, seconds in time_all(function, Path(folder)):
                print(f"{label:<24}{commands[label]:>8.1f}{seconds:>8.1f}", flush=True)
            os.chdir(Path(folder).parent)


if __name__ == "__main__":
    main(sys.argv[1:] or SIZES)
