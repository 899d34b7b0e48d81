"""Where a model's requests go, and which key goes with them.

Study files are passed around, so a study chooses no key. A server that it names gets only the key
in a variable that is named after that server, and gets nothing at all until that variable is set.
"""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from llava_probe.errors import InputError
from llava_probe.study.models import ApiModel

_OPENAI = "https://api.openai.com/v1"
_ORIGIN = re.compile(r"(https?://)(?:[^/\s]*@)?((?:[\w.-]+|\[[\w:]+\])(?::\d+)?)(?:[/?]\S*)?")
NO_KEY = "none"


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)  # The environment's may hold a password.
    name: str  # safe to print and to store
    variable: str  # that holds its key
    from_study: bool
    local: bool

    @classmethod
    def of(cls, model: ApiModel) -> "Address":
        if model.base_url:
            parts = urlsplit(model.base_url)
            # No two servers share a variable: a host has no "_", and no "-" beside a dot.
            server = re.sub(r"[.:]", "_", parts.netloc.replace("-", "__"))
            variable = f"LLAVA_PROBE_KEY_{parts.scheme}_{server}".upper()
            return cls(model.base_url, model.base_url, variable, True, model.on_this_machine)
        url = os.environ.get("OPENAI_BASE_URL", _OPENAI)
        origin = _ORIGIN.fullmatch(url)
        if not origin:
            raise InputError(
                'OPENAI_BASE_URL is not an address like "https://host:port/v1". Mend or unset it.'
            )
        return cls(url, origin[1] + origin[2], "OPENAI_API_KEY", False, False)

    def key(self) -> str:
        key = os.environ.get(self.variable, "").strip() or (NO_KEY if self.local else "")
        if not key and self.from_study:
            raise InputError(
                f"This study would send your ads, prompts or answers to {self.name}. If you trust "
                f"that server, set the environment variable {self.variable} to your key for it, "
                f'or to "{NO_KEY}" if it needs none. It never gets OPENAI_API_KEY.'
            )
        if not key:
            raise InputError(f"Set the environment variable OPENAI_API_KEY to use {self.name}.")
        if not re.fullmatch(r"[!-~]+", key):
            raise InputError(
                f"{self.variable} holds a space or a character that no key has. Copy the key again."
            )
        return key
