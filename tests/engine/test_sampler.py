import numpy as np
import pytest
import torch
from scipy import stats
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from llava_probe.engine import Request, Sampling
from llava_probe.engine.sampler import Sampler, gumbel
from llava_probe.errors import InputError
from llava_probe.study import load_study
from llava_probe.study.design import sample_seed

N = 40_000
# Three blocks, the last of them padded.
LOGITS = 1.5 * torch.randn(1, 700, generator=torch.Generator().manual_seed(0))


def draws(sampling, seeds=range(N), step=0, logits=LOGITS):
    sampler = Sampler([Request(None, "", seed, sampling) for seed in seeds])
    zeros = np.zeros(len(seeds), np.int64)
    return sampler(logits, zeros, np.arange(len(seeds)), zeros + step)


def fit(tokens, logits):
    """The p-value of the tokens' counts under a softmax, with rare tokens pooled."""
    expected = logits[0].double().softmax(-1).numpy() * len(tokens)
    counts = np.bincount(tokens, minlength=len(expected))
    assert not counts[expected == 0].any()
    bins = np.where(expected >= 10, np.arange(len(expected)), expected.argmax())
    counts, expected = np.bincount(bins, counts), np.bincount(bins, expected)
    return stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue


@pytest.mark.parametrize("temperature", [0.3, 0.6, 1.0, 1.5])
def test_frequencies_match_the_softmax_at_this_temperature_and_no_other(temperature):
    tokens = draws(Sampling(temperature))
    assert fit(tokens, LOGITS / temperature) > 0.001
    for wrong in (0.9, 1.1):
        assert fit(tokens, LOGITS / (temperature * wrong)) < 1e-6


@pytest.mark.parametrize(("top_k", "top_p"), [(5, 1.0), (0, 0.6), (40, 0.8), (9999, 0.9)])
def test_top_k_and_top_p_keep_what_transformers_keeps(top_k, top_p):
    kept = LOGITS
    for warp in (
        TemperatureLogitsWarper(0.7),
        TopKLogitsWarper(top_k or 700),
        TopPLogitsWarper(top_p),
    ):
        kept = warp(None, kept)
    tokens = draws(Sampling(0.7, top_p, top_k))
    assert fit(tokens, kept) > 0.001
    assert set(tokens) == set(kept[0].isfinite().nonzero().ravel().tolist())


def test_temperature_zero_takes_the_first_largest_logit():
    logits = LOGITS.clone()
    logits[0, [300, 310, 600]] = 9
    logits[0, :256] = -torch.inf
    assert set(draws(Sampling(0), range(200), logits=logits)) == {300}


def test_samples_are_independent_across_numbers_steps_and_conditions():
    study, logits = load_study("llava"), torch.full((1, 700), -torch.inf)
    logits[0, [1, 2, 300, 699]] = torch.tensor([0.0, 0.5, 0.2, -0.3])
    main, order = (
        [sample_seed(study, c, "f", "p", i) for i in range(N)] for c in ("main", "order")
    )
    first = draws(Sampling(), main, logits=logits)
    counted = draws(Sampling(), range(N), logits=logits)
    pairs = [
        (first[:-1], first[1:]),
        (first, draws(Sampling(), main, step=1, logits=logits)),
        (first, draws(Sampling(0.6), order, logits=logits)),
        (counted[:-1], counted[1:]),
        (counted[1:], draws(Sampling(), range(N), step=1, logits=logits)[:-1]),
    ]
    for one, other in pairs:
        assert stats.chi2_contingency(stats.contingency.crosstab(one, other).count).pvalue > 0.001


def test_a_draw_does_not_depend_on_its_batch_mates():
    settings = [Sampling(0), Sampling(0.5, top_k=9), Sampling(1), Sampling(1, top_p=0.5)]
    logits = torch.cat([LOGITS, LOGITS.flip(1), LOGITS.roll(99)])
    samples = np.arange(60)
    sampler = Sampler([Request(None, "", int(i), settings[i % 4]) for i in samples])
    together = sampler(logits, samples % 3, samples, samples % 7)
    apart = [draws(settings[i % 4], [int(i)], i % 7, logits[None, i % 3])[0] for i in samples]
    assert together.tolist() == apart


def test_the_noise_is_splitmix64_in_plain_integers():
    def mix(x):
        x %= 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    gamma = 0x9E3779B97F4A7C15
    assert mix(gamma) == 0xE220A8397B1DCDAF  # SplitMix64's first output from seed 0
    stream = mix(mix(-5) + 4 * gamma)
    uniform = (np.array([mix(stream + i * gamma) >> 41 for i in range(1, 401)]) + 0.5) / 2**23
    noise = gumbel(torch.tensor([-5]), torch.tensor([3]), 400)[0]
    np.testing.assert_allclose(noise, -np.log(-np.log(uniform)), atol=1e-5)


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_logits_that_overflowed_stop_the_run(value, temperature):
    logits = LOGITS.half()
    logits[0, 400] = value
    with pytest.raises(InputError, match="--dtype"):
        draws(Sampling(temperature), range(3), logits=logits)
