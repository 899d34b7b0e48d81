import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from llava_probe.backends import backend_for
from llava_probe.backends.openai import batch
from llava_probe.backends.openai.calls import Question
from llava_probe.backends.openai.costs import input_tokens
from llava_probe.backends.openai.ledger import Ledger
from llava_probe.engine import Picture, Request, Sampling
from llava_probe.errors import InputError, StoppedEarly
from tests.backends.fake_openai import HANG_UP, error
from tests.backends.helpers import ask, in_turn, model, requests, spent, stream


@pytest.mark.parametrize("batched", [False, True])
def test_the_cap_holds_across_resumes_and_nothing_is_bought_twice(server, tmp_path, batched):
    asked, cap = requests(pictures=20), 0.01
    for _ in range(2):
        kept = []
        with pytest.raises(StoppedEarly, match=r"spending cap: \$0.01.*raise spending_cap"):
            ask(tmp_path, asked, kept, spending_cap=cap, batch=batched)
        assert cap / 2 < server.bill <= cap
        assert len(kept) == server.served
    ask(tmp_path, asked, spending_cap=1, batch=batched)
    assert server.served == len(asked)
    assert spent(tmp_path) == pytest.approx(server.bill)


def test_shards_that_run_at_once_share_one_cap(server, tmp_path):
    server.latency, server.tokens, asked = 0.02, lambda body: 20, requests(pictures=40)

    def shard(number):
        with suppress(StoppedEarly):
            ask(tmp_path, asked[100 * number : 100 * (number + 1)], spending_cap=0.03)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(shard, range(4)))
    assert 0.02 < server.bill <= 0.03


def test_a_shard_waits_for_room_that_another_only_holds(server, tmp_path):
    other = Ledger(tmp_path / "api" / "spending", model())
    assert other.hold("theirs", 10.0)
    threading.Timer(0.3, other.settle, ["theirs", 1.0]).start()
    ask(tmp_path)
    assert spent(tmp_path) == pytest.approx(1 + server.bill)


def test_the_judge_spends_from_the_same_cap(server, tmp_path):
    ask(tmp_path)
    judge = backend_for(model(id="judge", spending_cap=server.bill), tmp_path)
    with closing(judge), pytest.raises(StoppedEarly, match="spending_cap for judge"):
        list(judge.choose(judge.identify({}), ["Which?"], ["a", "b"]))
    assert server.served == 30


def test_a_torn_or_damaged_line_does_not_lose_the_ledger(server, tmp_path):
    ask(tmp_path)
    (path,) = (tmp_path / "api" / "spending").iterdir()
    path.write_bytes(b"\0\xff\n" + path.read_bytes() + b'{"key": "a", "pa')
    assert spent(tmp_path) == pytest.approx(server.bill)


def test_answers_in_flight_are_delivered_before_a_fatal_error(server, tmp_path):
    server.latency, kept = 0.1, []
    server.fault = in_turn(None, None, None, error(429, "No.", type="insufficient_quota"))
    with pytest.raises(StoppedEarly, match="quota"):
        ask(tmp_path, requests(pictures=9), kept, concurrency=3)
    assert 30 <= len(kept) == server.served < 90


def test_answers_that_come_after_the_caller_has_left_are_kept_for_the_next(server, tmp_path):
    server.latency, asked = 0.3, requests(pictures=9)
    with closing(stream(tmp_path, asked, concurrency=4)) as arrivals:
        taken = next(arrivals) + next(arrivals)
    assert len(taken) < server.served < len(asked)
    server.latency = 0
    ask(tmp_path, asked)
    assert server.served == len(asked)


def test_answers_under_other_settings_are_not_reused(server, tmp_path):
    ask(tmp_path)
    ask(tmp_path, detail="low")
    ask(tmp_path, id="other")
    ask(tmp_path, requests(temperature=0.5))
    assert server.served == 4 * 30


@pytest.mark.parametrize(
    ("size", "detail", "tokens"),
    [((1024, 1024), "high", 765), ((2048, 4096), "high", 1105), ((4096, 8192), "low", 85)],
)
def test_pictures_are_counted_as_in_openais_worked_examples(size, detail, tokens):
    with_it, without = (
        input_tokens(model(detail=detail), Question(picture, "Well?", Sampling()))
        for picture in (Picture("", size, None), None)
    )
    assert with_it - without == tokens


def test_a_forecast_needs_no_key_and_sends_nothing(server, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    ads = [Picture(str(number), (800, 1000), None) for number in range(160)]
    asked = [Request(ad, "x" * 108, seed) for ad in ads for seed in range(50)]
    lines = backend_for(model(), tmp_path).forecast(asked)
    # 160 × (765 + 27 + 8) tokens in at $2, and 8,000 × 100 or 512 out at $10
    assert (lines["requests"], lines["tokens"]) == (
        "160",
        "about 128,000 in, and at most 4,096,000 out",
    )
    assert all(amount in lines["cost"] for amount in ("$8.26", "$41.22", "$12.54"))
    assert "$4.13" in backend_for(model(batch=True), tmp_path).forecast(asked)["cost"]
    assert not server.headers
    assert not list(tmp_path.iterdir())


def test_a_batch_leaves_no_file_at_the_server(server, tmp_path):
    server.batch_end = in_turn({}, {}, {"status": "completed"})
    ask(tmp_path, batch=True)
    assert (len(server.batches), server.files) == (1, {})


@pytest.mark.parametrize("reply", [HANG_UP, error(500, "Oops.")])
def test_a_batch_whose_start_went_unconfirmed_is_not_started_again(server, tmp_path, reply):
    server.batch_started = in_turn(reply)
    ask(tmp_path, batch=True)
    assert len(server.batches) == 1


@pytest.mark.parametrize(
    "step", ["POST /v1/files", "POST /v1/batches", "GET /v1/batches/", "GET /v1/files/"]
)
def test_a_batch_resumes_from_any_step(server, tmp_path, step):
    server.route_fault = lambda *route: " ".join(route).startswith(step) and error(503, "Down.")
    with pytest.raises(StoppedEarly):
        ask(tmp_path, batch=True)
    server.route_fault = in_turn()
    ask(tmp_path, batch=True)
    assert (len(server.batches), server.served) == (1, 30)
    assert spent(tmp_path) == pytest.approx(server.bill)


def test_an_open_batch_is_collected_even_if_the_study_no_longer_asks_for_batches(server, tmp_path):
    server.route_fault = lambda _, path: "/batches/" in path and error(503, "Down.")
    with pytest.raises(StoppedEarly):
        ask(tmp_path, batch=True)
    server.route_fault = in_turn()
    ask(tmp_path, requests(samples=12))
    assert (len(server.batches), server.served) == (1, 36)
    assert spent(tmp_path) == pytest.approx(server.bill)
    assert not server.files


def test_only_expired_and_failed_requests_go_in_the_next_batch(server, tmp_path):
    server.batch_end = lambda _: {"status": "completed" if server.served else "expired"}
    server.fault = in_turn(error(500, "Oops."))
    ask(tmp_path, requests(pictures=6), batch=True)
    assert (len(server.batches), server.served) == (2, 60)


def test_a_cancelled_batch_keeps_its_answers_and_stops(server, tmp_path):
    server.batch_end, kept = lambda _: {"status": "cancelled"}, []
    with pytest.raises(StoppedEarly, match="cancelled"):
        ask(tmp_path, requests(pictures=4), kept, batch=True)
    assert len(kept) == server.served == 20


def test_batches_that_give_nothing_are_not_sent_for_ever(server, tmp_path):
    server.fault = lambda body: error(500, "Oops.")
    with pytest.raises(StoppedEarly, match="3 batches in a row"):
        ask(tmp_path, batch=True)


@pytest.mark.parametrize(("limit", "value"), [("MOST_REQUESTS", 2), ("MOST_BYTES", 1300)])
def test_a_file_stays_within_the_limits(server, tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(batch, limit, value)
    sizes = []
    server.batch_end = lambda lines: sizes.append(len(lines)) or {"status": "completed"}
    ask(tmp_path, requests(pictures=5), batch=True)
    assert sizes == [2, 2, 1]


def test_batches_shrink_to_fit_the_accounts_queue(server, tmp_path):
    full = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached."}
    failed = {"status": "failed", "errors": {"data": [full]}}
    server.batch_end = lambda lines: failed if len(lines) > 2 else {"status": "completed"}
    ask(tmp_path / "a", requests(pictures=8), batch=True)
    assert spent(tmp_path / "a") == pytest.approx(server.bill)
    server.batch_end = lambda lines: failed
    with pytest.raises(StoppedEarly, match=r"queue at .* is full"):
        ask(tmp_path / "b", batch=True)


def test_a_server_with_no_batch_api_is_named(server, tmp_path):
    server.route_fault = lambda _, path: "/files" in path and error(404, "Not found.")
    with pytest.raises(InputError, match="no Batch API"):
        ask(tmp_path, batch=True)
