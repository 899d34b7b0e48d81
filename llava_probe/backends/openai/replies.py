"""From the chat endpoint's reply to answers. The SDK does not check what a server sends."""

import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypedDict

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from llava_probe.backends.openai.calls import Sent, token_limit
from llava_probe.backends.openai.faults import Fault
from llava_probe.engine.requests import Receipt

# Any other end, such as "error" or "abort", is a failure and no answer.
_ENDS = {"stop": "stop", "eos": "stop", "length": "length", "content_filter": "content_filter"}


class Answer(TypedDict):
    text: str
    tokens: int
    finish_reason: str
    receipt: Receipt


class Usage(BaseModel):
    model_config = ConfigDict(extra="allow")
    prompt_tokens: NonNegativeInt
    completion_tokens: NonNegativeInt


class _Message(BaseModel):
    content: Any = None  # Checked by hand, since pydantic refuses text with half a character.
    refusal: Any = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice]
    model: str | None = None
    system_fingerprint: str | None = None
    usage: Usage | None = None


@dataclass(frozen=True)
class Reply:
    answers: dict[str, Answer]  # by slot
    usage: Usage | None
    overran: bool = False  # whether the server ignored the token limit


def read_reply(payload: Any, sent: Sent) -> Reply:
    try:
        reply = _Completion.model_validate(payload)
    except ValidationError:
        error = payload.get("error") if isinstance(payload, dict) else None
        raise Fault(
            None, error or "the reply is no chat completion", maybe_billed=not error
        ) from None
    usage, count = reply.usage, len(reply.choices)
    tokens = usage.completion_tokens if usage else 0
    # One more, since some servers count a stop token beyond the limit.
    if count and tokens > count * (token_limit(sent["settings"]) + 1):
        return Reply({}, usage, overran=True)
    receipt = Receipt(
        answered_by=reply.model,
        fingerprint=reply.system_fingerprint,
        usage=json.dumps(usage.model_dump(exclude_none=True) | {"choices": count})
        if usage
        else None,
    )
    endings = [_ending(choice) for choice in reply.choices]
    shares = _share(tokens, [len(text) + 1 for text, _ in endings])
    answers = [
        Answer(text=text, tokens=share, finish_reason=end, receipt=receipt)
        for (text, end), share in zip(endings, shares, strict=True)
        if end
    ]
    return Reply(dict(zip(sent["slots"], answers, strict=False)), usage)


def blocked(sent: Sent) -> Reply:
    """The answers to a request that a content filter kept from the model."""
    receipt = Receipt(answered_by=None, fingerprint=None, usage=None)
    answer = Answer(text="", tokens=0, finish_reason="content_filter", receipt=receipt)
    return Reply(dict.fromkeys(sent["slots"], answer), Usage(prompt_tokens=0, completion_tokens=0))


def chosen(answer: Answer, options: tuple[str, ...]) -> list[float]:
    """1 for the option that is the whole answer, whether in JSON or bare, and 0 for the others."""
    text = answer["text"] if answer["finish_reason"] == "stop" else ""
    with suppress(ValueError, TypeError, KeyError):
        text = str(json.loads(text)["answer"])
    if text in options:
        return [float(option == text) for option in options]
    return [float(option.casefold() == text.strip('". ').casefold()) for option in options]


def _ending(choice: _Choice) -> tuple[str, str | None]:
    message = choice.message
    text = message.refusal or message.content or ""
    if not isinstance(text, str):
        return "", None
    end = "refusal" if message.refusal else _ENDS.get(choice.finish_reason or "")
    return text.encode(errors="replace").decode().strip(), end


def _share(total: int, weights: list[int]) -> list[int]:
    """Split `total` in proportion: a reply counts the tokens of all its choices together."""
    whole = sum(weights)
    edges = [0, *(total * weight // whole for weight in accumulate(weights))]
    return [end - start for start, end in pairwise(edges)]
