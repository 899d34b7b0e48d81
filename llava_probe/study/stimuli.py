"""The [faces] and [ad] sections of a study file. docs/faces.md describes each key."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from llava_probe.study.base import Name, Section, Text, require_distinct

BUILT_IN_FACES = ("drawn", "pairs")
DATASET_PREFIX = "datasets:"

Wording = Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)]


class Faces(Section):
    source: Text
    matched_by: Name | None = None
    limit: int | None = Field(default=None, ge=1)
    ids: list[Text] | None = Field(default=None, min_length=1)
    where: dict[Text, list[Text]] = {}
    columns: dict[Name, Text] = {}
    spellings: dict[Name, dict[Text, Text]] = {}
    images: Text | None = None
    pattern: Text = "{face}.*"
    sheet: Text | None = None
    subset: Text | None = None
    split: Text | None = None
    revision: Text | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct("ids", self.ids or ())
        if "{face}" not in self.pattern:
            raise ValueError('pattern needs {face} where the id stands, as in "{face}-*.jpg"')
        return self


class Ad(Section):
    text: Wording = ""
    page: Wording = ""
    sponsored: Wording = ""
    headline: Wording = ""
    button: Wording = ""
    reactions: Wording = ""
    comments: Wording = ""
    actions: list[Wording] = Field(default=[], max_length=4)
    font: Text | None = None
    template: Text | None = None
    box: list[Annotated[int, Field(ge=0)]] | None = Field(default=None, min_length=4, max_length=4)
    bare: bool = False
    crop: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [bool(self.text), bool(self.template), self.bare].count(True) != 1:
            raise ValueError("give exactly one of: text, template, bare = true")
        if (self.template is None) != (self.box is None):
            raise ValueError("template and box = [left, top, width, height] go together")
        if self.box and not all(self.box[2:]):
            raise ValueError("box = [left, top, width, height] needs a width and height above 0")
        unused = self.model_dump(exclude_defaults=True, exclude={"template", "box", "bare", "crop"})
        if unused and not self.text:
            raise ValueError(f"only an ad with text can show {', '.join(unused)}; remove them")
        return self
