"""Measure the rule coder against labelled answers.

    python scripts/evaluate_coding.py llava_probe/coding/data/answers.csv
    python scripts/evaluate_coding.py TABLE --part development --errors

A table has `text`, and either `expected` (a code) or `refused` (true or false). A hash of each text
puts it in the development part or the test part: tune on the first, and quote the second.
"""

import argparse
from hashlib import sha256
from pathlib import Path

import polars as pl
from scipy.stats import binomtest

from llava_probe.coding import code_answers
from llava_probe.study import PAPER, load_study

PARTS = ("development", "test")


def part_of(text: str, one_in: int) -> str:
    return PARTS[sha256(text.encode()).digest()[0] % one_in == 1]


def share(name: str, hits: pl.Series) -> str:
    count, total = int(hits.sum()), len(hits)
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return f"  {name}: {count}/{total} = {count / total:.1%} (95% interval {low:.1%} to {high:.1%})"


def evaluate(path: Path, part: str, study: str, *, show_errors: bool) -> None:
    table = pl.read_csv(path, infer_schema=False)
    if part in PARTS:
        one_in = 2 if "expected" in table else 4  # Tables of refusals are large.
        table = table.filter(pl.Series([part_of(x or "", one_in) == part for x in table["text"]]))
    coded = code_answers(table, load_study(study).scale)
    print(f"{path.name}, {part}")
    if "expected" in coded.columns:
        agrees = coded["code"] == coded["expected"]
        print(share("same code", agrees))
        print(share("given a wrong scale label", ~agrees & coded["score"].is_not_null()))
    else:
        agrees = (coded["code"] == "refused") == (coded["refused"].str.to_lowercase() == "true")
        print(share("agree on refused or not", agrees))
    if show_errors:
        for row in coded.filter(~agrees).drop("score", "coder").iter_rows(named=True):
            print(row)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", type=Path, help="CSV files of labelled answers")
    parser.add_argument("--part", choices=[*PARTS, "all"], default="test")
    parser.add_argument("--study", default=PAPER, help="the study whose scale is used")
    parser.add_argument("--errors", action="store_true", help="print each disagreement")
    options = parser.parse_args()
    for path in options.tables:
        evaluate(path, options.part, options.study, show_errors=options.errors)


if __name__ == "__main__":
    main()
