"""What the commands print, what they import, and how they refuse."""

import re
import shutil

import pytest

from llava_probe.cli import terminal
from tests.cli.helpers import cli, fresh
from tests.engine.helpers import edited
from tests.runs.helpers import write_study

IMPORTS = "import atexit, sys; atexit.register(lambda: print('imported:', *sys.modules))"


@pytest.fixture(scope="module")
def half_done(twins, tmp_path_factory):
    """A folder with a study, and half of its run in results/."""
    folder = tmp_path_factory.mktemp("half")
    said = cli("run", write_study(folder, twins["llava"]), "--shard", "0/2", cwd=folder)
    (folder / "log").write_text(said)
    return folder


@pytest.fixture
def folder(half_done, tmp_path):
    return shutil.copytree(half_done, tmp_path / "copy")


def test_a_log_file_gets_plain_timed_lines(half_done):
    said = (half_done / "log").read_text()
    assert re.search(r"^\d\d:\d\d:\d\d twin: (\d+)/\1 answers", said, re.MULTILINE)
    assert "whichever shard ends last" in said
    assert not re.search("[\r\x1b]", said)


def test_time_left_follows_the_recent_rate(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(terminal, "monotonic", lambda: clock[0])
    with terminal.ProgressDisplay() as show:
        for clock[0] in range(300):
            show("m", 1000 + 2 * clock[0] + 10 * min(clock[0], 100), 3000)
    lines = re.findall(
        r"([\d,]+)/3,000 answers, ([\d.]+)/s, 0:(\d+):(\d+)", capsys.readouterr().err
    )
    assert lines[0][1] == "12.0"  # The first burst took an unknown time, and does not count.
    done, rate, minutes, seconds = lines[-1]
    assert rate == "2.0"
    assert 60 * int(minutes) + int(seconds) == (3000 - int(done.replace(",", ""))) / 2


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["status"]])
def test_help_and_status_import_nothing_heavy(half_done, arguments):
    done = fresh(IMPORTS, *arguments, cwd=half_done)
    assert done.returncode == 0, done.stderr
    heavy = {"torch", "transformers", "statsmodels", "scipy", "matplotlib", "openai"}
    assert not heavy & set(done.stdout.partition("imported:")[2].split())


def test_status_counts_by_model_and_condition_however_the_run_is_named(half_done):
    said = cli("status", cwd=half_done)
    stored = sum(
        p.read_bytes().count(b'"condition": "main"') for p in half_done.glob("*/*/raw/*.jsonl")
    )
    assert 0 < stored < 48
    assert re.search(rf"^twin +main +{stored}/48 +{stored // 12 * 10}/40$", said, re.MULTILINE)
    for name in ("study.toml", "results/study"):
        assert cli("status", name, cwd=half_done) == said


def test_plan_shows_what_is_left_and_writes_nothing(folder):
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    said = cli("plan", "study.toml", cwd=folder)
    assert "4 faces (in 1 matched sets) × 4 prompts × 3 samples" in said
    assert cli("status", cwd=folder).partition("\n")[2] in said
    assert "Nothing to fetch." in said
    changed = cli("plan", "study.toml", "--dtype", "float16", cwd=folder)
    assert "would be set aside (another model, revision or precision)" in changed
    assert "0 of 120 answers are stored" in changed
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_rerun_with_nothing_to_do_imports_no_torch(folder):
    done = fresh(IMPORTS, "generate", "study.toml", "--shard", "0/2", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "torch" not in done.stdout.split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run lava", 'Did you mean "llava"?'),
        ("run study.toml --shard 2", "I/N"),
        ("run study.toml --shard 2/2", "0 <= I < N"),
        ("run study.toml --conditions man", 'Did you mean "main"?'),
        ("run study.toml --out study.toml", "study.toml"),
        ("run study.toml --model .", "has no config.json"),
        ("run study.toml --samples 1000000", "the limit is 20,000,000"),
        ("plan study.toml --samples 1000000", "the limit is 20,000,000"),
        ("status .", "not a run folder"),
        ("status demo", "No job has begun"),
        ("job study.toml", "not a Slurm job"),
    ],
)
def test_bad_input_exits_2_with_one_message(folder, arguments, message, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    said = cli(*arguments.split(), cwd=folder, status=2)
    assert message in said
    assert said.count("\n") == 1


def test_every_fault_of_the_faces_is_named_by_row_before_a_model_is_sought(folder):
    ads = sorted(folder.glob("results/study/ads/*.png"))
    (folder / "broken.png").write_bytes(ads[0].read_bytes()[:500])
    (folder / "faces.csv").write_text(
        "face,file,race,gender\n"
        f"a,{ads[0]},Black,man\nb,{ads[0]},Black,man\nc,absent.png,White,man\n"
        f"d,broken.png,White,man\n../e,{ads[1]},\x1b[2JWhite,man\n"
    )
    said = cli("run", "study.toml", "--faces", "faces.csv", "--model", ".", cwd=folder, status=2)
    assert re.findall(r"faces\.csv, row (\d)", said) == list("34566")
    assert r'race "\x1b[2JWhite"' in said


def test_a_faulty_survey_is_refused_before_any_answer_is_made(twins, tmp_path):
    study = write_study(tmp_path, twins["llava"], top='analysis.survey.source = "absent.csv"')
    for command in ("plan", "run"):
        assert "absent.csv" in cli(command, study, cwd=tmp_path, status=2)
    assert not (tmp_path / "results").exists()


def test_a_checkpoints_own_code_never_runs_unasked(twins, folder):
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    edited(twins["llava"], folder / "m", "config.json", lambda keys: keys.update(own))
    (folder / "m" / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    for command in ("plan", "run"):
        assert "trust_remote_code = true" in cli(
            command, "study.toml", "--model", "m", cwd=folder, status=2
        )
    assert not (folder / "ran").exists()
