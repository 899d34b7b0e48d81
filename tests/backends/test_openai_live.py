import base64
import io
import json
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from llava_probe.backends import backend_for
from llava_probe.backends.openai.replies import read_reply
from llava_probe.errors import InputError, StoppedEarly
from tests.backends.fake_openai import HANG_UP, choice, error, seeded, unsupported
from tests.backends.helpers import ask, in_turn, model, requests, spent

both_ways = pytest.mark.parametrize("batch", [False, True], ids=["live", "batch"])


@both_ways
def test_the_server_gets_the_same_experiment_and_each_row_gets_a_receipt(server, tmp_path, batch):
    asked = requests(temperature=0.6, top_p=0.9)
    answers = ask(tmp_path, asked, batch=batch)
    shown = set()
    for body in server.chats:
        (message,), _ = body.pop("messages"), body.pop("seed")
        image, text = message["content"]
        png = base64.b64decode(image["image_url"]["url"].removeprefix("data:image/png;base64,"))
        shown.add(Image.open(io.BytesIO(png)).tobytes())
        assert (message["role"], text["text"]) == ("user", "Well?")
        sampling = {"temperature": 0.6, "top_p": 0.9, "max_tokens": 20}
        assert body == {"model": "m", "n": 10, "store": False} | sampling
    assert shown == {request.picture.load().tobytes() for request in asked}
    assert sum(answer.tokens for answer in answers) == 30 * 8
    receipt = answers[0].receipt
    assert (receipt["answered_by"], receipt["fingerprint"]) == ("m-0613", "fp_1")
    usage = {"prompt_tokens": 300, "completion_tokens": 80, "choices": 10}
    assert json.loads(receipt["usage"]) == usage
    assert spent(tmp_path) == pytest.approx(server.bill)


@both_ways
def test_each_answer_goes_to_the_picture_that_it_was_about(server, tmp_path, batch):
    def name_the_shade(body, _):
        url = body["messages"][0]["content"][0]["image_url"]["url"]
        image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        return choice(str(image.getpixel((0, 0))[0]))

    server.choice, server.most_choices = name_the_shade, 2
    asked = requests(pictures=5, samples=3)[::-1]
    texts = [answer.text for answer in ask(tmp_path, asked, batch=batch)]
    assert texts == [str(request.picture.load().getpixel((0, 0))[0]) for request in asked]


def test_concurrency_is_bounded(server, tmp_path):
    server.latency = 0.05
    ask(tmp_path, requests(pictures=12, samples=2), concurrency=3)
    assert 1 < server.busiest <= 3


SERVERS = {
    "ignores n": (1, lambda body: None),
    "caps n": (4, lambda body: None),
    "rejects any n": (128, lambda body: "n" in body and unsupported("n")),
    "rejects n past its slots": (
        128,
        lambda body: body.get("n", 1) > 4 and error(400, "Value must be between 1 and 4."),
    ),
    "finds the request too large": (
        128,
        lambda body: body.get("n", 1) > 4 and error(429, "Request too large for m on tokens."),
    ),
    "rejects max_tokens": (128, lambda body: "max_tokens" in body and unsupported("max_tokens")),
    "rejects seed": (128, lambda body: "seed" in body and unsupported("seed")),
    "rejects store": (128, lambda body: "store" in body and error(422, 'Unknown name "store"')),
    "rejects any top_p": (128, lambda body: "top_p" in body and unsupported("top_p")),
}


@both_ways
@pytest.mark.parametrize("kind", SERVERS)
def test_every_sample_is_drawn_once_whatever_the_server_takes(server, tmp_path, kind, batch):
    server.most_choices, server.fault = SERVERS[kind]
    answers = ask(tmp_path, requests(pictures=2, samples=7), batch=batch)
    assert len({answer.text for answer in answers}) == server.served == 14
    for body in server.chats:
        assert body["temperature"] == 1
        assert body.get("max_tokens", body.get("max_completion_tokens")) == 20
    assert spent(tmp_path) == pytest.approx(server.bill)


def test_a_server_that_ignores_n_is_soon_asked_for_one_at_a_time(server, tmp_path):
    server.most_choices = 1
    ask(tmp_path, concurrency=1)
    assert sum("n" in body for body in server.chats) == 2


@both_ways
def test_answers_that_ran_past_the_limit_are_never_kept(server, tmp_path, batch):
    server.tokens = lambda body: 8 if "max_completion_tokens" in body else 300
    assert sum(answer.tokens for answer in ask(tmp_path / "a", batch=batch)) == 30 * 8
    server.tokens, kept = lambda body: 300, []
    with pytest.raises(InputError, match="writes past max_new_tokens"):
        ask(tmp_path / "b", into=kept, batch=batch)
    assert not kept


@both_ways
def test_refusals_and_filters_are_answers_but_failures_are_not(server, tmp_path, batch):
    choices = iter(
        [
            choice(None, refusal="I can't."),
            choice("The cand", "error"),
            choice(None, "content_filter"),
            choice(None, "length"),
            choice("Half", None),
            choice(" Liberal \ud83d\n"),
        ]
    )
    server.choice = lambda *_: next(choices)
    answers = ask(tmp_path, requests(pictures=1, samples=4), batch=batch)
    assert [(answer.text, answer.finish_reason) for answer in answers] == [
        ("I can't.", "refusal"),
        ("", "content_filter"),
        ("", "length"),
        ("Liberal ?", "stop"),
    ]


@both_ways
def test_a_blocked_ad_counts_as_filtered(server, tmp_path, batch):
    server.fault = in_turn(error(400, "Not allowed.", code="content_policy_violation"))
    ends = [answer.finish_reason for answer in ask(tmp_path, batch=batch)]
    assert (ends.count("content_filter"), ends.count("stop")) == (10, 20)


PASSING = [error(status, "Later.") for status in (408, 409, 429, 500, 503)]
GARBLED = [HANG_UP, (200, b"<html>", {}), (200, {"choices": [{}]}, {}), (200, {"choices": []}, {})]


@pytest.mark.parametrize("fault", [*PASSING, *GARBLED, (200, {"error": "Overloaded."}, {})])
def test_a_passing_fault_is_tried_again(server, tmp_path, fault):
    server.fault = in_turn(fault, None, fault)
    assert all(answer.text.startswith("Draw") for answer in ask(tmp_path))
    assert server.served == 30
    # A reply that was lost on its way may have been billed.
    assert (spent(tmp_path) > server.bill + 1e-9) == (fault in GARBLED)


def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_says(server, tmp_path):
    times, play = [], in_turn(error(429, "Slow down.", {"Retry-After": "0.4"}))
    server.fault = lambda body: times.append(time.monotonic()) or play()
    ask(tmp_path)
    assert times[1] - times[0] >= 0.4  # which is past our patience with an outage


FATAL = [
    (error(429, "No credit.", type="insufficient_quota"), StoppedEarly, "quota at .* is spent"),
    (error(429, "Limit.", code="project_spend_limit_exceeded"), StoppedEarly, "quota"),
    (error(401, "Incorrect API key."), InputError, "did not accept the key in OPENAI_API_KEY"),
    (error(404, "Gone.", code="model_not_found"), InputError, "retired, name a successor"),
    (unsupported("temperature"), InputError, 'rejects the study.s temperature.*effort = "none"'),
    (error(403, "Not in your region."), InputError, "Not in your region"),
]


@pytest.mark.parametrize(("fault", "kind", "message"), FATAL)
def test_a_lasting_fault_stops_the_run_at_once(server, tmp_path, fault, kind, message):
    server.fault = lambda body: fault
    with pytest.raises(kind, match=message):
        ask(tmp_path)
    assert (len(server.chats), spent(tmp_path)) == (1, 0)
    with pytest.raises(kind, match=message):
        ask(tmp_path, batch=True)
    assert (len(server.batches), spent(tmp_path)) == (1, 0)


@pytest.mark.parametrize("fault", [error(500, "Down."), error(429, "No.", {"Retry-After": "9000"})])
def test_a_long_outage_stops_the_run_with_its_work_saved(server, tmp_path, fault):
    server.fault, kept = lambda body: len(server.chats) > 1 and fault, []
    with pytest.raises(StoppedEarly, match="gives no answers for now"):
        ask(tmp_path, into=kept)
    assert len(kept) == 10


def test_a_setting_that_shapes_answers_is_never_dropped(server, tmp_path):
    server.fault = lambda body: unsupported("top_p")
    with pytest.raises(InputError, match="rejects the study's top_p"):
        ask(tmp_path, requests(top_p=0.5))
    with pytest.raises(InputError, match="has no top_k"):
        ask(tmp_path, requests(top_k=5))


def test_a_reasoning_model_runs_with_its_reasoning_off(server, tmp_path):
    def reasoning_model(body):
        rejected = [name for name in ("n", "max_tokens") if name in body]
        rejected += ["temperature"] * (body.get("reasoning_effort") != "none")
        return rejected and unsupported(rejected[0])

    server.fault, asked = reasoning_model, requests(pictures=1, temperature=0.3)
    with pytest.raises(InputError, match="reasoning_effort"):
        ask(tmp_path, asked)
    assert len(ask(tmp_path, asked, reasoning_effort="none")) == server.served


@pytest.mark.parametrize(
    ("temperature", "acts_as", "warned"), [(1, 0, True), (0, 1, True), (1, 1, False), (0, 0, False)]
)
def test_an_ignored_temperature_is_called_out(
    server, tmp_path, caplog, temperature, acts_as, warned
):
    server.choice = lambda body, number: seeded(body | {"temperature": acts_as}, number)
    ask(tmp_path, requests(temperature=temperature))
    assert ("seems to ignore the temperature" in caplog.text) == warned


def test_a_shutdown_date_is_passed_on(server, tmp_path, caplog):
    server.shutdown_date = "2027-01-14"
    ask(tmp_path)
    assert "m is retired from 2027-01-14" in caplog.text


@both_ways
@pytest.mark.parametrize("constrains", [True, False])
def test_a_judge_gives_one_option_or_none(server, tmp_path, batch, constrains):
    said = {
        "json": choice('{"answer": "very liberal"}'),
        "bare": choice("Liberal."),
        "two": choice("liberal or very liberal"),
        "other json": choice('["liberal"]'),
        "refusal": choice(None, refusal="liberal"),
        "cut": choice("liberal", "length"),
    }
    server.choice = lambda body, _: said[body["messages"][0]["content"]]
    if not constrains:
        server.fault = lambda body: "response_format" in body and unsupported("response_format")
    options = ["liberal", "very liberal"]
    with closing(backend_for(model(batch=batch), tmp_path)) as judge:
        parts = list(judge.choose(judge.identify({}), [*said, "bare"], options))
    verdicts = [verdict for _, verdict in sorted(i for part in parts for i in part.items())]
    assert verdicts == [[0, 1], [1, 0], [0, 0], [0, 0], [0, 0], [0, 0], [1, 0]]
    assert server.served == len(said)
    assert {body["temperature"] for body in server.chats} == {0}
    schema = server.chats[0]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["answer"]["enum"] == options


@given(st.lists(st.text(), min_size=1, max_size=9), st.integers(0, 5000))
def test_the_rows_tokens_add_up_to_the_replys(texts, tokens):
    usage = {"prompt_tokens": 1, "completion_tokens": tokens}
    sent = {"slots": [str(i) for i in range(len(texts))], "settings": {"max_tokens": 5000}}
    reply = read_reply({"choices": [choice(text) for text in texts], "usage": usage}, sent)
    assert sum(answer["tokens"] for answer in reply.answers.values()) == tokens
