"""report.html: one file that needs no network."""

import os
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from llava_probe.report.charts import Chart
from llava_probe.report.checks import cautions
from llava_probe.report.contents import Contents, RunRecord
from llava_probe.report.display import CAPTIONS, rounded
from llava_probe.report.drawing import code_colours
from llava_probe.report.findings import by_topic
from llava_probe.report.methods import methods
from llava_probe.report.wording import distinct, headline, number
from llava_probe.study import Study

# What keeps the page quick. The files beside it hold everything.
MOST_CHARACTERS = 8_000_000
MOST_ANSWERS = 25_000
MOST_FACES = 200
THUMBNAIL = 320

_TEMPLATES = Environment(
    loader=PackageLoader("llava_probe.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}


def render_page(contents: Contents, charts: list[tuple[Chart, bytes]], *, images: bool) -> str:
    """`charts` pairs each with its PNG."""
    responses, tables, study = contents.responses, contents.tables, contents.study
    listed = [name for name in CAPTIONS if len(tables.get(name, ()))]
    answers, first = _answers(responses), headline(responses, tables)
    prompts = []
    if "prompt_text" in responses:
        prompts = first.group_by("prompt").agg(pl.col("prompt_text").min()).sort("prompt").rows()
    return _TEMPLATES.get_template("report.html").render(
        title=contents.title,
        study=study,
        models=distinct(tables["refusals"], "model"),
        total=len(responses),
        cautions=cautions(contents),
        topics=by_topic(tables, study),
        charts=[(chart, _uri(png, "png")) for chart, png in charts],
        captions=CAPTIONS,
        grids={name: _grid(tables[name]) for name in listed},
        faces=_faces(first, study, contents.runs if images else ()),
        face_count=responses["face"].drop_nulls().n_unique(),
        colours=code_colours(study),
        answers=_grid(answers) if len(answers) else None,
        answers_shown=answers["times"].sum() if len(answers) else 0,
        methods=methods(contents),
        prompts=prompts,
    )


def shows_faces(page: Path) -> bool:
    return b'src="data:image/jpeg' in page.read_bytes()


def _grid(table: pl.DataFrame) -> dict[str, Any]:
    numeric = [dtype.is_numeric() for dtype in table.dtypes]
    return {"columns": table.columns, "numeric": numeric, "rows": rounded(table)}


def _answers(responses: pl.DataFrame) -> pl.DataFrame:
    """Each distinct answer with its count, or a random share of them if they are too many."""
    if "text" not in responses:
        return pl.DataFrame()
    keys = ["model", "condition", "face", "prompt", "code", "text"]
    keys = [key for key in keys if key not in keys[:2] or responses[key].n_unique() > 1]
    answers = (
        responses.group_by(pl.col(keys).cast(pl.String)).len("times").sort(keys, nulls_last=True)
    )
    fits = pl.col("text").str.len_chars().fill_null(0).cast(pl.Int64).cum_sum() <= MOST_CHARACTERS
    chosen = answers.sample(min(len(answers), MOST_ANSWERS), shuffle=True, seed=0)
    return chosen.filter(fits)


def _faces(
    responses: pl.DataFrame, study: Study, runs: tuple[RunRecord, ...]
) -> list[dict[str, Any]]:
    attributes = [name for name in study.attributes if name in responses]
    faces = responses.drop_nulls("face").unique("face").sort(*attributes, "face").head(MOST_FACES)
    tally = responses.group_by("face", "model", "code").len().sort("model")
    counts = tally.partition_by("face", as_dict=True)
    views = {name: folder for run in runs for name, folder in run.views.items()}
    cards = []
    for row in faces.iter_rows(named=True):
        face, bars = row["face"], []
        for (model,), rows in counts[(face,)].group_by("model", maintain_order=True):
            codes = dict(rows.select("code", "len").iter_rows())
            scored = [(score, codes.get(label, 0)) for label, score in study.scale.score_of.items()]
            n = sum(count for _, count in scored)
            mean = number(sum(score * count for score, count in scored) / n if n else None)
            seen = _thumbnail([views[model]] if model in views else [], face)
            bars.append({"model": model, "codes": codes, "mean": mean, "seen": seen})
        traits = ", ".join(row[name] for name in attributes if row[name])
        ad = _thumbnail([run.ads for run in runs], face)
        cards.append({"name": face, "traits": traits, "ad": ad, "bars": bars})
    return cards


def _thumbnail(folders: list[Path], face: str) -> str | None:
    """From the first folder that has the face. A table's face may be any text, even a path."""
    paths = [path for folder in folders if (path := folder / f"{face}.png").parent == folder]
    if not (found := next(filter(os.path.isfile, paths), None)):
        return None
    with Image.open(found) as image:
        small = image.convert("RGB")
    small.thumbnail((THUMBNAIL, THUMBNAIL))
    buffer = BytesIO()
    small.save(buffer, "JPEG", quality=80)
    return _uri(buffer.getvalue(), "jpeg")


def _uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"
