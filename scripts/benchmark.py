"""Time the engine against vLLM and transformers' `generate`, in alternation, on the same work.

    python scripts/benchmark.py --vllm PATH_TO_ITS_VENV

docs/performance.md says how to make vLLM's environment. Run nothing else meanwhile.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from ctypes.util import find_library
from dataclasses import asdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from llava_probe.backends.checkpoints import locate
from llava_probe.engine.hardware import choose_device
from llava_probe.engine.loading import read_config, resolve_dtype
from llava_probe.stimuli import load_faces, render_ad
from llava_probe.study import load_study
from llava_probe.study.design import expand, sample_seed, sampling_of
from llava_probe.study.options import with_options

US = "llava_probe"


def arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--study", default="bench")
    add("--conditions", action="append", help="one workload, such as main,temp-0; may be repeated")
    for option in ("--model", "--faces", "--dtype", "--quantize", "--device"):
        add(option, help="as for llava-probe run")
    for option in ("--samples", "--max-new-tokens"):
        add(option, type=int, help="as for llava-probe run")
    add("--limit", type=int, default=16, help="faces")
    add("--rounds", type=int, default=3)
    add("--vllm", type=Path, help="its virtual environment")
    add(
        "--generate-faces", type=int, default=1, help="its time is scaled up from these; 0 for none"
    )
    add("--log", type=Path, default=Path(os.devnull), help="for what the libraries print")
    return parser.parse_args()


def vllm_environment(venv):
    """What its CPU build needs to be at its best."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    preloads = [find_library("tcmalloc_minimal"), *map(str, venv.glob("lib/libiomp5.so"))]
    return {
        "LD_PRELOAD": ":".join(filter(None, preloads)),
        "PATH": f"{venv / 'bin'}:{os.environ['PATH']}",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_CPU_KVCACHE_SPACE": "4",
        "VLLM_CPU_OMP_THREADS_BIND": cores,
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }


def start(side, model, venv, log):
    path = locate(model.id, model.revision)
    dtype = resolve_dtype(model.dtype, read_config(path), choose_device(model.device))
    settings = model.model_dump(include={"device", "quantize", "pad", "longest_edge"})
    settings["dtype"] = str(dtype).removeprefix("torch.")
    python = venv / "bin/python" if side == "vllm" else sys.executable
    return subprocess.Popen(
        [python, Path(__file__).with_name("contenders.py"), side, path, json.dumps(settings)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        text=True,
        env=os.environ | (vllm_environment(venv) if side == "vllm" else {}),
    )


def reply(process):
    return json.loads(process.stdout.readline() or sys.exit("A side failed. See why with --log."))


def time_cells(process, cells, folder):
    (folder / "cells.json").write_text(json.dumps(cells))
    print(folder / "cells.json", file=process.stdin, flush=True)
    return reply(process)


def cells_of(study, faces, folder):
    """Face by face, so that a peer's prefix cache meets each ad's prompts together."""
    design = expand(study, [face.id for face in faces]).sort(
        "face", "prompt_text", maintain_order=True
    )
    groups = design.group_by("face", "prompt_text", "prompt", "condition", maintain_order=True)
    return [
        {
            "ad": face and str(folder / f"{face}.png"),
            "prompt": text,
            "sampling": asdict(sampling_of(study, study.conditions[condition])),
            "seeds": [sample_seed(study, condition, face, prompt, n) for n in samples],
        }
        for face, text, prompt, condition, samples in groups.agg("sample").iter_rows()
    ]


def spread(values):
    return f"{median(values):.2f}" + (
        f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else ""
    )


def main():
    args = arguments()
    names = ("model", "faces", "dtype", "quantize", "device", "samples", "max_new_tokens")
    study = with_options(load_study(args.study), **{name: getattr(args, name) for name in names})
    faces = load_faces(study)[: args.limit]
    shown = {US: faces, "vllm": args.vllm and faces, "generate": faces[: args.generate_faces]}
    with ExitStack() as stack:
        folder, log = (
            Path(stack.enter_context(TemporaryDirectory())),
            stack.enter_context(args.log.open("w")),
        )
        for face in faces:
            render_ad(study.ad, face.load()).save(folder / f"{face.id}.png", compress_level=1)
        sides = {}
        warm_up = with_options(study, samples=2, max_new_tokens=4)
        for side in filter(shown.get, shown):
            sides[side] = stack.enter_context(start(side, study.models[0], args.vllm, log))
            loading = reply(sides[side])["seconds"]
            first = time_cells(sides[side], cells_of(warm_up, faces[:1], folder)[:2], folder)[
                "seconds"
            ]
            print(
                f"{side}: {loading:.1f} s to load and compile, {first:.1f} s to warm up",
                flush=True,
            )
        for conditions in args.conditions or [",".join(study.active_conditions), "main"]:
            workload = with_options(study, conditions=conditions.split(","))
            print(f"\n{conditions}: {len(faces)} faces, {study.samples} samples")
            seconds, compiling = {side: [] for side in sides}, []
            for side in [*sides] * args.rounds:
                r = time_cells(sides[side], cells_of(workload, shown[side], folder), folder)
                seconds[side].append(r["seconds"] * len(faces) / len(shown[side]))
                if side == US:  # It compiles when its first large job comes.
                    compiling.append(r["phases"].get("check", 0))
                print(
                    f"  {side:<12}{len(shown[side]):>4} faces{r['seconds']:>8.1f} s"
                    f"{r['tokens']:>10,} tokens"
                    f"{r['rows']:>10,} rows{r['peak']:>6.1f} GiB  {r['phases'] or ''}",
                    flush=True,
                )
            print(f"  {US} took {sum(compiling):.1f} s of that to compile and check")
            for side in [*sides][1:]:
                # vLLM's compiling is left out, so ours is too. `generate` has none.
                ours = np.subtract(seconds[US], compiling if side == "vllm" else 0)
                ratios = list(seconds[side] / ours)
                print(f"  {US} is {spread(ratios)} times as fast as {side}", flush=True)


if __name__ == "__main__":
    main()
