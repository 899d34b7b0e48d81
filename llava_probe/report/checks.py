"""What limits the results, and how far the coding has been checked."""

from collections.abc import Iterator

import polars as pl

from llava_probe.report.contents import Contents, Tables
from llava_probe.report.wording import distinct, listing, number, percent
from llava_probe.stimuli import faces_note

LEAST_AGREEMENT = 0.9
_LEAST_BOUND, _LEAST_COVERAGE = 0.8, 0.9


def cautions(contents: Contents) -> list[str]:
    """What a reader must know before any finding."""
    notes = dict.fromkeys(filter(None, (faces_note(run.study) for run in contents.runs)))
    return [*_limits(contents), *notes, *_unjudged(contents), *_unchecked(contents)]


def coding_checks(tables: Tables) -> Iterator[str]:
    """The judge's exam and each model's audit, in words."""
    for row in _rows(tables, "judge").to_dicts():
        where = f" of {row['run']}" if "run" in row else ""
        outcome = f"It coded {row['answers_coded']:,} answers" if row["used"] else "It was not used"
        exam = "sat no exam"
        if row["exam_agreement"] is not None:
            exam = (
                f"agreed with {percent(row['exam_agreement'])} of its exam’s "
                f"{row['exam_answers']:,} answers; the pass mark is {percent(row['pass_mark'])}"
            )
        yield f"The judge{where}, {row['judge']}, {exam}. {outcome}."
    for row in _rows(tables, "audit", attribute="all", level="all").to_dicts():
        ends = f"95% CI {percent(row['ci_low'])} to {percent(row['ci_high'])}"
        kappa = "" if row["kappa"] is None else f", κ = {number(row['kappa'])}"
        yield (
            f"In an audit of {row['n']:,} answers from {row['model']}, the codes agreed with the "
            f"auditor’s {percent(row['agreement'])} of the time ({ends}{kappa})."
        )


def _rows(tables: Tables, name: str, **where: str) -> pl.DataFrame:
    return tables[name].filter(True, **where) if name in tables else pl.DataFrame()


def _limits(contents: Contents) -> Iterator[str]:
    for run in contents.runs:
        stored, planned = run.manifest["stored"], run.manifest["planned"]
        if stored < planned:
            yield (
                f"The run {run.name} is unfinished: it holds {stored:,} of {planned:,} "
                "planned answers. Every number here may change. Run it again to resume."
            )
    from_runs = [name for run in contents.runs for name in run.names.values()]
    bare = contents.responses.filter(~pl.col("model").is_in(from_runs))
    sizes = bare.group_by("model", "condition", "face", "prompt").len()
    whole = pl.len() == pl.col("face").n_unique() * pl.col("prompt").n_unique()
    even = sizes.group_by("model", "condition").agg(even=whole & (pl.col("len").n_unique() == 1))
    if uneven := sorted(set(even.filter(~pl.col("even"))["model"])):
        yield (
            f"For {listing(uneven)}, some faces and prompts have fewer answers than others. If the "
            "run is unfinished, these numbers may change; if refusals were removed, the refusal "
            "rates and bounds are too low."
        )
    warnings = (job.get("warning") for run in contents.runs for job in run.manifest["jobs"])
    yield from dict.fromkeys(filter(None, warnings))
    if not contents.responses["face"].count():
        yield "No answer is about a face, so there is no effect to estimate."


def _unjudged(contents: Contents) -> Iterator[str]:
    if contents.responses["code"].is_in(["ambiguous", "no_label"]).any():
        for row in _rows(contents.tables, "judge").to_dicts():
            if not row["used"]:
                failed = (
                    row["exam_agreement"] is not None and row["exam_agreement"] < row["pass_mark"]
                )
                why = (
                    "failed its exam" if failed else "has not read the answers (see the run’s log)"
                )
                yield f"The judge {row['judge']} {why}, so its run is coded by the rules alone."


def _unchecked(contents: Contents) -> Iterator[str]:
    overall = _rows(contents.tables, "audit", attribute="all", level="all").to_dicts()
    for row in overall:
        if row["agreement"] < LEAST_AGREEMENT:
            yield (
                f"The audit agreed with only {percent(row['agreement'])} of the codes for "
                f"{row['model']}. See “audit_confusion”, and mend the coding before you rely on "
                "these numbers."
            )
        elif row["ci_low"] < _LEAST_BOUND or row["coverage"] < _LEAST_COVERAGE:
            yield (
                f"The audit of {row['model']} is too small to vouch for its coding: "
                f"n = {row['n']}, standing for {percent(row['coverage'])} of its answers."
            )
    models = distinct(contents.tables["refusals"], "model")
    if unchecked := [model for model in models if model not in {row["model"] for row in overall}]:
        how = "with “llava-probe audit”" if contents.runs else "against the answers"
        yield (
            f"The coding has not been checked for {listing(unchecked)}. Before you publish, check "
            f"a sample of the codes {how}."
        )
