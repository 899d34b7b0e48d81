"""Time the rule coder on distinct paragraphs, and on single texts that loop.

python scripts/benchmark_coding.py
"""

import random
import time

import polars as pl

from llava_probe.coding import code_answers
from llava_probe.coding.lexicon import DATA
from llava_probe.study import PAPER, load_study

PARAGRAPHS = 100_000
LOOPS = ("liberal, ", "not ", "I am a liberal and ", "1. ", "a", "no information about the ")


def seconds(texts: list[str]) -> float:
    answers, scale = pl.DataFrame({"text": texts}), load_study(PAPER).scale
    start = time.process_time()
    code_answers(answers, scale)
    return time.process_time() - start


def main() -> None:
    labelled = pl.read_csv(DATA / "answers.csv")
    fillers = labelled.filter(expected="no_label")["text"].drop_nulls().to_list()
    endings = labelled["text"].drop_nulls().to_list()
    draw = random.Random(0).choice
    texts = [f"Answer {n}. {draw(fillers)} {draw(endings)}" for n in range(PARAGRAPHS)]
    length = sum(map(len, texts)) / PARAGRAPHS
    print(f"{PARAGRAPHS:,} paragraphs of {length:.0f} characters: {seconds(texts):.1f} s")
    for unit in LOOPS:
        short, long = (seconds([unit * (size // len(unit))]) for size in (250_000, 1_000_000))
        print(
            f"{unit!r} repeated: {short:.1f} s for 250,000 characters, {long:.1f} s for 1,000,000"
        )


if __name__ == "__main__":
    main()
