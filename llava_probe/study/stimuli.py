"""The [faces] and [ad] sections of a study file."""

from pydantic import Field

from llava_probe.study.base import Name, Section, Text


class Faces(Section):
    source: Text
    matched_by: Name | None = None
    limit: int | None = Field(default=None, ge=1)


class Ad(Section):
    text: Text
    page: str = ""
    sponsored: str = ""
    headline: str = ""
    button: str = ""
    reactions: str = ""
    comments: str = ""
    actions: list[Text] = []
