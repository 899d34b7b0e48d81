"""What limits the results, and how far the coding has been checked."""

from collections.abc import Iterator

import polars as pl

from llava_probe.report.contents import Contents, Tables
from llava_probe.report.wording import distinct, listing, number, percent
from llava_probe.stimuli import faces_note

LEAST_AGREEMENT = 0.9


def cautions(contents: Contents) -> list[str]:
    """What a reader must know before any finding."""
    notes = dict.fromkeys(filter(None, (faces_note(run.study) for run in contents.runs)))
    return [*_limits(contents), *notes, *_unchecked(contents)]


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


def _unchecked(contents: Contents) -> Iterator[str]:
    overall = _rows(contents.tables, "audit", attribute="all", level="all").to_dicts()
    audited = {row["model"]: row["agreement"] for row in overall}
    for model, agreement in audited.items():
        if agreement < LEAST_AGREEMENT:
            yield (
                f"The audit agreed with only {percent(agreement)} of the codes for {model}. See "
                "“audit_confusion”, and mend the coding before you rely on these numbers."
            )
    models = distinct(contents.tables["refusals"], "model")
    if unchecked := [model for model in models if model not in audited]:
        yield (
            f"The coding has not been checked for {listing(unchecked)}. Before you publish, check "
            "a sample of the codes with “llava-probe audit”."
        )
