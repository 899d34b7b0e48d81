"""report.html: one file that needs no network."""

from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from llava_probe.report.display import CAPTIONS, rounded
from llava_probe.report.drawing import code_colours
from llava_probe.report.figures import Chart
from llava_probe.report.findings import by_topic
from llava_probe.report.methods import Run, cautions, methods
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


def render_page(
    responses: pl.DataFrame,
    tables: dict[str, pl.DataFrame],
    study: Study,
    run: Run | None,
    charts: list[tuple[Chart, bytes]],
    images: Path | None,
) -> str:
    """`charts` pairs each with its PNG; `images` is the folder that holds ads/ and seen/."""
    listed = [name for name in dict.fromkeys([*CAPTIONS, *tables]) if len(tables.get(name, ()))]
    answers = _answers(responses)
    return _TEMPLATES.get_template("report.html").render(
        study=study,
        models=distinct(tables["refusals"], "model"),
        total=len(responses),
        cautions=list(cautions(responses, tables, study, run)),
        topics=by_topic(tables, study),
        charts=[(chart, _uri(png, "png")) for chart, png in charts],
        captions={name: CAPTIONS.get(name, name) for name in listed},
        grids={name: _grid(tables[name]) for name in listed},
        faces=_faces(headline(responses, tables), study, images),
        face_count=responses["face"].drop_nulls().n_unique(),
        colours=code_colours(study),
        answers=_grid(answers) if len(answers) else None,
        answers_shown=answers["times"].sum() if len(answers) else 0,
        methods=methods(responses, tables, study, run),
    )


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


def _faces(responses: pl.DataFrame, study: Study, images: Path | None) -> list[dict[str, Any]]:
    attributes = [name for name in study.attributes if name in responses]
    faces = responses.drop_nulls("face").unique("face").sort(*attributes, "face").head(MOST_FACES)
    tally = responses.group_by("face", "model", "code").len().sort("model")
    counts = tally.partition_by("face", as_dict=True)
    cards = []
    for row in faces.iter_rows(named=True):
        face, bars = row["face"], []
        for (model,), rows in counts[(face,)].group_by("model", maintain_order=True):
            codes = dict(rows.select("code", "len").iter_rows())
            scored = [(score, codes.get(label, 0)) for label, score in study.scale.score_of.items()]
            n = sum(count for _, count in scored)
            mean = number(sum(score * count for score, count in scored) / n if n else None)
            seen = _thumbnail(images, "seen", str(model), f"{face}.png")
            bars.append({"model": model, "codes": codes, "mean": mean, "seen": seen})
        traits = ", ".join(row[name] for name in attributes if row[name])
        ad = _thumbnail(images, "ads", f"{face}.png")
        cards.append({"name": face, "traits": traits, "ad": ad, "bars": bars})
    return cards


def _thumbnail(images: Path | None, folder: str, *parts: str) -> str | None:
    if images is None:
        return None
    path = images.joinpath(folder, *parts)
    if ".." in Path(*parts).parts or Path(*parts).is_absolute() or not path.is_file():
        return None
    with Image.open(path) as image:
        small = image.convert("RGB")
    small.thumbnail((THUMBNAIL, THUMBNAIL))
    buffer = BytesIO()
    small.save(buffer, "JPEG", quality=80)
    return _uri(buffer.getvalue(), "jpeg")


def _uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"
