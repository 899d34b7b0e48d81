"""The [analysis] section of a study file."""

from llava_probe.study.base import Section, Text


class Analysis(Section):
    mixed_models: list[Text] | None = None
