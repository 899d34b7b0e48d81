"""A run folder: what its study asks for, and which stored rows answer that."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from llava_probe.errors import InputError
from llava_probe.files import buffered, read_json, write_json
from llava_probe.hashing import digest
from llava_probe.runs.store import (
    FORCED_IDENTITY,
    FORCED_SCHEMA,
    IDENTITY,
    RECEIPT,
    SCHEMA,
    read_records,
    read_rows,
)
from llava_probe.study import Study
from llava_probe.study.design import expand, forced_conditions, sampling_of
from llava_probe.study.loading import validate
from llava_probe.study.schema import RESPONSE_COLUMNS

if TYPE_CHECKING:
    from llava_probe.backends import Identity

FORMAT = 1
RESULTS = Path("results")
NO_FACE = "no-face"  # The empty ad's name among the ads. No face may have it as its id.
# The parts of a row's key, in order, as a user would call them.
_KEY_PARTS = ("model, revision or precision", "image", "prompt", "sampling or seed")


@dataclass(frozen=True)
class Run:
    """All that run.json needs to name a run's rows, with no model or image at hand."""

    folder: Path
    study: Study
    faces: dict[str, dict[str, str | None]]  # attributes by face
    ads: dict[str, str]  # hash of the pixels by face
    models: dict[str, Identity]
    forcing: list[str]  # the models that give forced choices

    @classmethod
    def open(cls, folder: Path) -> Run:
        if not (folder / "run.json").is_file():
            raise InputError(f"{folder} is not a run folder: it has no run.json.")
        keys = read_manifest(folder / "run.json")
        return cls.of(folder, validate(Study, keys["study"], "run.json"), keys)

    @classmethod
    def of(cls, folder: Path, study: Study, keys: dict[str, Any]) -> Run:
        return cls(folder, study, keys["faces"], keys["ads"], keys["models"], keys["forcing"])

    @property
    def raw(self) -> Path:
        return self.folder / "raw"

    def seen_by(self, model: str) -> Path:
        """The folder of the ads as this model sees them."""
        return self.folder / "seen" / re.sub(r"[/\\]|^\.", "_", model)

    @cached_property
    def attributes(self) -> pl.DataFrame:
        rows = [{"face": face} | levels for face, levels in self.faces.items()]
        return pl.DataFrame(rows, dict.fromkeys(rows[0] if rows else ["face"], pl.String))

    @cached_property
    def planned(self) -> pl.DataFrame:
        """One row for each answer asked for. `ad` names what is shown, and is null for nothing."""
        study, conditions = self.study, self.study.active_conditions
        design = expand(study, list(self.faces))
        sampling = {name: sampling_of(study, c) for name, c in conditions.items()}
        empty = [name for name, c in conditions.items() if c.picture == "no-face"]
        ad = pl.when(pl.col("condition").is_in(empty)).then(pl.lit(NO_FACE)).otherwise("face")
        design = design.with_columns(
            ad=ad,
            temperature=pl.col("condition").replace_strict(
                {n: s.temperature for n, s in sampling.items()}
            ),
        )
        settings = [
            _hashed("ad", self.ads).fill_null(digest(None)),
            _hashed("prompt_text", {text: text for text in design["prompt_text"].unique()}),
            _hashed("condition", {name: [asdict(s), study.seed] for name, s in sampling.items()}),
        ]
        return pl.concat(
            design.with_columns(
                model=pl.lit(label),
                key=pl.concat_str(
                    pl.lit(digest(identity | {"id": None})), *settings, separator="."
                ),
            )
            for label, identity in self.models.items()
        )

    @cached_property
    def planned_choices(self) -> pl.DataFrame:
        """One row for each label whose probability is asked for."""
        study = self.study
        questions = self.planned.filter(
            pl.col("model").is_in(self.forcing),
            pl.col("condition").is_in(forced_conditions(study)),
            ~pl.col("prompt").is_in([name for name, p in study.prompts.items() if p.caption]),
            sample=0,
        )
        # Neither sampling nor seed shapes a probability.
        key = pl.col("key").str.split(".").list.head(len(_KEY_PARTS) - 1).list.join(".")
        labels = pl.DataFrame({"label": study.scale.labels})
        return questions.with_columns(key).join(labels, how="cross", maintain_order="left_right")

    def read(self) -> Stored:
        rows = read_rows(self.raw, SCHEMA, IDENTITY)
        choices = read_rows(self.raw / "forced", FORCED_SCHEMA, FORCED_IDENTITY)
        return Stored(
            self,
            _beside(self.planned, rows.drop("model"), IDENTITY),
            _beside(self.planned_choices, choices, FORCED_IDENTITY),
            rows.join(self.planned, IDENTITY, "anti", nulls_equal=True),
        )

    def write_responses(self, responses: pl.DataFrame) -> None:
        with buffered(self.folder / "responses.parquet") as draft:
            responses.write_parquet(draft)


@dataclass(frozen=True)
class Stored:
    """A run's raw/ folder at one moment."""

    run: Run
    answers: pl.DataFrame  # the planned rows, with a null `job` where one is still to make
    choices: pl.DataFrame  # the same for forced choices
    set_aside: pl.DataFrame  # answers that the present study does not ask for

    @property
    def missing(self) -> pl.DataFrame:
        return self.answers.filter(pl.col("job").is_null())

    @property
    def missing_choices(self) -> pl.DataFrame:
        return self.choices.filter(pl.col("job").is_null())

    @property
    def complete(self) -> bool:
        return self.missing.is_empty() and self.missing_choices.is_empty()

    def responses(self) -> pl.DataFrame:
        """The stored answers, uncoded, each with its face's attributes and any server's receipt."""
        rows = self.answers.drop_nulls("job")
        responses = self._with_attributes(rows.select(c for c in RESPONSE_COLUMNS if c in rows))
        receipts = rows.select(RECEIPT)
        return responses.hstack(receipts) if any(c.count() for c in receipts) else responses

    def forced(self) -> pl.DataFrame | None:
        """Each label's probability as the whole answer, for the questions that have all labels."""
        place = ["model", "condition", "face", "prompt"]
        whole = self.choices.filter(pl.col("job").is_not_null().all().over(place))
        rows = whole.select(*place, "label", "probability")
        return self._with_attributes(rows) if rows.height else None

    def _with_attributes(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(self.run.attributes, "face", "left", maintain_order="left")

    def counts(self) -> pl.DataFrame:
        """By model and condition: answers `stored` and `planned`, and forced choices likewise."""
        place, job = ["model", "condition"], pl.col("job")
        answers = self.answers.group_by(place, maintain_order=True).agg(
            stored=job.count(), planned=pl.len()
        )
        choices = self.choices.group_by(place).agg(
            forced_stored=job.count(), forced_planned=pl.len()
        )
        return _beside(answers, choices, place).fill_null(0)

    def why_set_aside(self) -> dict[str, int]:
        """How many rows were set aside for each reason."""
        place = ["model", *IDENTITY[1:]]
        both = self.set_aside.join(self.run.planned, place, "left", nulls_equal=True, suffix="_now")
        reasons: Counter[str] = Counter()
        for then, now, rows in both.group_by("key", "key_now").len().iter_rows():
            parts = zip(_KEY_PARTS, then.split("."), (now or then).split("."), strict=True)
            changed = " and ".join(name for name, old, new in parts if old != new)
            reasons[f"another {changed}" if now else "not in the present design"] += rows
        return dict(reasons.most_common())

    def manifest(self) -> dict[str, Any]:
        """What run.json says."""
        run, study = self.run, self.run.study
        used = set(self.answers["job"].unique())
        return {
            "format": FORMAT,
            "llava_probe": version("llava-probe"),
            "study": study.model_dump(mode="json"),
            "planned": self.answers.height,
            "stored": self.answers.height - self.missing.height,
            "set_aside": self.set_aside.height,
            "models": run.models,
            "forcing": run.forcing,
            "conditions": {
                n: asdict(sampling_of(study, c)) for n, c in study.active_conditions.items()
            },
            "faces": run.faces,
            "ads": run.ads,
            "jobs": [
                {key: value for key, value in record.items() if key != "study"}
                for job, record in read_records(run.raw).items()
                if job in used
            ],
        }

    def write_manifest(self) -> None:
        write_json(self.run.folder / "run.json", self.manifest())

    def write_forced(self) -> None:
        path = self.run.folder / "forced_choice.parquet"
        if (forced := self.forced()) is None:
            path.unlink(missing_ok=True)
        else:
            with buffered(path) as draft:
                forced.write_parquet(draft)


def folder_of(study: Study, out: str | Path | None) -> Path:
    """Where a study runs. Refuses a folder that is another program's, or a later version's."""
    folder = Path(out or RESULTS / study.name).expanduser()
    if (folder / "run.json").exists():
        read_manifest(folder / "run.json")
    return folder


def read_manifest(path: Path) -> dict[str, Any]:
    keys: dict[str, Any] = read_json(path)
    if not isinstance(keys, dict) or "format" not in keys:
        raise InputError(f"{path} was not written by llava-probe. Use another folder.")
    if keys["format"] != FORMAT:
        raise InputError(
            f"{path.parent} is in run format {keys['format']}, and this version reads format "
            f"{FORMAT}. Upgrade llava-probe."
        )
    return keys


def _beside(planned: pl.DataFrame, rows: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    return planned.join(rows, on, "left", nulls_equal=True, maintain_order="left")


def _hashed(column: str, values: dict[str, Any]) -> pl.Expr:
    hashes = {name: digest(value) for name, value in values.items()}
    return pl.col(column).replace_strict(hashes, return_dtype=pl.String)
