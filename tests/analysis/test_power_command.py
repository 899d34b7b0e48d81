import pytest
from typer.testing import CliRunner

from llava_probe.cli import app
from llava_probe.errors import InputError
from tests.analysis.helpers import DATA


def run(*arguments):
    output = CliRunner().invoke(app, ["power", *arguments], catch_exceptions=False).output
    return [line.split() for line in output.splitlines()]


def test_stated_variances():
    # Two groups with a standard deviation of one effect need 17 each, by Cohen's tables.
    lines = run("--effect", "1", "--face-variance", "1", "--residual-variance", "0")
    assert ["gender[woman]", "1", "36", "144", "83%"] in lines


def test_a_pilot_with_the_papers_variances_needs_the_papers_faces():
    lines = run(str(DATA / "paper_like.csv"))
    assert ["gender[woman]", "50", "40", "8,000"] in [line[:4] for line in lines]
    with pytest.raises(InputError, match="not both"):
        run(str(DATA / "paper_like.csv"), "--face-variance", "1")
