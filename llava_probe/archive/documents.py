"""An archive's README, codebook and R script."""

import json
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from llava_probe.coding.codebook import meanings
from llava_probe.runs.results import Results
from llava_probe.study import Study

_LIBRARIES = ("llava-probe", "polars", "numpy", "scipy", "statsmodels", "matplotlib")


def _as_markdown(value: object) -> str:
    """On one line, and with no character that would start a link, a tag or a cell."""
    return re.sub(r"([\\`*<\[|&]|\b_)", r"\\\1", " ".join(str(value).split()))


def _as_r(text: str) -> str:
    """A string literal in ASCII, which reads the same in any locale."""
    quoted = json.dumps(text, ensure_ascii=False)
    return re.sub(r"[^ -~]", lambda found: f"\\U{ord(found[0]):08x}", quoted)


_TEMPLATES = Environment(
    loader=PackageLoader("llava_probe.archive"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"text": _as_markdown, "r": _as_r}


def write_documents(
    archive: Path, study: Study, results: Results, manifest: dict[str, Any], *, images: bool
) -> None:
    answers = results.responses
    facts = {
        "study": study,
        "answers": answers,
        "cautions": results.cautions,
        "attributes": {name: a for name, a in study.attributes.items() if name in answers},
        "meanings": meanings(study.scale),
        "models": list(manifest["models"]),
        "conditions": manifest["conditions"],
        "files": {path.relative_to(archive).as_posix() for path in archive.rglob("*")},
        "versions": {name: version(name) for name in _LIBRARIES},
        "images": images,
    }
    for name in ("README.md", "codebook.md", "refit.R"):
        text = _TEMPLATES.get_template(f"{name}.jinja").render(facts)
        (archive / name).write_bytes(text.encode())
