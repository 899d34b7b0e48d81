"""A study file's [coding]."""

from llava_probe.study.base import Section
from llava_probe.study.models import Model


class Coding(Section):
    judge: Model | None = None
