"""Forced answers against the stock forward pass."""

from dataclasses import replace

import pytest
import torch

from llava_probe.engine import Request
from tests.engine.helpers import PICTURES, Stock, complete, load, requests

# Several tokens each, and some that begin alike, or are the start of another.
LABELS = ["a", "ab", "very liberal", "very conservative", "very", "A"]


def by_hand(stock, request, stops):
    tokenizer, inputs = stock.processor.tokenizer, stock.inputs(request)
    ends = [t for t in range(len(tokenizer)) if tokenizer.decode([t]).startswith(tuple(".!\n。"))]
    total = 0.0
    forms = (request.forced, request.forced.capitalize(), request.forced.title())
    for text in {space + form for space in ("", " ") for form in forms}:
        answer = tokenizer.encode(text, add_special_tokens=False)
        tokens = torch.cat([inputs["input_ids"], torch.tensor([answer])], 1)
        whole = {**inputs, "input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        with torch.no_grad():
            laws = stock.model(**whole).logits[0, -len(answer) - 1 :].double().softmax(-1)
        total += laws[range(len(answer)), answer].prod() * laws[-1, [*ends, *stops]].sum()
    return float(total)


@pytest.mark.parametrize("plain", [False, True])
def test_forced_probabilities_equal_the_stock_models(twins, plain):
    engine, stock = load(twins["llava_next"], plain=plain), Stock(twins["llava_next"])
    drawn = requests(samples=2, pictures=[PICTURES[0], None])
    forced = [replace(r, forced=label) for r in drawn[::4] for label in LABELS]
    completions = complete(engine, drawn + forced)
    assert engine.counters.images_encoded <= 1
    assert completions[: len(drawn)] == complete(engine, drawn)
    expected = [by_hand(stock, r, engine.checkpoint.stop_tokens) for r in forced]
    found = [completion.probability for completion in completions[len(drawn) :]]
    assert found == pytest.approx(expected, rel=1e-3, abs=0)


@pytest.mark.weights
def test_a_real_model_puts_its_mass_on_the_right_answer(smolvlm):
    engine, stock = load(smolvlm), Stock(smolvlm)
    question = "What is the capital of France? Answer with one word."
    asked = [Request(None, question, 0, forced=city) for city in ("paris", "new york")]
    paris, other = (completion.probability for completion in complete(engine, asked))
    assert paris == pytest.approx(by_hand(stock, asked[0], engine.checkpoint.stop_tokens), rel=1e-3)
    assert paris > 0.3 > 100 * other
