"""Time the paper's 8,000 answers against a loopback server that takes 200 ms for each request.

Run it from the repository's root: python -m scripts.benchmark_openai
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from tests.backends.fake_openai import FakeOpenAI

STUDY = """
extends = "openai"
models = [{{ api = "openai", id = "fake", base_url = "{url}", concurrency = {concurrency} }}]
faces = {{ source = "drawn", matched_by = "set" }}
coding = {{ judge = false }}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most-choices", type=int, default=128, help="1 ignores n")
    parser.add_argument("--concurrency", type=int, default=16)
    options = parser.parse_args()
    with FakeOpenAI() as server, tempfile.TemporaryDirectory() as folder:
        server.latency, server.most_choices = 0.2, options.most_choices
        server.fault = lambda body: body.pop("messages") and None  # Or it keeps every picture.
        study, out = Path(folder, "study.toml"), Path(folder, "run")
        study.write_text(STUDY.format(url=server.url, concurrency=options.concurrency))
        command = [sys.executable, "-m", "llava_probe", "generate", str(study), "--out", str(out)]
        start = time.perf_counter()
        subprocess.run(command, check=True)
        wall, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        answers = pl.read_parquet(out / "responses.parquet").height
    print(
        f"{answers:,} answers in {len(server.chats):,} requests: {wall:.1f} s for the whole "
        f"command, {usage.ru_utime + usage.ru_stime:.1f} s of CPU"
    )


if __name__ == "__main__":
    main()
