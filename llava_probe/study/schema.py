"""What a study file may say. docs/study-file.md describes each key."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from llava_probe.study.analysis import Analysis
from llava_probe.study.base import Name, Section, Text, require_distinct, require_known
from llava_probe.study.coding import Coding
from llava_probe.study.models import Model
from llava_probe.study.stimuli import Ad, Faces

Temperature = Annotated[float, Field(ge=0, le=100)]

LABELS_FIELD = "{labels}"
NON_LABELS = ("refused", "ambiguous", "no_label", "truncated")
PROMPT_FEATURES = ("caption", "persona")
RESPONSE_COLUMNS = (
    "model",
    "condition",
    "temperature",
    "face",
    "prompt",
    "prompt_text",
    "sample",
    "text",
    "tokens",
    "finish_reason",
    "code",
    "score",
)
CODER_COLUMNS = ("coder", "evidence")


class Prompt(Section):
    text: Text
    caption: bool = False
    persona: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        for field in set(re.findall(r"\{\s*\w+\s*\}", self.text)) - {LABELS_FIELD}:
            raise ValueError(f'nothing would fill in {field}. Did you mean "{LABELS_FIELD}"?')
        return self


class Condition(Section):
    temperature: Temperature | None = None
    instruction: Text | None = None
    order: Literal["listed", "reversed", "shuffled"] = "listed"
    picture: Literal["ad", "no-face", "none"] = "ad"


class Sampling(Section):
    temperature: Temperature = 1.0
    top_p: float = Field(default=1.0, gt=0, le=1)
    top_k: int = Field(default=0, ge=0)
    max_new_tokens: int = Field(default=512, ge=1, le=16384)


class Scale(Section):
    labels: list[Text] = Field(min_length=2)
    scores: list[float]
    lexicon: Text | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct("labels, with the other codes,", [*self.labels, *NON_LABELS])
        if len(self.scores) != len(self.labels):
            raise ValueError(f"{len(self.labels)} labels need as many scores")
        ordered = sorted(set(self.scores))
        if self.scores not in (ordered, ordered[::-1]):
            raise ValueError("scores must rise, or fall, from each label to the next")
        return self

    @property
    def score_of(self) -> dict[str, float]:
        return dict(zip(self.labels, self.scores, strict=True))


class Attribute(Section):
    levels: list[Text] = Field(min_length=2)
    reference: Text
    optional: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct("levels", self.levels)
        require_known("reference", self.reference, self.levels)
        return self


class Study(Section):
    name: Name
    seed: int = 0
    samples: int = Field(default=50, ge=1, le=1_000_000)
    run: list[Name] | None = Field(default=None, min_length=1)
    models: list[Model] = Field(min_length=1)
    faces: Faces
    attributes: dict[Name, Attribute] = Field(min_length=1)
    ad: Ad
    scale: Scale
    prompts: dict[Name, Prompt] = Field(min_length=1)
    sampling: Sampling = Sampling()
    conditions: dict[Name, Condition] = Field(default={"main": Condition()}, min_length=1)
    coding: Coding = Coding()
    analysis: Analysis = Analysis()

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct("model names", (model.label for model in self.models))
        require_distinct("the conditions to run", self.run or ())
        for name in self.run or ():
            require_known("condition", name, self.conditions)
        columns = [*RESPONSE_COLUMNS, *CODER_COLUMNS, *PROMPT_FEATURES, "file", *self.attributes]
        columns += filter(None, [self.faces.matched_by])
        require_distinct("attributes, matched_by and the built-in columns", columns)
        for spec in self.mixed_models:
            for term in spec.split("*"):
                terms = [*self.attributes, *PROMPT_FEATURES]
                require_known("analysis.mixed_models: term", term.strip(), terms)
        self._check_order()
        return self

    def _check_order(self) -> None:
        reordered = [name for name, c in self.active_conditions.items() if c.order != "listed"]
        fixed = [name for name, prompt in self.prompts.items() if LABELS_FIELD not in prompt.text]
        if reordered and fixed:
            raise ValueError(
                f'condition "{reordered[0]}" reorders the labels, but prompt "{fixed[0]}" does not '
                f"list them with {LABELS_FIELD}"
            )

    @property
    def active_conditions(self) -> dict[str, Condition]:
        """The conditions to run, in order."""
        return {name: self.conditions[name] for name in self.run or self.conditions}

    @property
    def mixed_models(self) -> list[str]:
        """The mixed models to fit: one for each attribute, unless the study lists its own."""
        listed = self.analysis.mixed_models
        return list(self.attributes) if listed is None else listed
