"""One request to the chat endpoint: many samples of one question, in words the server accepts."""

import logging
from dataclasses import dataclass
from typing import Any, TypedDict

from llava_probe.backends.openai.faults import Fault
from llava_probe.engine import Picture, Sampling
from llava_probe.errors import InputError
from llava_probe.study.models import ApiModel

log = logging.getLogger(__name__)

# The older name first: a model that lacks it says so, while some servers drop the newer in silence.
_LIMITS = ("max_tokens", "max_completion_tokens")
_WORDS_FOR_N = ("n_cmpl", "completion choice")  # llama.cpp's
_SEEDS = 2**31 - 128  # Some servers take 32 bits, and vLLM adds each choice's number.


@dataclass(frozen=True)
class Question:
    picture: Picture | None
    prompt: str
    sampling: Sampling
    options: tuple[str, ...] = ()  # if any, the only answers allowed


@dataclass(frozen=True)
class Call:
    question: Question
    slots: list[str]  # a name for each answer wanted


class Sent(TypedDict):
    """What is needed to make sense of a reply, even in a later job."""

    slots: list[str]
    settings: dict[str, Any]  # the request, without its messages
    batch: bool
    most: float  # that it can cost, in dollars


def token_limit(settings: dict[str, Any]) -> int:
    return next(int(settings[name]) for name in _LIMITS if name in settings)


class Dialect:
    """What this server has turned out to accept. Nothing that shapes an answer is ever dropped."""

    def __init__(self, model: ApiModel) -> None:
        self.model = model
        self.samples = model.samples_per_request
        self.limits = list(_LIMITS)
        self.dropped: set[str] = set()
        self.most_returned = self.short_replies = 0

    def settings(self, question: Question, samples: int, seed: int) -> dict[str, Any]:
        sampling = question.sampling
        settings = {
            "model": self.model.id,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            self.limits[0]: sampling.max_new_tokens,
            "n": samples if samples > 1 else None,  # Newer models reject even n = 1.
            "seed": seed % _SEEDS,
            "store": False,
            "reasoning_effort": self.model.reasoning_effort,
            "response_format": _one_of(question.options) if question.options else None,
        }
        dropped = self.dropped & _optional(settings)
        return {k: v for k, v in settings.items() if v is not None and k not in dropped}

    def adapt(self, fault: Fault, settings: dict[str, Any]) -> bool:
        """Whether the request is worth sending again, now that its fault has been learnt from."""
        samples = settings.get("n", 1)
        blamed = fault.blames([*settings.keys() - {"model"}, *_WORDS_FOR_N])
        if fault.invalid and blamed in _optional(settings):
            log.info('%s rejects "%s", so it is left out.', self.model.label, blamed)
            self.dropped.add(blamed)
            return True
        if fault.invalid and blamed in _LIMITS:
            return self._rename_limit(blamed)
        too_many = fault.too_large or blamed in _WORDS_FOR_N
        # Servers word this in many ways, so until one has answered, try fewer on any complaint.
        vague = not (self.most_returned or blamed or fault.param or "model" in fault.codes)
        if samples > 1 and (too_many or (fault.invalid and (blamed == "n" or vague))):
            self.samples = min(self.samples, samples // 2)
            return True
        return False

    def overran(self, settings: dict[str, Any]) -> None:
        if not self._rename_limit(next(name for name in _LIMITS if name in settings)):
            raise InputError(
                f"{self.model.label} writes past max_new_tokens, so this would be another "
                "experiment. Use a server that obeys max_tokens or max_completion_tokens."
            )

    def returned(self, asked: int, choices: int) -> None:
        self.most_returned = max(self.most_returned, choices)
        self.short_replies += choices < asked
        # One short reply may be chance, and small requests pay for the picture more often.
        if self.short_replies > 1 and self.most_returned:
            self.samples = min(self.samples, self.most_returned)

    def _rename_limit(self, name: str) -> bool:
        if self.limits == [name]:
            return False
        self.limits = [other for other in self.limits if other != name]
        return True


def _optional(settings: dict[str, Any]) -> set[str]:
    whole = {"top_p"} if settings.get("top_p") == 1 else set()
    return ({"seed", "store", "response_format"} | whole) & settings.keys()


def _one_of(options: tuple[str, ...]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {"answer": {"type": "string", "enum": list(options)}},
        "required": ["answer"],
        "additionalProperties": False,
    }
    return {
        "type": "json_schema",
        "json_schema": {"name": "choice", "strict": True, "schema": schema},
    }
