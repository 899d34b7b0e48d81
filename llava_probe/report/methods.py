"""A methods paragraph, from the run's own record."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from llava_probe.analysis.effects import DESIGN
from llava_probe.report.contents import Contents, RunRecord
from llava_probe.report.wording import distinct, listing, number

_ERRORS = {
    "t on matched sets": "errors come from the contrasts within matched sets of faces",
    "HC2 on face means": "errors are HC2, with the face as the unit",
}
# The facts that do not read well as "key value".
_FACTS: dict[tuple[str, object], str] = {
    ("quantize", "none"): "not quantized",
    ("padded", True): "images padded rather than cropped",
    ("padded", False): "",
    ("path", "tree"): "decoded with shared prefixes",
    ("path", "plain"): "decoded without sharing",
}
_KEYS = {"server": "served by", "detail": "image detail", "left_out": "not sent:"}
_JOB_FACTS = ("padded", "device", "path", "left_out")
_RECEIPTS = ("answered_by", "fingerprint")


def methods(contents: Contents) -> list[str]:
    runs = (" ".join(_generation(run, contents.responses)) for run in contents.runs)
    return list(filter(None, [" ".join(_data(contents)), *runs, " ".join(_inference(contents))]))


def _data(contents: Contents) -> Iterator[str]:
    responses, study = contents.responses, contents.study
    model, face, prompt, condition = (
        _counted(responses[column].drop_nulls().n_unique(), column)
        for column in ("model", "face", "prompt", "condition")
    )
    answers = _counted(len(responses), "answer")
    yield f"The data are {answers} from {model}, about {face}, to {prompt} in {condition}."
    faces = responses.drop_nulls("face").unique("face")
    described = [
        f"{name} ({', '.join(f'{(faces[name] == x).sum()} {x}' for x in attribute.levels)})"
        for name, attribute in study.attributes.items()
        if name in faces and faces[name].count()
    ]
    if described:
        yield f"The faces differ in {listing(described)}."
    (first, low), *_, (last, high) = study.scale.score_of.items()
    yield (
        f"Answers were scored on {len(study.scale.labels)} labels, from {_plain(low)} (“{first}”) "
        f"to {_plain(high)} (“{last}”); refusals and other answers without a label have no score."
    )
    if "coder" in responses and (tally := responses["coder"].drop_nulls().value_counts().rows()):
        coders = [f"{coder} ({_counted(n, 'answer')})" for coder, n in sorted(tally)]
        yield f"Codes come from: {listing(coders)}."


def _generation(run: RunRecord, responses: pl.DataFrame) -> Iterator[str]:
    manifest, study = run.manifest, run.study
    verb = "was" if manifest["stored"] == manifest["planned"] else "was to be"
    yield (
        f"In the run {run.name}, each face and prompt {verb} sampled "
        f"{_counted(study.samples, 'time')}, with seed {study.seed}."
    )
    for label, identity in manifest["models"].items():
        jobs = [job for job in manifest["jobs"] if job["model"] == label]
        facts = [_fact(k, v) for k, v in identity.items() if k != "pad" and v != identity["id"]]
        facts += [_fact(key, job.get(key)) for key in _JOB_FACTS for job in jobs]
        own = responses.filter(model=run.names[label])
        facts += [
            _fact(key, own[key].drop_nulls().unique().to_list()) for key in _RECEIPTS if key in own
        ]
        details = ", ".join(dict.fromkeys(filter(None, facts)))
        yield f"{run.names[label]} is {identity['id']}{f' ({details})' if details else ''}."
    alike: dict[str, list[str]] = {}
    for name, c in manifest["conditions"].items():
        top_k = f"top-k {c['top_k']}" if c["top_k"] else "no top-k"
        settings = (
            f"temperature {c['temperature']:g}, top-p {c['top_p']:g}, {top_k} and at most "
            f"{c['max_new_tokens']:,} new tokens"
        )
        alike.setdefault(settings, []).append(name)
    for settings, names in alike.items():
        yield f"In {listing(names)}, sampling used {settings}."
    versions = {f"{k} {v}" for job in manifest["jobs"] for k, v in job.get("versions", {}).items()}
    ours = f"llava-probe {manifest['llava_probe']}"
    yield f"Software: {listing([ours, *sorted(versions)])}."
    if manifest["set_aside"]:
        others = _counted(manifest["set_aside"], "stored answer")
        yield f"The analysis leaves out {others} made under other settings."


def _fact(key: str, value: Any) -> str:
    if isinstance(value, list):
        value = listing(sorted(map(str, value))) or None
    words = _KEYS.get(key, key.replace("_", " "))
    return "" if value is None else _FACTS.get((key, value), f"{words} {value}")


def _inference(contents: Contents) -> Iterator[str]:
    tables, study = contents.tables, contents.study
    if not (used := distinct(tables["effects"].filter(spec=DESIGN), "method")):
        return
    yield (
        "Each face’s answers were averaged within a prompt and regressed on all attributes, with "
        f"prompts counting equally; {' or, elsewhere, '.join(_ERRORS[way] for way in used)}. Tests "
        "use the t distribution, and prompts, conditions and models are compared within each face. "
        "Findings use Holm’s correction; intervals are uncorrected. The margin for no effect is "
        f"±{study.analysis.margin:g}. Bounds are Manski’s and Lee’s, with Imbens–Manski intervals."
    )
    if study.mixed_models:
        yield "The paper’s models have a random intercept for each face and were fitted by REML."
    if surveys := distinct(tables["survey_differences"], "survey"):
        yield f"Comparisons with the survey ({surveys[0]}) carry its robust (HC1) errors too."
    if len(tables["forced_choice"]):
        yield "Forced choice scores each label by its exact probability as the whole answer."


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def _plain(score: float) -> str:
    return number(score, 0 if score % 1 == 0 else 2)
