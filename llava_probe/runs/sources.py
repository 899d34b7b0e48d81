"""The answers to analyze: from one run or table, or from several that compare."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import polars as pl

from llava_probe.coding.table import scores
from llava_probe.errors import InputError
from llava_probe.runs.archived import PROVENANCE, is_archive, open_archive, read_archive
from llava_probe.runs.coding import code_run, coding_tables
from llava_probe.runs.folder import Run, Stored, read_manifest
from llava_probe.study import PAPER, Source, Study, as_study

Answers = pl.DataFrame | str | Path  # a frame, a table's file, or a run folder


@dataclass(frozen=True)
class Part:
    """One source's coded answers and, from a run, all else that the report needs."""

    name: str
    responses: pl.DataFrame
    run: Run | None = None
    manifest: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, pl.DataFrame] = field(default_factory=dict)  # "forced", and coding's tables


def read_sources(
    sources: Sequence[Answers], study: Source | None, out: Path | None = None
) -> tuple[Study, list[Part]]:
    """The study to analyze by, and each source. A run's codes are saved if `out` is its folder."""
    from llava_probe.analysis import check_responses, read_responses

    names = _names(sources)
    runs = {
        name: (open_archive if is_archive(Path(source)) else Run.open)(Path(source))
        for name, source in zip(names, sources, strict=True)
        if not isinstance(source, pl.DataFrame) and Path(source).is_dir()
    }
    other = as_study(study) if study else None
    for a, b in combinations(runs.values(), 2):
        _require_same_design(a, b, rescored=other is not None)
    own = {name: analyzed_as(run, other) for name, run in runs.items()}
    joint = _joint(list(own.values())) if own else other or as_study(PAPER)
    parts = []
    for name, source in zip(names, sources, strict=True):
        if name in runs and is_archive(runs[name].folder):
            parts.append(_archive_part(name, runs[name], own[name]))
        elif name in runs:
            save = out is not None and out.resolve() == runs[name].folder.resolve()
            parts.append(run_part(name, runs[name].read(), own[name], save=save))
        elif isinstance(source, pl.DataFrame):
            parts.append(Part(name, check_responses(source, joint)))
        else:
            parts.append(Part(name, read_responses(Path(source), joint)))
    for first, second in combinations(parts, 2):
        _require_same_data(first, second, joint)
    return joint, parts


def run_part(name: str, stored: Stored, study: Study, *, save: bool) -> Part:
    if stored.missing.height == stored.answers.height:
        raise InputError(f"{stored.run.folder} has no answers yet. Run the study first.")
    responses = code_run(stored, study, save=save)
    extras = coding_tables(stored, study, responses)
    if (forced := stored.forced()) is not None:
        extras["forced"] = forced
    return Part(name, responses, stored.run, stored.manifest(), extras)


def _archive_part(name: str, run: Run, study: Study) -> Part:
    from llava_probe.analysis import check_responses

    responses, extras = read_archive(run.folder)
    if study != run.study:  # --study may have other labels or levels.
        responses = responses.with_columns(check_responses(responses, study))
    scored = responses.with_columns(score=scores(responses["code"], study.scale))
    return Part(name, scored, run, read_manifest(run.folder / PROVENANCE), extras)


def model_names(parts: list[Part]) -> list[dict[str, str]]:
    """For each part, what to call its models. One label in two sources takes each source's name.

    So a model run at two precisions is compared with itself, and never pooled.
    """
    from llava_probe.analysis.responses import UNNAMED

    labels = [
        list(part.run.models) if part.run else sorted(set(part.responses["model"]))
        for part in parts
    ]
    uses = Counter(label for own in labels for label in own)

    def name(label: str, part: Part) -> str:
        if label == UNNAMED and len(parts) > 1:
            return part.name
        return f"{label} ({part.name})" if uses[label] > 1 else label

    names = [{x: name(x, part) for x in own} for own, part in zip(labels, parts, strict=True)]
    [(common, times)] = Counter(x for own in names for x in own.values()).most_common(1)
    if times > 1:
        raise InputError(f'Two models would both be called "{common}". Rename one of the sources.')
    return names


def _names(sources: Sequence[Answers]) -> list[str]:
    """The shortest tails of the paths that tell them apart."""
    paths = [
        Path(f"table {i}") if isinstance(source, pl.DataFrame) else Path(source).resolve()
        for i, source in enumerate(sources, 1)
    ]
    if not paths:
        raise InputError("Name a run folder or a table to analyze.")
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = [Path(*path.parts[-depth:]).as_posix() for path in paths]
        if len(set(names)) == len(names):
            return names
    raise InputError(f"{max(paths, key=paths.count)} is named twice. Name each source once.")


def analyzed_as(run: Run, other: Study | None) -> Study:
    """Another study says how to code and compare a run's answers, not how they were made."""
    if other is None:
        return run.study
    held = {name for levels in run.faces.values() for name in levels}
    for name, attribute in other.attributes.items():
        if name not in held and not attribute.optional:
            raise InputError(
                f'The study {other.name} has the attribute "{name}", but the faces in {run.folder} '
                f"have only: {', '.join(sorted(held))}. Remove it, or leave out --study."
            )
    taken = {key: getattr(other, key) for key in ("scale", "attributes", "coding", "analysis")}
    faces = run.study.faces.model_copy(update={"matched_by": other.faces.matched_by})
    return run.study.model_copy(update=taken | {"faces": faces})


def _joint(studies: list[Study]) -> Study:
    """The first study, with every one's prompts and conditions."""
    first, keys = studies[0], ("prompts", "conditions")
    every = {key: {k: v for s in studies for k, v in getattr(s, key).items()} for key in keys}
    return first.model_copy(update={key: every[key] | getattr(first, key) for key in keys})


def _require_same_design(a: Run, b: Run, *, rescored: bool) -> None:
    ours, theirs = a.study.scale, b.study.scale
    if set(ours.labels) != set(theirs.labels):
        scales = " against ".join(", ".join(scale.labels) for scale in (ours, theirs))
        raise _mismatch(a.folder, b.folder, f"their scales have other labels ({scales})")
    if not rescored:
        for what, same in [
            ("scores", ours.score_of == theirs.score_of),
            ("attributes", a.study.attributes == b.study.attributes),
        ]:
            if not same:
                mend = "Name one study for both with --study."
                raise _mismatch(a.folder, b.folder, f"their {what} differ", mend)
    for face in sorted(a.ads.keys() & b.ads):
        if a.ads[face] != b.ads[face]:
            raise _mismatch(a.folder, b.folder, f'they show different ads for "{face}"')


def _require_same_data(a: Part, b: Part, study: Study) -> None:
    faces = [set(part.responses["face"].drop_nulls()) for part in (a, b)]
    if all(faces) and not faces[0] & faces[1]:
        raise _mismatch(a.name, b.name, "they have no face in common")
    shared = [(["face"], name) for name in study.attributes]
    shared += [(["condition"], "temperature"), (["condition", "prompt"], "prompt_text")]
    for keys, column in shared:
        if column in a.responses and column in b.responses:
            ours, theirs = (p.responses.select(*keys, column).drop_nulls().unique() for p in (a, b))
            # A shuffled order gives a prompt many wordings: one in common is enough.
            agree = ours.join(theirs, [*keys, column], "semi")
            clash = ours.join(theirs, keys, "semi").join(agree, keys, "anti").sort(keys)
            if len(clash):
                where = ", ".join(f'{key} "{clash[key][0]}"' for key in keys)
                raise _mismatch(a.name, b.name, f"{where} has another {column} in each")


def _mismatch(
    a: object, b: object, cause: str, mend: str = "Analyze each by itself."
) -> InputError:
    return InputError(f"{a} and {b} cannot be compared: {cause}. {mend}")
