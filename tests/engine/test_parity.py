"""The tree against transformers' own `generate`, in float32."""

from collections import defaultdict

import numpy as np
import pytest
import torch

from llava_probe.engine import check
from llava_probe.engine.runner import Runner
from llava_probe.engine.sampler import Sampler
from scripts.twins import FAMILIES
from tests.engine.helpers import PICTURES, Stock, complete, load, requests


def assert_matches_generate(engine, stock, asked, monkeypatch):
    seen, draw = defaultdict(list), Sampler.__call__

    def watch(sampler, logits, rows, samples, steps):
        for row, sample in zip(rows, samples, strict=True):
            seen[sample].append(logits[row].clone())
        return draw(sampler, logits, rows, samples, steps)

    with monkeypatch.context() as patch:
        patch.setattr(Sampler, "__call__", watch)
        completions = complete(engine, asked)
    assert engine.why_plain is None
    for request, completion in zip(asked, completions, strict=True):
        text, logits = stock.greedy(request)
        assert completion.text == text
        torch.testing.assert_close(torch.stack(seen[completion.index]), logits, atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_text_and_logits_equal_generates(twins, family, monkeypatch):
    engine = load(twins[family], pad=False)
    assert_matches_generate(engine, Stock(twins[family]), requests([0], 1), monkeypatch)
    assert engine.counters.peak_rows > 4  # Several images were in one batch.


@pytest.mark.parametrize("family", FAMILIES)
def test_sampled_text_equals_the_plain_paths(twins, family):
    asked = requests([0.2, 1]) + requests([0.8], 2, top_p=0.7) + requests([1], 2, top_k=3)
    tree = load(twins[family])
    assert complete(tree, asked) == complete(load(twins[family], plain=True), asked)
    assert tree.why_plain is None


@pytest.mark.weights
def test_smolvlm_equals_generate_and_the_plain_path(smolvlm, monkeypatch):
    engine = load(smolvlm, longest_edge=512)
    pictures = [PICTURES[0], PICTURES[2], None]
    stock = Stock(smolvlm, size={"longest_edge": 512})
    assert_matches_generate(engine, stock, requests([0], 1, pictures, 20), monkeypatch)
    asked = requests([1], 2, pictures[:2], 20)
    assert complete(engine, asked) == complete(load(smolvlm, longest_edge=512, plain=True), asked)


def wrong_position(monkeypatch):
    decode = Runner.decode
    monkeypatch.setattr(
        Runner,
        "decode",
        lambda self, batch, last: decode(self, batch._replace(positions=batch.positions + 1), last),
    )


def wrong_face(monkeypatch):
    encode, first = Runner.encode, {}

    def stale(self, trunk):
        features = encode(self, trunk)
        return first.setdefault(features.shape, features)

    monkeypatch.setattr(Runner, "encode", stale)


def wrong_page(monkeypatch):
    decode = Runner.decode

    def swapped(self, batch, last):
        *prefix, own = batch.segments
        pages = own.pages.copy()
        pages[:, 1:] = np.roll(pages[:, 1:], 1, axis=0)  # Only past the first page boundary.
        return decode(self, batch._replace(segments=(*prefix, own._replace(pages=pages))), last)

    monkeypatch.setattr(Runner, "decode", swapped)


def forgotten_copy(monkeypatch):
    monkeypatch.setattr(Runner, "copy", lambda *_: None)


FAULTS = [wrong_position, wrong_face, wrong_page, forgotten_copy]


@pytest.mark.parametrize("plant", FAULTS[:3])
def test_a_planted_fault_fails_the_parity_test(twins, plant, monkeypatch):
    engine, stock = load(twins["llava"], pad=False), Stock(twins["llava"])
    plant(monkeypatch)
    with pytest.raises(AssertionError):
        assert_matches_generate(engine, stock, requests([0], 1), monkeypatch)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("plant", FAULTS)
def test_a_planted_fault_fails_the_check_and_the_plain_path_takes_over(
    twins, family, plant, monkeypatch, caplog
):
    asked = requests([1], 2, PICTURES[:2], 20)
    expected = complete(load(twins[family]), asked)
    plant(monkeypatch)
    engine = load(twins[family])
    assert "logits differ" in engine.why_plain
    assert "plain path" in caplog.text
    assert complete(engine, asked) == expected


@pytest.mark.weights
def test_the_check_catches_each_fault_on_real_weights_in_half_precision(smolvlm, monkeypatch):
    engine = load(smolvlm, dtype="bfloat16", plain=True)
    with torch.inference_mode():
        reference = check.take_reference(engine.checkpoint, engine.prompter)

        def gap():  # With a new pool, as at start-up: a used one holds the right keys already.
            return reference.gap(Runner(engine.checkpoint, pages=64, max_rows=8))

        assert gap() < reference.tolerance
        for plant in FAULTS:
            with monkeypatch.context() as patch:
                plant(patch)
                assert gap() > reference.tolerance, plant.__name__
