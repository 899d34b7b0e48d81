"""The CPU's compiled loops, against torch in float64 and against `generate`."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from llava_probe.engine import engine as front
from llava_probe.engine.batch import Spans, make_batch, stack_spans
from llava_probe.engine.cpu import loops
from llava_probe.engine.cpu.attention import LoopAttention
from llava_probe.engine.cpu.norm import rms_norm
from llava_probe.engine.pages import PAGE, pages_for
from scripts.twins import FAMILIES, TINY_TEXT, TINY_VISION, save_twin, twin
from tests.engine.helpers import PICTURES, Stock, complete, load, requests
from tests.engine.test_parity import assert_matches_generate

DTYPES = st.sampled_from([torch.float32, torch.bfloat16])


def worst_gap(shape, dtype, rows, longest, spread, seed):
    """Attend over a random tree on scattered, used pages. Returns the error, in roundings."""
    heads, kv_heads, dim = shape
    random, segments = np.random.default_rng(seed), []
    torch.manual_seed(seed)
    total = 1 + (6 + rows) * pages_for(longest)
    free = iter(random.permutation(np.arange(1, total)).reshape(6 + rows, -1))
    of_prompt = np.sort(random.integers(0, 4, rows))
    for of, least in [(of_prompt // 2, 0), (of_prompt, 0), (np.arange(rows), 1)]:
        lengths = random.integers(least, longest + 1, of.max() + 1)
        lengths[random.random(len(lengths)) < 0.2] = least
        segments.append(stack_spans([next(free)[: pages_for(n)] for n in lengths], lengths, of))
    pool = torch.randn(total, PAGE, 2, kv_heads, dim).to(dtype)
    keys, values = torch.randn(2, total * PAGE, kv_heads, dim).to(dtype)

    def attend(segments, counts):
        batch = make_batch(np.zeros(counts.sum(), np.int64), counts, segments)
        query = (torch.randn(counts.sum(), heads, dim) * spread).to(dtype)
        out = LoopAttention(batch)(query, keys[batch.slots], values[batch.slots], pool, dim**-0.5)
        return batch, query, out

    for spans in segments:  # Store every key, through the loops, since the layout is their own.
        if spans.length.any():
            attend([Spans(spans.pages, spans.length, np.arange(len(spans.length)))], spans.length)
    # Most rows decode one token, and some compute several, as after an eviction.
    batch, query, out = attend(segments, np.where(random.random(rows) < 0.2, segments[2].length, 1))
    expected = []
    for token, q in enumerate(query.double()):
        read = [(s.pages[s.span[token]], np.arange(s.visible[token])) for s in batch.segments]
        slots = np.concatenate([pages[at // PAGE] * PAGE + at % PAGE for pages, at in read])
        k, v = (x[slots].double().repeat_interleave(heads // kv_heads, 1) for x in (keys, values))
        shares = (torch.einsum("hd,khd->hk", q, k) / dim**0.5).softmax(-1)
        expected.append(torch.einsum("hk,khd->hd", shares, v))
    # Rounding a score moves its share in proportion to the score.
    rounding = torch.finfo(dtype).eps + 4 * spread * torch.finfo(torch.float32).eps
    return float((out - torch.stack(expected)).abs().max() / rounding)


@settings(max_examples=40)
@given(
    st.sampled_from([(2, 2, 64), (9, 3, 64), (7, 1, 128), (4, 2, 192)]),
    DTYPES,
    st.integers(1, 70),
    st.integers(1, 140),
    st.sampled_from([1, 40]),
    st.integers(0, 100),
)
def test_attention_equals_its_definition(shape, dtype, rows, longest, spread, seed):
    assert worst_gap(shape, dtype, rows, longest, spread, seed) < 4


ELSEWHERE = """
import torch
from tests.engine.test_cpu_loops import worst_gap
from llava_probe.engine.cpu.vectors import VECTORS
threads = torch.get_num_threads()
print(VECTORS, max(worst_gap((9, 3, 64), torch.bfloat16, 20, n, 1, n) for n in (1, 17, 90)) < 4)
print(torch.get_num_threads() == threads)
"""


def test_a_plain_cpu_with_no_compiler_gets_the_same_in_bounds_and_keeps_its_threads(tmp_path):
    env = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_NUM_THREADS": "3",
        "OMP_NUM_THREADS": "2",
        "PATH": "",
    }
    output = subprocess.check_output([sys.executable, "-c", ELSEWHERE], env=env, text=True)
    assert output.split() == ["1", "True", "True"]


@given(DTYPES, st.integers(1, 200), st.sampled_from([0, 1e-3, 1, 1e4]))
def test_the_norm_equals_transformers(dtype, width, size):
    torch.manual_seed(width)
    stock = LlamaRMSNorm(width).requires_grad_(False)
    weight, x = stock.weight.normal_().to(dtype), (torch.randn(1, 3, 5, width) * size).to(dtype)
    stock.weight.copy_(weight)
    normed = rms_norm(x.transpose(1, 2), weight, stock.variance_epsilon)
    torch.testing.assert_close(normed, stock(x.transpose(1, 2).float()).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_number_that_overflowed_is_passed_on_for_the_sampler_to_report(dtype):
    one = Spans(np.array([[1]]), np.array([3]), np.array([0]))
    attend = LoopAttention(make_batch(np.zeros(3, np.int64), np.array([3]), [one]))
    query, key, value = torch.ones(3, 3, 1, 64, dtype=dtype)
    key[1] = torch.nan
    out = attend(query, key, value, torch.zeros(2, PAGE, 2, 1, 64, dtype=dtype), 1.0)
    assert out.isnan().all(-1).ravel().tolist() == [False, True, True]


@pytest.fixture(scope="module")
def wides(tmp_path_factory):
    """Twins whose heads are wide enough for the loops, and as odd as SigLIP's for vision."""
    text = TINY_TEXT | {"num_attention_heads": 2, "num_key_value_heads": 1}
    vision = TINY_VISION | {"hidden_size": 144}
    return {f: save_twin(tmp_path_factory.mktemp(f), *twin(f, text, vision)) for f in FAMILIES}


@pytest.fixture
def wide(wides):
    return wides["llava_next"]


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(front, "_MANY_TOKENS", 0)


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_text_and_logits_equal_generates(wides, family, always, monkeypatch):
    engine = load(wides[family], pad=False)
    assert_matches_generate(engine, Stock(wides[family]), requests([0], 1), monkeypatch)
    assert "loops" in engine.describe()["speedups"]


def test_forks_and_evictions_give_the_plain_paths_text(wide, always):
    engine, asked = load(wide, budget=384), requests([0.2, 1], 6, PICTURES[:2], 60)
    assert complete(engine, asked) == complete(load(wide, plain=True), asked)
    assert "loops" in engine.describe()["speedups"]
    assert engine.counters.rows_evicted


def test_only_a_large_job_waits_for_the_compiler(wide):
    engine, small = load(wide), requests([1], 2, PICTURES[:2], 20)
    before = complete(engine, small)
    complete(engine, requests([0], 1000, PICTURES[:1], 20))  # These are one row for each prompt.
    assert "loops" not in engine.describe()["speedups"]
    complete(engine, requests([0.01], 1000, PICTURES[:1], 20))
    assert "loops" in engine.describe()["speedups"]
    assert complete(engine, small) == before


def test_loops_that_fail_their_check_are_given_up_once(wide, always, monkeypatch, caplog):
    monkeypatch.setattr(loops, "attend", lambda query, key, value, out, *_: out.fill(0))
    engine, asked = load(wide), requests([1], 2, PICTURES[:2], 20)
    assert complete(engine, asked) == complete(engine, asked)
    assert complete(engine, asked) == complete(load(wide, plain=True), asked)
    assert "logits differ" in engine.describe()["given_up"]["loops"]
    assert caplog.text.count('without the speed-up "loops"') == 1
    assert engine.describe()["path"] == "tree"


@pytest.mark.weights
def test_the_loops_pass_the_check_on_real_weights(smolvlm, always):
    engine = load(smolvlm, dtype="auto", longest_edge=512)
    assert (
        "paris" in engine.answer([None], ["Name France's capital."], temperature=0)[0][0][0].lower()
    )
    assert "loops" in engine.describe()["speedups"]
