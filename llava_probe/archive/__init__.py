"""A replication archive: what a journal asks for, and nothing that is private."""

import shutil
from pathlib import Path

import polars as pl

from llava_probe.archive.documents import write_documents
from llava_probe.archive.portable import portable_manifest, portable_table, write_study
from llava_probe.errors import InputError
from llava_probe.files import new_folder, write_json
from llava_probe.hashing import file_sha256
from llava_probe.runs.archived import ANSWERS, DATA, EXTRAS, PROVENANCE
from llava_probe.runs.folder import Run
from llava_probe.runs.results import analyze
from llava_probe.runs.sources import read_sources
from llava_probe.study import Source, Study
from llava_probe.study.schema import PROMPT_FEATURES
from llava_probe.tables import write_table


def export(
    run: str | Path,
    *,
    out: str | Path | None = None,
    study: Source | None = None,
    images: bool = False,
) -> Path:
    """Write a run's archive to a new folder, by default RUN-archive, and return the folder.

    Only with `images` does it hold the ads, and so the faces. `study` is as for `analyze`.
    """
    folder = Path(run).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"{run} is not a run folder. Name one, such as results/demo.")
    target = Path(out or f"{folder}-archive").expanduser()
    with new_folder(target) as draft:
        chosen, [part] = read_sources([folder], study)
        assert part.run
        answers = _with_prompt_features(portable_table(part.responses), chosen)
        for suffix in (".csv", ".parquet", ".dta"):
            write_table(answers, draft / DATA / f"{ANSWERS}{suffix}")
        for key, table in part.extras.items():
            for suffix in (".csv", ".parquet"):
                write_table(portable_table(table), draft / DATA / f"{EXTRAS[key]}{suffix}")
        write_json(draft / PROVENANCE, portable_manifest(part.manifest))
        write_study(chosen, part.run, draft, images=images)
        if images:
            _copy_images(part.run, draft)
        results = analyze(draft, out=draft)  # So the archive is sure to hold all that they need.
        write_documents(draft, chosen, results, part.manifest, images=images)
        _write_checksums(draft)
    return target


def _with_prompt_features(answers: pl.DataFrame, study: Study) -> pl.DataFrame:
    """The mixed models take these as terms, so other programs need them as columns."""
    return answers.with_columns(
        pl.col("prompt")
        .is_in([name for name, prompt in study.prompts.items() if getattr(prompt, feature)])
        .cast(pl.Int32)
        .alias(feature)
        for feature in PROMPT_FEATURES
    )


def _copy_images(run: Run, archive: Path) -> None:
    """Only the present study's: the run may also have those of faces that it has dropped."""
    for folder in [run.folder / "ads", *map(run.seen_by, run.models)]:
        for path in folder.glob("*.png"):
            if path.stem in run.ads:
                copy = archive / path.relative_to(run.folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)


def _write_checksums(archive: Path) -> None:
    files = sorted(path for path in archive.rglob("*") if path.is_file())
    lines = [f"{file_sha256(path)}  {path.relative_to(archive).as_posix()}\n" for path in files]
    (archive / "SHA256SUMS").write_bytes("".join(lines).encode())
