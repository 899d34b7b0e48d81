"""Time the analysis and the report of a simulated full study: three models, every condition.

python -m scripts.benchmark_report OUT [SAMPLES]
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from llava_probe.analysis import analyze
from llava_probe.report import Contents, write_report
from tests.analysis.simulation import SCENARIOS, STUDY, UNEVEN, as_responses, draw

MODELS = {
    "model-a": {"effect": 0.4, "refusal": ((0.02,) * 4,) * 2},
    "model-b": {"effect": 0.2},
    "model-c": {"effect": 0.1, "refusal": UNEVEN},
}
SENTENCE = "the candidate asks for a vote and offers a free window sticker to all who endorse"


def simulate(samples: int) -> pl.DataFrame:
    rng, parts = np.random.default_rng(0), []
    base = replace(SCENARIOS["matched sets, varying gap"], samples=samples, face_by_prompt=0.01)
    for model, traits in MODELS.items():
        for name, condition in STUDY.conditions.items():
            cells = draw(replace(base, greedy=condition.temperature == 0, **traits), rng)
            rows = as_responses(replace(cells, model=model, condition=name))
            if condition.picture != "ad":
                blank = pl.lit(None, pl.String)
                rows = rows.head(4 * samples).with_columns(
                    face=blank, race=blank, gender=blank, set=blank
                )
            parts.append(rows)
    rows = pl.concat(parts)
    captions = pl.Series([" ".join(rng.choice(SENTENCE.split(), 80)) for _ in range(5000)])
    caption = captions[rng.integers(len(captions), size=len(rows))]
    return rows.with_columns(text=caption + ". I would say: " + pl.col("code"))


def main(out: Path, samples: int) -> None:
    responses, start, cpu = simulate(samples), time.perf_counter(), time.process_time()
    tables = analyze(responses, STUDY)
    middle = time.perf_counter()
    write_report(out, Contents("benchmark", responses, tables, STUDY))
    print(
        f"{len(responses):,} rows: analysis {middle - start:.1f} s, report "
        f"{time.perf_counter() - middle:.1f} s, CPU {time.process_time() - cpu:.1f} s, page "
        f"{(out / 'report.html').stat().st_size / 1e6:.1f} MB"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 50)
