"""Having a judge sit its exam and give its verdicts, and keeping both.

Verdicts are appended to a folder as answers are to raw/, so no text is judged twice. Beside them
lies the result of the judge's last exam, which lets analysis apply them with no model at hand.
"""

import logging
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path, PureWindowsPath

import polars as pl

from llava_probe.backends import Backend, Identity, backend_for
from llava_probe.coding.judge import PASS_MARK, Brief, read_exam, texts_to_judge, with_verdicts
from llava_probe.errors import NO_ROOM, DeviceLost, InputError
from llava_probe.files import read_json, write_json
from llava_probe.hashing import digest
from llava_probe.runs.generation import Progress
from llava_probe.runs.setup import settle
from llava_probe.runs.store import Writer, read_rows
from llava_probe.study import Study
from llava_probe.study.coding import Coding
from llava_probe.study.models import LocalModel, Model

log = logging.getLogger(__name__)

# `key` hashes the judge's identity and the prompt; `probabilities` follow the brief's codes.
_SCHEMA = pl.Schema({"key": pl.String(), "text": pl.String(), "probabilities": pl.List(pl.Float64)})


@dataclass(frozen=True)
class Exam:
    identity: Identity
    answers: int
    agreement: float

    @property
    def passed(self) -> bool:
        return self.agreement >= PASS_MARK


@dataclass(frozen=True)
class Judge:
    model: Model
    coding: Coding
    brief: Brief
    raw: Path

    @classmethod
    def of(cls, study: Study, raw: Path) -> "Judge | None":
        model = study.coding.judge
        return cls(model, study.coding, Brief(study.scale), raw) if model else None

    def work(self, coded: pl.DataFrame, progress: Progress | None) -> None:
        """Sit the exam, and on passing give the verdicts that the rules' table lacks.

        A judge is a second opinion: if a local one fails, the answers keep the rules' codes.
        """
        texts = texts_to_judge(coded, self.coding).drop_nulls()
        if texts.is_empty():
            return
        try:
            questions = read_exam(self.coding, self.brief)
            identity = settle(self.raw, self.model)
            with closing(backend_for(self.model, self.raw)) as backend:
                if self._sit(backend, identity, questions, progress).passed:
                    self._ask(backend, identity, texts, "verdicts", progress)
        except Exception as error:
            if not isinstance(self.model, LocalModel) or _stops_the_run(error):
                raise
            log.warning(
                "The judge %s could not work. %s\nTo go without it, write `judge = false` under "
                "[coding] in the study.",
                self.model.label,
                error if isinstance(error, InputError) else repr(error),
            )

    def apply(self, coded: pl.DataFrame) -> pl.DataFrame:
        """The rules' table with the stored verdicts. Loads no model.

        They are applied all or not at all, so that every face and condition is coded alike.
        """
        texts, exam = texts_to_judge(coded, self.coding), self._last_exam()
        if texts.drop_nulls().is_empty():
            return coded
        if exam and not exam.passed:
            log.warning(
                "The judge %s scored %.1f%% in its exam, under the pass mark of %.0f%%, and is "
                "not used.",
                *(self.model.label, 100 * exam.agreement, 100 * PASS_MARK),
            )
            return coded
        found = self._stored(exam.identity) if exam else {}
        if waiting := sum(text not in found for text in texts.drop_nulls()):
            log.warning(
                "All codes are the rules': the judge %s has yet to read %s answers. "
                "`llava-probe code` has it do so.",
                *(self.model.label, f"{waiting:,}"),
            )
            return coded
        return with_verdicts(coded, texts, found, self.brief)

    def table(self, responses: pl.DataFrame) -> pl.DataFrame:
        """One row. The exam's columns are null if the judge has not sat it."""
        exam, answers_coded = self._last_exam(), int((responses["coder"] == "judge").sum())
        return pl.select(
            judge=pl.lit(self.model.label),
            revision=pl.lit(exam and exam.identity.get("revision"), pl.String),
            exam_answers=pl.lit(exam and exam.answers, pl.Int64),
            exam_agreement=pl.lit(exam and exam.agreement, pl.Float64),
            pass_mark=PASS_MARK,
            used=answers_coded > 0,
            answers_coded=pl.lit(answers_coded, pl.Int64),
        )

    def _sit(
        self, backend: Backend, identity: Identity, exam: pl.DataFrame, progress: Progress | None
    ) -> Exam:
        found = self._ask(backend, identity, exam["text"], "exam", progress)
        verdicts = [(self.brief.verdict(found[text]), code) for text, code in exam.iter_rows()]
        right = sum(bool(verdict and verdict[0] == code) for verdict, code in verdicts)
        result = Exam(identity, exam.height, right / exam.height)
        write_json(self._exam_file, asdict(result))
        if result.passed:
            log.info("The judge %s passed its exam: %d of %d.", self.model.label, right, len(exam))
        return result

    def _ask(
        self,
        backend: Backend,
        identity: Identity,
        texts: Iterable[str],
        task: str,
        progress: Progress | None,
    ) -> dict[str, list[float]]:
        """The probabilities of every text so far, after asking for those not yet stored."""
        found, key = self._stored(identity), self._key(identity)
        new = sorted(set(texts) - found.keys())
        if not new:
            return found

        def record() -> dict[str, object]:
            brief = {"prompt": self.brief.prompt("..."), "codes": self.brief.codes}
            return {"judge": self.model.label, "identity": identity} | brief | backend.provenance()

        prompts, done = [self.brief.prompt(text) for text in new], 0
        with (
            Writer(self._folder, record) as writer,
            closing(backend.choose(identity, prompts, self.brief.codes)) as batches,
        ):
            for batch in batches:
                writer.append(
                    {"key": key, "text": new[i], "probabilities": p} for i, p in batch.items()
                )
                done += len(batch)
                if progress:
                    progress(f"{self.model.label} ({task})", done, len(new))
        return self._stored(identity)  # Read back: a job beside this one may have come first.

    def _stored(self, identity: Identity) -> dict[str, list[float]]:
        rows = read_rows(self._folder, _SCHEMA, ["key", "text"]).filter(key=self._key(identity))
        return dict(rows.select("text", "probabilities").iter_rows())

    def _key(self, identity: Identity) -> str:
        # A checkpoint's folder may be renamed: its revision says what it holds.
        return digest(identity | {"id": None}, self.brief.prompt(""), self.brief.codes)

    def _last_exam(self) -> Exam | None:
        return Exam(**read_json(self._exam_file)) if self._exam_file.exists() else None

    @property
    def _folder(self) -> Path:
        return self.raw / "verdicts"

    @property
    def _exam_file(self) -> Path:
        """Named by what the study says of the judge, which needs no checkpoint to know.

        Of a path only the last part counts, so that a run can move to another machine.
        """
        ends = [PureWindowsPath(path).name for path in (self.model.id, self.coding.exam or "")]
        name = digest(*ends, self.model.revision, self.brief.prompt(""))
        return self._folder / "exams" / f"{name}.json"


def _stops_the_run(error: BaseException | None) -> bool:
    """A lost GPU, a full disk or a signal, even one that a library has wrapped in its own error."""
    if error is None:
        return False
    own = isinstance(error, DeviceLost) or getattr(error, "errno", None) in NO_ROOM
    return own or not isinstance(error, Exception) or _stops_the_run(error.__context__)
