"""A study file's [coding]. docs/coding.md describes each key."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from llava_probe.study.base import Section, Text
from llava_probe.study.models import Model


class Coding(Section):
    # TOML has no null, so `judge = false` switches off the judge of a study that is extended.
    judge: Annotated[Model | None, BeforeValidator(lambda it: None if it is False else it)] = None
    judges: Literal["open", "everything"] = "open"
    exam: Text | None = None  # a table of `text` and `expected`, in place of the built-in one
