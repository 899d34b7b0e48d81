"""The [analysis] section of a study file. docs/statistics.md describes each key."""

from typing import Self

from pydantic import Field, model_validator

from llava_probe.study.base import Name, Section, Text

BUILT_IN_SURVEY = "ces-2019"
NO_SURVEY = "none"


class Survey(Section):
    source: Text = BUILT_IN_SURVEY
    name: Text | None = None
    label: Text = "label"
    weight: Text | None = None
    labels: dict[str, Text] = {}
    missing: list[Text] = []
    columns: dict[Name, Text] = {}
    levels: dict[Name, dict[str, Text]] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        others = self.model_dump(exclude={"source"}, exclude_defaults=True)
        if others and self.source in (BUILT_IN_SURVEY, NO_SURVEY):
            raise ValueError(f'"{next(iter(others))}" describes your own survey: give its source')
        return self


class PublishedEffect(Section):
    source: Text
    term: Text
    estimate: float | None = None
    se: float | None = Field(default=None, gt=0)
    note: str = ""


class Published(Section):
    """Effects from the literature. They are shown only to a study with the same scale."""

    citation: Text
    scale: dict[str, float]
    effects: list[PublishedEffect]


class Analysis(Section):
    mixed_models: list[Text] | None = None
    margin: float = Field(default=0.15, gt=0)
    sigma: float = Field(default=1.0, gt=0)
    survey: Survey = Survey()
    ratings: Text | None = None
    published: Published | None = None
