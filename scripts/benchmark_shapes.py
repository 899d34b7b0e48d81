"""Run scripts/benchmark.py against `generate` on shapes that the engine was not tuned on.

python -m scripts.benchmark_shapes [WORD OF A NAME]
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.benchmark_commands import write_study
from scripts.twins import TINY_TEXT, TINY_VISION, save_twin, twin

# Full multi-head attention, as in LLaVA-1.5, and 256 image tokens.
TEXT = TINY_TEXT | {"hidden_size": 512, "intermediate_size": 1376, "initializer_range": 0.02}
VISION = TINY_VISION | {"image_size": 224}
SMOL = "--study demo --limit 1"
TWIN = "--study {folder}/study.toml --model {folder}/wide --max-new-tokens 24"
SHAPES = {
    "SmolVLM-500M, long answers": f"{SMOL} --samples 8 --max-new-tokens 300 "
    "--model HuggingFaceTB/SmolVLM-500M-Instruct",
    "shuffled order": "--study {folder}/shuffled.toml --limit 1 --samples 4 --max-new-tokens 24",
    "int8": f"{SMOL} --samples 4 --max-new-tokens 12 --quantize int8",
    "nf4": f"{SMOL} --samples 4 --max-new-tokens 12 --quantize nf4",
    "twin, 4 faces": f"{TWIN} --limit 4",
    "twin, 1 sample on 40 faces": f"{TWIN} --limit 40 --samples 1 --generate-faces 10",
    "twin, 1 sample on 400 faces": f"{TWIN} --limit 400 --samples 1 --generate-faces 10",
    "tiny twin, 2,000 samples on 1 face": "--study {folder}/study.toml --limit 1 --samples 500 "
    "--max-new-tokens 24",
}


def main():
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_study(folder, 400, 50)
        save_twin(folder / "wide", *twin("llava", TEXT, VISION))
        (folder / "shuffled.toml").write_text(
            'extends = "demo"\nrun = ["main"]\nconditions.main.order = "shuffled"'
        )
        for name, words in SHAPES.items():
            if not all(word in name for word in sys.argv[1:]):
                continue
            print(f"\n== {name}", flush=True)
            options = [word.format(folder=folder) for word in words.split()]
            script = Path(__file__).with_name("benchmark.py")
            command = [sys.executable, script, *options, "--conditions", "main", "--rounds", "1"]
            subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
