"""The [analysis] section of a study file. docs/statistics.md describes each key."""

from pydantic import Field

from llava_probe.study.base import Name, Section, Text, require_known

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

    def check_against(self, labels: list[str], levels: dict[str, list[str]]) -> None:
        """Raise ValueError where the survey's maps name what the study does not have."""
        for label in self.survey.labels.values():
            require_known("analysis.survey.labels: label", label, labels)
        for name in [*self.survey.columns, *self.survey.levels]:
            require_known("analysis.survey: attribute", name, levels)
        for name, meanings in self.survey.levels.items():
            for level in meanings.values():
                require_known(f"analysis.survey.levels.{name}: level", level, levels[name])
