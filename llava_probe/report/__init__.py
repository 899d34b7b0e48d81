"""From tables of results to files: CSV and LaTeX tables, figures, and one HTML page."""

import json
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib.style
import polars as pl

from llava_probe.errors import InputError
from llava_probe.files import replacing
from llava_probe.report.display import CAPTIONS, paper_tables
from llava_probe.report.drawing import STYLE
from llava_probe.report.figures import Chart, draw_all
from llava_probe.report.findings import findings
from llava_probe.report.latex import to_latex
from llava_probe.report.methods import cautions
from llava_probe.report.page import render_page
from llava_probe.study import Study
from llava_probe.tables import write_table

__all__ = ["cautions", "findings", "write_report"]

# Lists what the last report wrote, so that the next removes its own leftovers and nobody else's.
MANIFEST = ".report-files.json"


def write_report(
    out: Path,
    responses: pl.DataFrame,
    tables: dict[str, pl.DataFrame],
    study: Study,
    run: dict[str, Any] | None = None,
    *,
    images: bool = True,
) -> None:
    """Write tables/, figures/ and report.html. Without `images`, the page shows no face."""
    tables = tables | paper_tables(tables, study)
    try:
        written = _write_tables(out / "tables", tables)
        charts, drawn = _write_figures(out / "figures", tables, study)
        page = render_page(responses, tables, study, run, charts, out if images else None)
        _write(out / "report.html", page.encode())
        _remove_stale(out, [*written, *drawn])
    except OSError as error:
        raise InputError(f"Cannot write the report in {out}: {error.strerror or error}.") from None


def _write_tables(folder: Path, tables: dict[str, pl.DataFrame]) -> list[Path]:
    paths = []
    for name, table in tables.items():
        if len(table) or name == "effects":
            csv, tex = folder / f"{name}.csv", folder / f"{name}.tex"
            write_table(table, csv)
            _write(tex, to_latex(table, CAPTIONS.get(name, name)).encode())
            paths += [csv, tex]
    return paths


def _write_figures(
    folder: Path, tables: dict[str, pl.DataFrame], study: Study
) -> tuple[list[tuple[Chart, bytes]], list[Path]]:
    charts, paths = [], []
    with matplotlib.style.context(["default", STYLE]):
        for name, chart, figure in draw_all(tables, study):
            png, pdf = BytesIO(), BytesIO()
            figure.savefig(png, format="png")
            figure.set_layout_engine("none")  # Laying out is the slow part, and is done.
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            for suffix, content in ((".png", png), (".pdf", pdf)):
                paths.append(folder / f"{name}{suffix}")
                _write(paths[-1], content.getvalue())
            charts.append((chart, png.getvalue()))
    return charts, paths


def _remove_stale(out: Path, written: list[Path]) -> None:
    manifest, now = out / MANIFEST, [path.relative_to(out).as_posix() for path in written]
    before = json.loads(manifest.read_bytes()) if manifest.exists() else []
    for path in [*out.glob("tables/*"), *out.glob("figures/*")]:
        if (name := path.relative_to(out).as_posix()) in before and name not in now:
            path.unlink(missing_ok=True)
    _write(manifest, json.dumps(now).encode())


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)
