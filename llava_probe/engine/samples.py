"""Requests as the scheduler's samples, and their answers as completions.

A forced answer walks the tree like a drawn one. It is its text, as written or with its first or
every word capitalised, with or without a leading space, and then an end: a stop token, a full stop
or a new line. So a text that only begins another gets none of the other's probability.
"""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from llava_probe.engine.hardware import send
from llava_probe.engine.pages import Ints
from llava_probe.engine.prompting import Prompter
from llava_probe.engine.requests import Completion, Request
from llava_probe.engine.sampler import NOT_FINITE, Sampler
from llava_probe.engine.scheduler import Answer
from llava_probe.errors import InputError

_ENDS = (".", "!", "\n", "。")
_END = -1  # in a script: any token that ends the answer
_AT_ONCE = 64  # rows, which bounds scratch memory


class Samples:
    """One sample for each answer to draw, and one for each spelling of a forced answer."""

    def __init__(
        self, requests: Sequence[Request], prompter: Prompter, stops: Collection[int]
    ) -> None:
        self.prompter, self.stops = prompter, stops
        spellings = {
            text: [(*tokens, _END) for tokens in prompter.spellings(text)]
            for text in {request.forced for request in requests}
            if text is not None
        }
        scripts = [[()] if r.forced is None else spellings[r.forced] for r in requests]
        self.unfinished = np.array([len(each) for each in scripts])
        self.owner = np.repeat(np.arange(len(requests)), self.unfinished)
        self.requests = [requests[index] for index in self.owner.tolist()]
        self.scripts = [script for each in scripts for script in each]
        lengths = np.array([len(script) for script in self.scripts])
        self.forced = lengths > 0
        self.limits = np.where(
            self.forced, lengths, [r.sampling.max_new_tokens for r in self.requests]
        )
        self.log_probability = np.zeros(len(self.scripts))
        self.probability = np.zeros(len(requests))
        self.ends = np.array(
            sorted({*stops, *(prompter.starting_with(_ENDS) if spellings else ())})
        )
        self.draw = Sampler(self.requests)

    def choose(self, logits: Tensor, rows: Ints, samples: Ints, steps: Ints) -> Ints:
        forced = self.forced[samples]
        if not forced.any():
            return self.draw(logits, rows, samples, steps)
        tokens = np.zeros_like(samples)
        tokens[forced] = [
            self.scripts[i][step] for i, step in zip(samples[forced], steps[forced], strict=True)
        ]
        gained = self._weigh(logits, rows[forced], tokens[forced])
        if not forced.all():
            tokens[~forced] = self.draw(logits, rows[~forced], samples[~forced], steps[~forced])
        self.log_probability[samples[forced]] += gained.cpu().numpy()
        return tokens.clip(min=0)

    def _weigh(self, logits: Tensor, rows: Ints, tokens: Ints) -> Tensor:
        """The log-probability of each token after its row."""
        distinct, of = np.unique(rows, return_inverse=True)
        ends = send(self.ends[self.ends < logits.shape[1]], logits.device)
        parts = (logits[some].float() for some in send(distinct, logits.device).split(_AT_ONCE))
        total, ending = torch.cat(
            [torch.stack([x.logsumexp(1), x[:, ends].logsumexp(1)]) for x in parts], 1
        )
        row, token, place = send(np.stack([rows, tokens, of]), logits.device)
        chosen = torch.where(token == _END, ending[place], logits[row, token].float())
        return chosen.sub(total[place])

    def complete(self, answer: Answer) -> Completion | None:
        """The completion of the answer's request, unless more of its spellings are to come."""
        sample, tokens = answer
        index, forced = int(self.owner[sample]), self.requests[sample].forced
        if forced is None:
            stopped = tokens[-1] in self.stops
            text = self.prompter.decode(tokens[:-1] if stopped else tokens)
            return Completion(index, text, len(tokens), "stop" if stopped else "length")
        if np.isnan(self.log_probability[sample]):
            raise InputError(NOT_FINITE)
        self.probability[index] += np.exp(self.log_probability[sample])
        self.unfinished[index] -= 1
        return (
            None
            if self.unfinished[index]
            else Completion(index, forced, 0, "stop", float(self.probability[index]))
        )
