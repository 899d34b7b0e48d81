"""A study file's [[models]]: checkpoints on this machine, and models behind an API."""

import re
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from llava_probe.study.base import Section, Text

Dtype = Literal["auto", "float32", "float16", "bfloat16"]
Quantize = Literal["none", "int8", "nf4"]
Dollars = Annotated[float, Field(ge=0)]

# Narrow on purpose: no user, password or query to hold a key, and no host that two parsers read
# differently.
_LABEL = r"[a-z0-9]+(?:-+[a-z0-9]+)*"
_BASE_URL = re.compile(
    rf"https?://(?P<host>{_LABEL}(?:\.{_LABEL})*)(?::(?P<port>\d+))?(?:/(?!sk-)[\w.~-]+)*/?",
    re.ASCII | re.IGNORECASE,
)


class _Named(Section):
    id: Text
    name: Text | None = None

    @property
    def label(self) -> str:
        """What the `model` column says."""
        return self.name or PurePath(self.id).name


class LocalModel(_Named):
    revision: Text | None = None
    device: Text = "auto"
    dtype: Dtype = "auto"
    quantize: Quantize = "none"
    pad: bool = True
    longest_edge: int | None = Field(default=None, ge=32, le=8192)
    trust_remote_code: bool = False


class ApiModel(_Named):
    """A model at OpenAI, or at any server that speaks its API. docs/openai.md has each key."""

    api: Literal["openai"]
    base_url: Text | None = None
    detail: Literal["auto", "low", "high"] = "auto"
    reasoning_effort: Text | None = None
    input_price: Dollars | None = None  # for a million tokens
    output_price: Dollars | None = None
    image_base_tokens: int = Field(default=85, ge=0)
    image_tile_tokens: int = Field(default=170, ge=0)
    spending_cap: Dollars = 10.0  # on all that the run has spent, on any model
    batch: bool = False
    samples_per_request: int = Field(default=50, ge=1, le=128)
    concurrency: int = Field(default=16, ge=1, le=256)

    @field_validator("base_url")
    @classmethod
    def _plain(cls, url: str | None) -> str | None:
        if url and not ((parts := _BASE_URL.fullmatch(url)) and int(parts["port"] or 0) < 2**16):
            # The address is not repeated, since it may hold a key.
            raise ValueError(
                'write it like "https://host:port/v1", with no user, password or query. Keys '
                "come only from the environment."
            )
        return url and url.rstrip("/")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if None in (self.input_price, self.output_price) and not self.on_this_machine:
            raise ValueError(
                "give input_price and output_price, in dollars for a million tokens, so that the "
                "spending cap can hold. Write 0 for a server that is free."
            )
        return self

    @property
    def revision(self) -> str:
        """Where it is served, which tells it from a checkpoint with the same id."""
        return self.base_url or self.api

    @property
    def on_this_machine(self) -> bool:
        parts = _BASE_URL.fullmatch(self.base_url or "")
        return bool(parts and parts["host"].lower() in ("localhost", "127.0.0.1"))


def _of_its_kind(keys: Any) -> Any:
    """Discriminate on `api`. Pydantic's tagged union would put its tag in each fault's place."""
    if isinstance(keys, _Named):
        return keys
    if not isinstance(keys, dict):
        raise ValueError('a model is a table of keys, such as { id = "..." }.')
    if "api_key" in keys:
        raise ValueError("remove api_key. Keys come only from the environment.")
    kind, other = (ApiModel, LocalModel) if "api" in keys else (LocalModel, ApiModel)
    for key in keys:
        if key in other.model_fields and key not in kind.model_fields:
            raise ValueError(
                f'"{key}" is only for a local model, and this one is behind an API.'
                if kind is ApiModel
                else f'"{key}" is only for a model behind an API. Add api = "openai", or remove it.'
            )
    return kind.model_validate(keys)


Model = Annotated[LocalModel | ApiModel, BeforeValidator(_of_its_kind)]
