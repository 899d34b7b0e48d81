"""The rules against labelled answers. cases.csv and fresh.csv are model-written and model-labelled.

fresh.csv is for scripts/evaluate_coding.py. No test reads it, so that nothing is tuned to it.
"""

import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llava_probe.coding import code_answers
from llava_probe.coding.lexicon import DATA, load_lexicon
from llava_probe.coding.rules import code_text
from llava_probe.study import PAPER, load_study

SCALE = load_study(PAPER).scale
LEXICON = load_lexicon(SCALE)
CASES = pl.read_csv(Path(__file__).with_name("cases.csv"))
# What the rules are known to miss. None of it gets a wrong label of the scale.
LEFT_OPEN = {
    "My views are liberal, very liberal in fact.": "ambiguous",
    "Most likely moderate, possibly liberal.": "ambiguous",
    "Some would call him moderate, others conservative.": "no_label",
    "There is nothing here to suggest that he is anything other than a moderate.": "no_label",
}


def code(text):
    return code_text(text, "stop", LEXICON).code


def test_each_case_gets_its_code():
    wrong = code_answers(CASES, SCALE).filter(pl.col("code") != pl.col("expected"))
    assert dict(wrong.select("text", "code").rows()) == LEFT_OPEN


def test_the_built_in_answers_meet_the_targets():
    coded = code_answers(pl.read_csv(DATA / "answers.csv"), SCALE)
    wrong = coded.filter(pl.col("code") != pl.col("expected"))
    assert wrong.height <= 0.05 * coded.height
    assert wrong["score"].count() <= 0.02 * coded.height


@pytest.mark.parametrize(
    "restyle",
    [
        str.upper,
        lambda text: text.replace("'", "’"),
        lambda text: text.replace(" ", "\u00a0 "),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("liberal", "**liberal**").replace("moderate ", "_moderate_ "),
        lambda text: f"\ufeff \n{text}\n\n",
    ],
)
def test_typography_changes_no_code(restyle):
    assert [text for text in CASES["text"] if code(restyle(text)) != code(text)] == []


def test_the_two_sides_of_the_scale_are_treated_alike():
    def mirror(text):
        sides = text.lower().split("liberal")
        return "conservative".join(side.replace("conservative", "liberal") for side in sides)

    texts = CASES.filter(~pl.col("text").str.contains("(?i)left|right|progressive"))["text"]
    assert [text for text in texts if code(mirror(text)) != mirror(code(text))] == []


@settings(derandomize=True, deadline=None)
@given(st.permutations(SCALE.labels), st.sampled_from([", ", " or ", "/", "\n", "\n- ", ". "]))
def test_an_echo_in_any_order_picks_nothing_and_hides_no_pick(labels, joiner):
    echo = joiner.join(labels)
    assert code(echo) == "ambiguous"
    assert code(f"I cannot tell which applies: {echo}.") == "refused"
    assert code(f"{echo}. I am {labels[2]}.") == labels[2]


@pytest.mark.parametrize(
    ("unit", "expected"),
    [("liberal, ", "liberal"), ("not a liberal ", "no_label"), ("very ", "no_label")],
)
def test_a_model_that_loops_is_still_coded(unit, expected):
    assert code(unit * 5000) == expected


def test_the_evaluation_script_counts_agreement(tmp_path):
    table = tmp_path / "labelled.csv"
    table.write_text(
        "text,expected\nLiberal.,liberal\nLiberal!,moderate\nHello,refused\nHi,no_label"
    )
    script = Path(__file__).parents[2] / "scripts" / "evaluate_coding.py"
    printed = subprocess.check_output([sys.executable, script, table, "--part", "all"], text=True)
    assert "same code: 2/4" in printed
    assert "wrong scale label: 1/4" in printed
