"""Check and time the engine's CUDA path, in under eight minutes, with no network or weights.

    python -m scripts.check_gpu           on a GPU, with 15 GB of temporary disk
    python -m scripts.check_gpu --tiny    anywhere: small models, and Triton's interpreter on a CPU

The model is a random twin of LLaVA-1.5-7B. Its logits are nearly flat, so samples seldom merge.
Each part runs in a process of its own, and a failed part does not stop the others.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

PARTS = ("twin", "speed", "kernel", "parity", "on_24_gb", "nf4_on_12_gb", "int8")
SECONDS, PART_SECONDS = 470, 180


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument(
        "--parts", default=",".join(PARTS), help="which to run; all but kernel and parity need twin"
    )
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        from scripts.gpu_parts import Parts

        for part in args.parts.split(","):
            getattr(Parts(args.inside, args.tiny), part)()
        return 0
    failed, start = [], monotonic()
    quiet = {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "TRANSFORMERS_VERBOSITY": "error",
    }
    interpret = {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""} if args.tiny else {}
    # A tiny part takes less time than importing torch, so they share a process.
    groups = [args.parts] if args.tiny else args.parts.split(",")
    with TemporaryDirectory() as folder:
        for part in groups:
            print(f"== {part} (at {monotonic() - start:.0f} s)", flush=True)
            command = [
                sys.executable,
                "-um",
                "scripts.check_gpu",
                "--inside",
                folder,
                "--parts",
                part,
            ]
            try:
                subprocess.run(
                    command + ["--tiny"] * args.tiny,
                    check=True,
                    timeout=min(PART_SECONDS, SECONDS - (monotonic() - start)),
                    env=os.environ | quiet | interpret,
                )
            except subprocess.SubprocessError as error:
                print(error)
                failed.append(part)
    print(f"FAILED: {', '.join(failed)}" if failed else "All parts passed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
