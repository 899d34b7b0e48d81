"""The plain path: transformers' own `generate`, with our sampler picking the tokens.

It serves the models that the tree cannot, and is the reference that the tree is checked against.
"""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from llava_probe.engine.counters import Counters
from llava_probe.engine.loading import Checkpoint
from llava_probe.engine.pages import Ints
from llava_probe.engine.scheduler import Answer, Choose


def generate_plain(
    checkpoint: Checkpoint,
    inputs: dict[str, Tensor],
    samples: Ints,
    choose: Choose,
    limits: Ints,
    stop_tokens: Collection[int],
    counters: Counters,
) -> list[Answer]:
    """Answer one prompt once for each of `samples`, each as a sequence of its own."""
    answers = [Answer(sample, []) for sample in samples.tolist()]
    going = np.ones(len(samples), bool)

    def force(_: Tensor, logits: Tensor) -> Tensor:
        rows = np.flatnonzero(going)
        steps = np.full(len(rows), len(answers[rows[0]].tokens))
        picked = np.zeros(len(samples), np.int64)
        picked[rows] = choose(logits, rows, samples[rows], steps)
        for row in rows:
            sample, tokens = answers[row]
            tokens.append(int(picked[row]))
            going[row] = tokens[-1] not in stop_tokens and len(tokens) < limits[sample]
        counters.count_step(len(samples), len(samples), len(rows))
        index = torch.from_numpy(picked).to(logits.device)[:, None]
        return torch.full_like(logits, -torch.inf).scatter_(1, index, 0)

    def all_ended(tokens: Tensor, *_: object, **__: object) -> Tensor:
        return torch.full((len(tokens),), not going.any(), device=tokens.device)

    # `generate` repeats a prompt only when it samples; from one possible token, it has no choice.
    settings = GenerationConfig(
        do_sample=True,
        top_k=0,
        num_return_sequences=len(samples),
        max_new_tokens=int(limits[samples].max()),
    )
    checkpoint.model.generate(
        **checkpoint.on_device(inputs),
        generation_config=settings,
        logits_processor=LogitsProcessorList([force]),
        stopping_criteria=StoppingCriteriaList([all_ended]),
    )
    return answers
