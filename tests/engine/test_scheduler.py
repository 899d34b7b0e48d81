"""The scheduler on a fake model, against decoding each sample by itself."""

import zlib

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from llava_probe.engine.counters import Counters
from llava_probe.engine.pages import PAGE, pages_for
from llava_probe.engine.prefixes import Trunk
from llava_probe.engine.scheduler import Scheduler

STOP = 0


def fingerprint(sequence):
    return zlib.crc32(np.array(sequence, np.int64).tobytes())


def pick(logits, sample, step):
    """Mostly the same token for all samples, so that rows fork late as well as early."""
    own = fingerprint([logits, sample, step])
    return own // 8 % 12 if own % 8 == 0 else 1 + logits % 11


class FakeModel:
    """Its keys are (token, position), and its logits a fingerprint of all that a token can read."""

    def __init__(self, pages, max_rows):
        self.pages, self.max_rows = pages, max_rows
        self.pool = np.full((pages + 1, PAGE, 2), -1)

    def encode(self, trunk):
        return None

    def prefill(self, batch, features):
        self.decode(batch, range(len(batch.tokens)), prefill=True)

    def decode(self, batch, last, prefill=False):
        assert prefill or len(last) <= self.max_rows
        assert len(set(batch.slots)) == len(batch.slots)
        self.pool.reshape(-1, 2)[batch.slots] = np.stack([batch.tokens, batch.positions], 1)
        return [self.read(batch, token) for token in last]

    def read(self, batch, token):
        keys = np.concatenate(
            [
                self.pool[s.pages[s.span[token]]].reshape(-1, 2)[: s.visible[token]]
                for s in batch.segments
            ]
        )
        assert keys[:, 1].tolist() == list(range(batch.positions[token] + 1))
        return fingerprint(keys[:, 0])

    def copy(self, source, target):
        self.pool[target] = self.pool[source]


def choose(logits, rows, samples, steps):
    return np.array([pick(logits[r], s, t) for r, s, t in zip(rows, samples, steps, strict=True)])


def alone(prompt, sample, limit):
    answer = []
    while len(answer) < limit and STOP not in answer:
        answer.append(pick(fingerprint([*prompt, *answer]), sample, len(answer)))
    return answer


tokens = st.lists(st.integers(1, 3), max_size=40)
prompts = st.lists(
    st.tuples(tokens, st.lists(st.integers(1, 70), min_size=1, max_size=6)), min_size=1, max_size=3
)


@settings(max_examples=80)
@given(
    st.lists(st.tuples(tokens, prompts), min_size=1, max_size=3),
    st.integers(1, 30),
    st.integers(0, 30),
)
def test_any_tree_under_any_budget_gives_each_sample_its_own_answer(images, max_rows, spare):
    trunks, limits, expected = [], [], {}
    for start, branches in images:
        trunks.append(Trunk(None, [], []))
        for rest, own_limits in branches:
            prompt, samples = [*start, *rest, 1], len(limits) + np.arange(len(own_limits))
            limits += own_limits
            expected |= {sample: alone(prompt, sample, limits[sample]) for sample in samples}
            trunks[-1].prompts.append(np.array(prompt))
            trunks[-1].samples.append(samples)
    longest = max(len(prompt) for trunk in trunks for prompt in trunk.prompts)
    model = FakeModel(pages_for(longest) + 1 + pages_for(max(limits)) + spare, max_rows)
    scheduler = Scheduler(model, choose, np.array(limits), [STOP], Counters())

    answers = [answer for step in scheduler.run(iter(trunks)) for answer in step]

    assert sorted(answers) == sorted(expected.items())
    assert scheduler.pages.free == model.pages
    # Whatever waited or was evicted, each distinct answer-so-far was computed exactly once.
    nodes = {
        (id(samples), *expected[sample][:depth])
        for trunk in trunks
        for samples in trunk.samples
        for sample in samples
        for depth in range(len(expected[sample]))
    }
    assert scheduler.counters.rows_computed == len(nodes)
