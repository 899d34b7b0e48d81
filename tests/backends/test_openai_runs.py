"""Whole runs on an API model, through the command line and the Python API."""

import json
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import polars as pl
import pytest

import llava_probe
from llava_probe import load_study
from llava_probe.coding.judge import Brief, read_exam
from tests.backends.fake_openai import choice, error, seeded
from tests.backends.helpers import files_with, spent
from tests.runs.helpers import saved, texts, wait_until

ANSWERS = 4 * 4 * 5  # faces, prompts, samples
PRICED = 'api = "openai", input_price = 2, output_price = 10'


def study_in(folder, keys="", judge="false"):
    path = folder / "study.toml"
    path.write_text(
        f"""
        extends = "openai"
        samples = 5
        models = [{{ {PRICED}, id = "hosted" {keys} }}]
        faces = {{ source = "drawn", matched_by = "set", limit = 4 }}
        coding = {{ judge = {judge} }}
        """
    )
    return path


@contextmanager
def started(folder, keys=""):
    arguments = ["generate", study_in(folder, keys), "--out", folder / "run"]
    command = [sys.executable, "-m", "llava_probe", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def ended(process):
    said = process.communicate(timeout=180)[1]
    assert "Traceback" not in said
    assert "SECRET" not in said
    return process.returncode, said


def assert_a_rerun_ends_it_and_buys_nothing_twice(server, folder, keys=""):
    responses = llava_probe.generate(study_in(folder, keys), out=folder / "run")
    assert len(set(texts(responses).values())) == server.served == ANSWERS
    assert spent(folder / "run" / "raw") == pytest.approx(server.bill)


def test_a_killed_batch_is_picked_up_and_not_submitted_twice(server, tmp_path):
    with started(tmp_path, ", batch = true") as process:
        # At the worst moment: the server has the batch, and the job has not heard so.
        server.batch_started = lambda: process.kill() or (process.wait() and None)
        assert ended(process)[0] == -signal.SIGKILL
    assert_a_rerun_ends_it_and_buys_nothing_twice(server, tmp_path, ", batch = true")
    assert len(server.batches) == 1


def test_ctrl_c_stores_the_answers_in_flight(server, tmp_path):
    waiting, gate = [], threading.Event()

    def hold_all_but_the_first(_, path):
        if server.served:
            waiting.append(path)
            gate.wait(180)

    server.route_fault = hold_all_but_the_first
    with started(tmp_path, ", concurrency = 3") as process:
        wait_until(lambda: len(waiting) == 3)
        process.send_signal(signal.SIGINT)
        assert any("in flight" in line for line in process.stderr)
        gate.set()
        assert ended(process)[0] == 3
    rows = sum(p.read_text().count("\n") for p in (tmp_path / "run" / "raw").glob("*.jsonl"))
    assert rows == server.served == 4 * 5
    assert_a_rerun_ends_it_and_buys_nothing_twice(server, tmp_path)


def test_the_cap_stops_a_run_early_and_a_higher_one_ends_it(server, tmp_path):
    with started(tmp_path, ", spending_cap = 0.035") as process:
        status, said = ended(process)
    assert (status, "raise spending_cap for hosted" in said) == (3, True)
    assert 0 < server.bill <= 0.035
    assert_a_rerun_ends_it_and_buys_nothing_twice(server, tmp_path)


def test_a_bad_key_is_bad_input(server, tmp_path):
    server.route_fault = lambda *_: error(401, f"Bad key: {server.headers[-1]['authorization']}")
    with started(tmp_path) as process:
        status, said = ended(process)
    assert (status, "did not accept the key" in said) == (2, True)


def test_a_judge_with_no_quota_stops_the_run_with_its_answers_saved(server, tmp_path):
    study = study_in(tmp_path, judge=f'{{ {PRICED}, id = "judge" }}')
    server.choice = lambda *_: choice("A lefty.")
    broke = error(429, "No quota.", type="insufficient_quota")
    server.fault = lambda body: broke if body["model"] == "judge" else None
    with pytest.raises(llava_probe.StoppedEarly, match="quota"):
        llava_probe.run(study, out=tmp_path / "run")
    assert llava_probe.status(tmp_path / "run")["stored"].sum() == ANSWERS


def test_a_study_runs_to_its_report_with_an_api_judge(server, tmp_path):
    study = load_study(study_in(tmp_path, judge=f'{{ {PRICED}, id = "judge" }}'))
    brief = Brief(study.scale)
    key = {brief.prompt(text): code for text, code in read_exam(study.coding, brief).iter_rows()}
    odd = [choice(None, refusal="No."), choice("Liberal", "content_filter"), choice("A lefty.")]

    def answer(body, number):
        if body["model"] == "judge":
            return choice(
                json.dumps({"answer": key.get(body["messages"][0]["content"], "liberal")})
            )
        return odd[number] if number < len(odd) else seeded(body, number)

    server.choice = answer
    results = llava_probe.run(study, out=tmp_path / "run")
    responses = saved(tmp_path / "run")
    scripted = responses.filter(pl.col("sample") < 3).select("finish_reason", "code", "coder")
    assert {row[:2] for row in scripted.rows()} == {
        ("refusal", "refused"),
        ("content_filter", "refused"),
        ("stop", "liberal"),
    }
    assert set(scripted.filter(code="liberal")["coder"]) == {"judge"}
    assert set(responses.select("answered_by", "fingerprint").rows()) == {("hosted-0613", "fp_1")}
    assert "hosted" in results.report.read_text()
    assert spent(tmp_path / "run" / "raw") == pytest.approx(server.bill)
    assert not files_with(tmp_path, "SECRET")
