"""A study file's [[models]]."""

from pathlib import PurePath
from typing import Literal

from pydantic import Field

from llava_probe.study.base import Section, Text

Dtype = Literal["auto", "float32", "float16", "bfloat16"]
Quantize = Literal["none", "int8", "nf4"]


class Model(Section):
    id: Text
    name: Text | None = None
    revision: Text | None = None
    device: Text = "auto"
    dtype: Dtype = "auto"
    quantize: Quantize = "none"
    pad: bool = True
    longest_edge: int | None = Field(default=None, ge=32, le=8192)
    trust_remote_code: bool = False

    @property
    def label(self) -> str:
        """What the `model` column says."""
        return self.name or PurePath(self.id).name
