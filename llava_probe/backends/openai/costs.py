"""Tokens and dollars, before a request and after it."""

from collections import Counter
from functools import partial
from math import ceil

from llava_probe.backends.openai.calls import Question
from llava_probe.study.models import ApiModel

_CHARACTERS_A_TOKEN, _CHAT_FORMAT_TOKENS = 4, 8
_TYPICAL_ANSWER_TOKENS = 100
_JUDGING_TOKENS = (500, 8)  # in and out, for one text
_TILE, _SHORT_SIDE, _LONG_SIDE = 512, 768, 2048


def dollars(model: ApiModel, batch: bool, tokens_in: int, tokens_out: int) -> float:
    full = tokens_in * (model.input_price or 0) + tokens_out * (model.output_price or 0)
    return full / 1e6 / (2 if batch else 1)


def money(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.01 or not amount else f"${amount:.4f}"


def input_tokens(model: ApiModel, question: Question) -> int:
    """An estimate, with pictures counted by tiles as OpenAI counts them for the GPT-4o family."""
    text = "".join([question.prompt, *question.options])
    tokens = ceil(len(text.encode()) / _CHARACTERS_A_TOKEN) + _CHAT_FORMAT_TOKENS
    if not question.picture:
        return tokens
    size = question.picture.size
    scale = min(1, _LONG_SIDE / max(size), _SHORT_SIDE / min(size))
    across, down = (ceil(round(side * scale) / _TILE) for side in size)
    tiles = 0 if model.detail == "low" else across * down
    return tokens + model.image_base_tokens + tiles * model.image_tile_tokens


def estimate(model: ApiModel, samples: Counter[Question]) -> dict[str, str]:
    cost = partial(dollars, model, model.batch)
    if not samples:  # A judge's work is not known until the answers are in.
        judging = money(1000 * cost(*_JUDGING_TOKENS))
        return {"cost": f"no answers to make; as a judge, about {judging} for 1,000 texts"}
    calls = grouped = single = typical = most = 0
    for question, count in samples.items():
        needed, tokens = ceil(count / model.samples_per_request), input_tokens(model, question)
        limit = question.sampling.max_new_tokens
        calls += needed
        grouped += needed * tokens
        single += count * tokens
        typical += count * min(limit, _TYPICAL_ANSWER_TOKENS)
        most += count * limit
    lines = {
        "requests": f"{calls:,}" + (", through the Batch API" if model.batch else ""),
        "tokens": f"about {grouped:,} in, and at most {most:,} out",
        "cost": f"about {money(cost(grouped, typical))} if answers average "
        f"{typical // samples.total()} tokens, and {money(cost(grouped, most))} "
        "if all reach the limit",
    }
    if extra := cost(single - grouped, 0):
        lines["cost"] += f"; {money(extra)} more if the model gives one answer a request"
    return lines
