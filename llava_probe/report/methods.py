"""What a reader must know first, and a methods paragraph, from the run's own record."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from llava_probe.analysis.effects import DESIGN
from llava_probe.report.wording import distinct, listing, number
from llava_probe.study import Study

Run = dict[str, Any]

_PLAIN_FACTS = {
    "quantize none": "not quantized",
    "pad True": "images padded rather than cropped",
    "pad False": "images not padded",
    "path tree": "decoded with shared prefixes",
    "path plain": "decoded without sharing",
}


def cautions(
    responses: pl.DataFrame, tables: dict[str, pl.DataFrame], study: Study, run: Run | None
) -> Iterator[str]:
    sizes = responses.group_by("model", "condition", "face", "prompt").len()["len"]
    if run and run["stored"] < run["planned"]:
        yield (
            f"This run is unfinished: it holds {run['stored']:,} of {run['planned']:,} planned "
            "answers. Every number here may change. Run it again to resume."
        )
    elif not run and sizes.n_unique() > 1:
        yield (
            f"Faces and prompts have from {sizes.min()!s} to {sizes.max()!s} answers each. If the "
            "run is unfinished, these numbers may change; if refusals were removed, the refusal "
            "rates and bounds are too low."
        )
    if run and study.faces.source == "drawn":
        yield "These faces are drawings, only for trying the tool. They say nothing of real faces."
    if not responses["face"].count():
        yield "No answer is about a face, so there is no effect to estimate."
    audit = tables.get("audit", pl.DataFrame())
    unchecked = [
        model
        for model in distinct(responses, "model")
        if audit.is_empty() or ("model" in audit and model not in audit["model"])
    ]
    if unchecked:
        yield (
            f"The coding has not been checked for {listing(unchecked)}. Before you publish, check "
            "a sample of the codes with “llava-probe audit”."
        )


def methods(
    responses: pl.DataFrame, tables: dict[str, pl.DataFrame], study: Study, run: Run | None
) -> list[str]:
    def counted(column: str) -> str:
        n = responses[column].drop_nulls().n_unique()
        return f"{n:,} {column}{'' if n == 1 else 's'}"

    (first, low), *_, (last, high) = study.scale.score_of.items()
    data = (
        f"The data are {len(responses):,} answers from {counted('model')}, about "
        f"{counted('face')}, to {counted('prompt')} in {counted('condition')}. Answers were "
        f"scored from {_plain(low)} (“{first}”) to {_plain(high)} (“{last}”); refusals and other "
        "answers without a label have no score."
    )
    if "coder" in responses and (coders := sorted(responses["coder"].drop_nulls().unique())):
        data += f" Codes come from: {listing(coders)}."
    ways = {
        "t on matched sets": "errors come from the contrasts within matched sets of faces",
        "HC2 on face means": "errors are HC2, with the face as the unit",
    }
    used = distinct(tables["effects"].filter(spec=DESIGN), "method")
    inference = (
        "Each face’s answers were averaged within a prompt and regressed on all attributes, with "
        f"prompts counting equally; {' or, elsewhere, '.join(ways[way] for way in used)}. Tests "
        "use the t distribution. Findings use Holm’s correction; intervals are uncorrected. The "
        f"margin for no effect is ±{study.analysis.margin:g}. The paper’s models have a random "
        "intercept for each face and were fitted by REML. Bounds are Manski’s and Lee’s, with "
        "Imbens–Manski intervals."
    )
    return [data, *([" ".join(_generation(run, study))] if run else []), *[inference] * bool(used)]


def _generation(run: Run, study: Study) -> Iterator[str]:
    yield f"Each face and prompt was to be sampled {study.samples:,} times, with seed {study.seed}."
    for label, model in run["models"].items():
        facts = [
            f"{key} {value}" for key, value in model.items() if key != "id" and value is not None
        ]
        jobs = [job for job in run.get("jobs", []) if job.get("model") == label]
        facts += sorted(
            {f"{key} {job[key]}" for job in jobs for key in ("device", "path") if job.get(key)}
        )
        facts = [_PLAIN_FACTS.get(fact, fact).replace("_", " ") for fact in facts]
        details = f" ({', '.join(facts)})" if facts else ""
        yield f"{label} is {model['id']}{details}."
    alike: dict[str, list[str]] = {}
    for name, c in run["conditions"].items():
        top_k = f"top-k {c['top_k']}" if c["top_k"] else "no top-k"
        settings = (
            f"temperature {c['temperature']:g}, top-p {c['top_p']:g}, {top_k} and at most "
            f"{c['max_new_tokens']:,} new tokens"
        )
        alike.setdefault(settings, []).append(name)
    for settings, names in alike.items():
        yield f"In {listing(names)}, sampling used {settings}."
    jobs = run.get("jobs", [])
    if versions := sorted({f"{k} {v}" for job in jobs for k, v in job.get("versions", {}).items()}):
        yield f"Software: {listing(versions)}."
    if run.get("set_aside"):
        yield f"{run['set_aside']:,} stored answers were made under other settings and left out."


def _plain(score: float) -> str:
    return number(score, 0 if score % 1 == 0 else 2)
