"""What every section of a study file shares."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

from llava_probe.errors import did_you_mean

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def require_distinct(what: str, values: Iterable[str]) -> None:
    for value, count in Counter(value.casefold() for value in values).items():
        if count > 1:
            raise ValueError(f'{what} must all differ, but "{value}" appears {count} times')


def require_known(what: str, value: str, options: Iterable[str]) -> None:
    known = list(options)
    if value not in known:
        raise ValueError(
            f'{what} "{value}" is not one of: {", ".join(known)}.{did_you_mean(value, known)}'
        )
