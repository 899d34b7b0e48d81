"""From tables of results to files: CSV and LaTeX tables, figures, and one HTML page."""

import re
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import matplotlib.style

from llava_probe.errors import InputError
from llava_probe.files import replacing
from llava_probe.report.charts import CHARTS, draw_all
from llava_probe.report.checks import cautions
from llava_probe.report.contents import Contents, RunRecord
from llava_probe.report.display import CAPTIONS, paper_tables
from llava_probe.report.drawing import STYLE
from llava_probe.report.findings import findings
from llava_probe.report.latex import to_latex
from llava_probe.report.page import render_page, shows_faces
from llava_probe.tables import write_table

__all__ = ["Contents", "RunRecord", "cautions", "findings", "shows_faces", "write_report"]

PAGE, FIRST = "report.html", "tables/effects.csv"
# Every file that a report may have. Knowing them, it needs no list that two writers could race on.
_OURS = re.compile(
    rf"tables/({'|'.join(CAPTIONS)})\.(csv|tex)"
    rf"|figures/({'|'.join(chart.draw.__name__ for chart in CHARTS)})(_\d+)?\.(png|pdf)"
    rf"|{re.escape(PAGE)}"
)


def write_report(out: Path, contents: Contents, *, images: bool = True) -> Path:
    """Write tables/, figures/ and the page, whose path is returned. Each file is replaced whole.

    Without `images`, the page shows no face.
    """
    before = _report_files(out)
    if before and not (out / FIRST).exists() and not (out / "run.json").exists():
        raise InputError(f"The report would replace {out / before[0]}. Choose another folder.")
    tables = contents.tables | paper_tables(contents.tables, contents.study)
    filled = {name: table for name, table in tables.items() if len(table) or name == "effects"}

    # Make everything first, so that a failure leaves the last report whole.
    files = {f"tables/{n}.tex": to_latex(t, CAPTIONS[n]).encode() for n, t in filled.items()}
    charts = []
    with matplotlib.style.context(["default", STYLE]):
        for name, chart, figure in draw_all(tables, contents.study):
            png, pdf = BytesIO(), BytesIO()
            figure.savefig(png, format="png")
            figure.set_layout_engine("none")  # Laying out is the slow part, and is done.
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            files |= {f"figures/{name}.png": png.getvalue(), f"figures/{name}.pdf": pdf.getvalue()}
            charts.append((chart, png.getvalue()))
    files[PAGE] = render_page(replace(contents, tables=tables), charts, images=images).encode()

    sheets = {FIRST: tables["effects"]} | {f"tables/{n}.csv": t for n, t in filled.items()}
    for name in set(before) - set(sheets) - set(files):
        (out / name).unlink(missing_ok=True)
    for name, table in sheets.items():
        write_table(table, out / name)
    for name, content in files.items():
        with replacing(out / name) as draft:
            draft.write_bytes(content)
    return out / PAGE


def _report_files(out: Path) -> list[str]:
    paths = [*out.glob("tables/*"), *out.glob("figures/*"), *out.glob(PAGE)]
    return sorted(filter(_OURS.fullmatch, (path.relative_to(out).as_posix() for path in paths)))
