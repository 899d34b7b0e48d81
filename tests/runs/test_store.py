from hypothesis import given
from hypothesis import strategies as st

from llava_probe.runs.store import IDENTITY, SCHEMA, Writer, read_rows


def row(sample, text):
    place = {"key": "k", "model": "m", "condition": "c", "face": None, "prompt": "p"}
    return place | {"sample": sample, "text": text, "tokens": 1, "finish_reason": "stop"}


@given(st.lists(st.text(), min_size=1, max_size=5), st.floats(0, 1))
def test_a_file_cut_anywhere_gives_back_exactly_its_whole_lines(tmp_path_factory, answers, cut):
    raw = tmp_path_factory.mktemp("raw")
    with Writer(raw, dict) as writer:
        writer.append(row(sample, text) for sample, text in enumerate(answers))
    assert read_rows(raw, SCHEMA, IDENTITY)["text"].to_list() == answers
    whole = writer.path.read_bytes()
    kept = whole[: int(cut * len(whole))]
    writer.path.write_bytes(kept)
    assert read_rows(raw, SCHEMA, IDENTITY)["text"].to_list() == answers[: kept.count(b"\n")]
