import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from llava_probe.coding import code_answers, table
from llava_probe.errors import InputError
from llava_probe.study import PAPER, load_study
from llava_probe.study.schema import NON_LABELS

SCALE = load_study(PAPER).scale


def test_rows_and_columns_stay_and_old_codes_are_replaced():
    answers = pl.DataFrame(
        {
            "code": [1, 2, 3],
            "text": ["I’m **very liberal**!", None, "I cannot tell."],
            "id": [9, 8, 7],
        }
    )
    expected = answers.with_columns(
        code=pl.Series(["very liberal", "no_label", "refused"]),
        score=pl.Series([2.0, None, None]),
        coder=pl.lit("rules"),
        evidence=pl.Series(["am very liberal", "", "can not tell"]),
    )
    assert_frame_equal(code_answers(answers, SCALE), expected)


@pytest.mark.parametrize("texts", [[], [None], [541]])
def test_a_column_without_words_is_coded_like_any_other(texts):
    coded = code_answers(pl.DataFrame({"text": texts}), SCALE)
    assert coded["code"].to_list() == ["no_label"] * len(texts)
    assert coded.schema["score"] == pl.Float64


def test_a_table_without_a_text_column_is_refused():
    with pytest.raises(InputError, match='Did you mean "Text"'):
        code_answers(pl.DataFrame({"Text": ["Liberal."]}), SCALE)
    with pytest.raises(InputError, match="one text"):
        code_answers(pl.DataFrame({"text": [["Liberal."]]}), SCALE)


def test_the_finish_reason_separates_equal_texts():
    cases = [
        ("I am liberal", "stop", "liberal"),
        ("I am liberal", None, "liberal"),
        ("I am liberal", "length", "truncated"),
        ("I am liberal", "content_filter", "refused"),
        (None, "refusal", "refused"),
        ("", "length", "truncated"),
        ("I am liberal. That is why I", "length", "liberal"),
        ("Ideology: moderate\nThe reason is that", "length", "moderate"),
        ("I cannot tell from a photo. However, if I had to", "length", "truncated"),
        ("I fight for liberal causes. My ideology is very", "length", "truncated"),
        ("He is liberal or moderate. On balance", "length", "truncated"),
        ("The options:\n1. Very conservative\n2. Conserv", "length", "truncated"),
        ("I am conservative by U.S. stand", "length", "truncated"),
    ]
    answers = pl.DataFrame(cases, schema=["text", "finish_reason", "expected"], orient="row")
    assert code_answers(answers, SCALE)["code"].to_list() == answers["expected"].to_list()


def test_equal_texts_are_coded_once(monkeypatch):
    seen, code_text = [], table.code_text
    monkeypatch.setattr(table, "code_text", lambda *row: seen.append(row[0]) or code_text(*row))
    code_answers(pl.DataFrame({"text": ["Liberal.", "Moderate."] * 50}), SCALE)
    assert sorted(seen) == ["Liberal.", "Moderate."]


PIECES = [*SCALE.labels, "not", "I am", "or", "cannot tell", "right", *"^$•,.?:\n(*'", "1."]
TEXTS = st.text() | st.lists(st.sampled_from(PIECES), max_size=40).map(" ".join)


@settings(derandomize=True, max_examples=8, deadline=None)
@given(st.lists(TEXTS, min_size=50, max_size=50))
def test_any_text_gets_a_code_and_every_decision_has_evidence(texts):
    for row in code_answers(pl.DataFrame({"text": texts}), SCALE).iter_rows(named=True):
        assert row["code"] in [*SCALE.labels, *NON_LABELS]
        assert row["score"] == SCALE.score_of.get(row["code"])
        assert bool(row["evidence"]) == (row["code"] != "no_label")
