"""What a run keeps of its audits, in raw/audit/: each sample's design, and the person's codes.

Analysis reads only these, so a sheet that is half edited, moved or lost changes no report.
"""

import logging
from pathlib import Path

import polars as pl

from llava_probe.coding.agreement import agreement_table, confusion_table
from llava_probe.hashing import digest
from llava_probe.runs.store import Writer, read_rows
from llava_probe.study import Study
from llava_probe.study.schema import NON_LABELS

log = logging.getLogger(__name__)

_ANSWER = ("model", "condition", "face", "prompt", "sample", "text")
_SAMPLES = pl.Schema(
    {"item": pl.String, "model": pl.String, "stratum": pl.String, "population": pl.Int64}
)
_CODES = pl.Schema({"item": pl.String, "audited": pl.String})


def with_items(responses: pl.DataFrame) -> pl.DataFrame:
    """Name each answer in a way that says nothing of it, and that Excel takes for no number."""
    items = [f"x{digest(*answer)[:12]}" for answer in responses.select(_ANSWER).iter_rows()]
    return responses.with_columns(item=pl.Series(items, dtype=pl.String))


def save_sample(raw: Path, sample: pl.DataFrame, record: dict[str, object]) -> None:
    with Writer(raw / "audit" / "samples", lambda: record) as writer:
        writer.append(sample.select("item", "model", "population", stratum="code").to_dicts())


def read_samples(raw: Path) -> pl.DataFrame:
    """The items of every sample, each of which is one `job`."""
    return read_rows(raw / "audit" / "samples", _SAMPLES, ["job", "item"])


def save_codes(raw: Path, codes: dict[str, str], record: dict[str, object]) -> None:
    """Keep the codes that are new or changed. An item's earlier codes stay on disk."""
    before = dict(_read_codes(raw).iter_rows())
    new = {item: code for item, code in codes.items() if before.get(item) != code}
    if changed := len(new.keys() & before.keys()):
        log.info("%d of these codes replace ones that were read earlier.", changed)
    with Writer(raw / "audit" / "codes", lambda: record) as writer:
        writer.append({"item": item, "audited": code} for item, code in new.items())


def _read_codes(raw: Path) -> pl.DataFrame:
    rows = read_rows(raw / "audit" / "codes", _CODES, ["job", "item"])
    return rows.unique("item", keep="last", maintain_order=True).drop("job")


def audit_tables(raw: Path, study: Study, responses: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The person's codes against the present ones; nothing until a sheet has been read."""
    codes = [*study.scale.labels, *NON_LABELS]
    given = read_samples(raw).join(_read_codes(raw), "item", maintain_order="left")
    if given.is_empty() or not given["audited"].is_in(codes).all():  # Made for another scale.
        return {}
    # The strata are those of the draw, so the weights hold however the codes have changed since.
    given = given.with_columns(
        weight=pl.col("population") / pl.len().over("job", "model", "stratum")
    )
    answers = with_items(responses.select(*_ANSWER, "code"))
    levels = {name: attribute.levels for name, attribute in study.attributes.items()}
    # Attributes go under a prefix, since one of them may be called "item" or "weight".
    groups = responses.select(pl.col(a).alias(f":{a}") for a in levels if a in responses.columns)
    audited = given.join(answers.hstack(groups), ["model", "item"], maintain_order="left")
    if audited.is_empty():
        return {}
    audited = pl.concat(_widest_sample(rows, responses) for rows in audited.partition_by("model"))
    table = agreement_table(audited, {f":{name}": listed for name, listed in levels.items()})
    covered = audited.group_by("model").agg(pl.col("weight").sum())
    covered = covered.join(responses["model"].value_counts(), "model")
    coverage = dict(covered.select("model", (pl.col("weight") / pl.col("count")).round(6)).rows())
    return {
        "audit": table.with_columns(
            pl.col("attribute").str.strip_prefix(":"),
            coverage=pl.col("model").replace_strict(coverage, return_dtype=pl.Float64),
        ),
        "audit_confusion": confusion_table(audited, codes),
    }


def _widest_sample(audited: pl.DataFrame, responses: pl.DataFrame) -> pl.DataFrame:
    """Of one model's samples, the one that stands for most answers, then the best coded."""
    model = audited["model"][0]
    best = max(audited.partition_by("job"), key=lambda s: (round(sum(s["weight"])), s.height))
    covered, answers = round(sum(best["weight"])), responses.filter(model=model).height
    if covered < answers:
        log.warning(
            "The audit of %s stands for %s of its %s answers: part of the sheet is still blank, "
            "or the run has changed since it was drawn.",
            *(model, f"{covered:,}", f"{answers:,}"),
        )
    return best
