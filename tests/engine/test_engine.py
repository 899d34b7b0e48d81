"""Sharing, memory and seeds, on a real model."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from llava_probe.engine import Engine, Picture, Request, Sampling
from llava_probe.engine.runner import Runner
from llava_probe.errors import InputError
from tests.engine.helpers import PICTURES, PROMPTS, complete, edited, load, requests

ASKED = requests([0, 0.3, 1])


@pytest.fixture(scope="module")
def expected(twins):
    return complete(load(twins["llava_next"]), ASKED)


@pytest.mark.parametrize("max_rows", [1, 7])
def test_the_row_cap_changes_no_text(twins, expected, max_rows):
    engine = load(twins["llava_next"], max_rows=max_rows)
    assert complete(engine, ASKED[:48]) == expected[:48]
    assert engine.counters.peak_rows == max_rows


def test_the_order_of_requests_changes_no_text(twins, expected):
    backwards = complete(load(twins["llava_next"]), ASKED[::-1])
    assert [c.text for c in backwards] == [c.text for c in expected[::-1]]


def test_another_seed_gives_other_text(twins):
    engine, asked = load(twins["llava"]), requests()
    others = [replace(request, seed=request.seed + 1000) for request in asked]
    assert not {c.text for c in complete(engine, asked)} & {
        c.text for c in complete(engine, others)
    } - {""}


def test_each_image_is_encoded_once_even_if_given_twice(twins):
    engine, passes = load(twins["llava"]), []
    engine.checkpoint.model.model.vision_tower.register_forward_hook(lambda *_: passes.append(1))
    copies = [Picture.of(picture.load()) for picture in PICTURES[:4]]
    complete(engine, requests([0, 1], 3, PICTURES + copies))
    assert len(passes) == engine.counters.images_encoded == 4


def test_temperature_zero_computes_one_row_for_each_prompt(twins):
    engine = load(twins["llava"])
    completions = complete(engine, requests([0], 50))
    assert engine.counters.rows_computed == sum(c.tokens for c in completions[::50])
    assert engine.counters.tokens_drawn == 50 * engine.counters.rows_computed
    assert engine.counters.peak_rows <= len(PICTURES) * len(PROMPTS)


def test_answers_that_all_run_to_the_limit_stay_in_the_budget_and_eviction_changes_no_text(twins):
    def endless(**options):
        engine = load(twins["llava"], **options)
        engine.checkpoint = replace(engine.checkpoint, stop_tokens=frozenset())
        return engine, complete(engine, requests([0.3, 1], 3, PICTURES[:2], 200))

    (roomy, expected), (tight, completions) = endless(), endless(budget=1024)
    assert {(c.tokens, c.finish_reason) for c in completions} == {(200, "length")}
    assert roomy.counters.rows_evicted == 0 < tight.counters.rows_evicted
    assert tight.counters.peak_tokens <= 1024 < roomy.counters.peak_tokens
    assert completions == expected


def test_a_budget_too_small_for_one_answer_is_refused_before_any_work(twins):
    engine = load(twins["llava"], budget=128)
    with pytest.raises(InputError, match="One prompt and one full answer"):
        complete(engine, requests(max_new_tokens=100))
    assert engine.counters.steps == 0


def test_answers_longer_than_the_models_context_are_refused(twins):
    with pytest.raises(InputError, match=r"exceed the model's 4096.*--max-new-tokens"):
        complete(load(twins["llava"]), requests(max_new_tokens=4090))


def test_running_out_of_memory_shrinks_the_budget_and_loses_nothing(twins, expected, monkeypatch):
    engine, decode = load(twins["llava_next"], max_rows=64), Runner.decode
    pages = engine.tree.pages

    def cramped(runner, batch, last):
        if len(last) > 20 and engine.counters.steps > 30:
            raise torch.OutOfMemoryError
        return decode(runner, batch, last)

    monkeypatch.setattr(Runner, "decode", cramped)
    assert complete(engine, ASKED) == expected
    assert engine.max_rows == 16
    assert engine.tree.runner.pages < pages


def test_a_sliding_window_that_bites_takes_the_plain_path(twins, tmp_path):
    window = edited(
        twins["llava_next"],
        tmp_path,
        "config.json",
        lambda keys: keys["text_config"].update(sliding_window=160),
    )
    engine = load(window)
    complete(engine, requests(samples=1, max_new_tokens=4))
    assert engine.why_plain is None
    asked = requests(samples=1, pictures=PICTURES[:1], max_new_tokens=120)
    assert complete(engine, asked) == complete(load(window, plain=True), asked)
    assert "sliding window" in engine.why_plain


def test_leaving_the_engine_frees_the_model(twins):
    with load(twins["llava"]) as engine:
        complete(engine, requests(samples=1))
        model = weakref.ref(engine.checkpoint.model)
    gc.collect()
    assert model() is None


@pytest.mark.weights
def test_a_text_only_model_answers_and_refuses_pictures():
    engine = load("HuggingFaceTB/SmolLM2-135M-Instruct")
    question = Request(None, "What is the capital of France?", 0, Sampling(0, max_new_tokens=12))
    assert "Paris" in complete(engine, [question])[0].text
    assert engine.why_plain is None
    with pytest.raises(InputError, match="only text"):
        complete(engine, requests())


def test_the_engine_alone_gives_texts_by_image_prompt_and_sample(twins):
    images, prompts = [Image.new("RGB", (40, 50), "red"), None], ["One?", "Two?", "Three?"]
    with Engine(twins["llava"], device="cpu", dtype="float32") as engine:
        texts = engine.answer(images, prompts, 4, seed=1, max_new_tokens=8)
        assert np.shape(texts) == (2, 3, 4)
        assert len(set(np.ravel(texts))) == 24
        assert engine.answer([None], ["Two?"], 2, seed=1, max_new_tokens=8) == [[texts[1][1][:2]]]
        for wrong in [(images[0], prompts), (images, "One?"), (["ad.png"], prompts)]:
            with pytest.raises(InputError, match="a list of PIL images"):
                engine.answer(*wrong)
