import re

import pytest

import llava_probe
from llava_probe import InputError


def test_a_new_study_is_named_after_its_folder_and_its_comments_work_when_switched_on(tmp_path):
    path = llava_probe.init(tmp_path / "my pilot")
    path.write_text(re.sub(r"(?m)^# (?=[\w-]+ = |\[\[)", "", path.read_text("utf-8")), "utf-8")
    study = llava_probe.load_study(path)
    assert (study.name, len(study.models), len(study.conditions)) == ("my-pilot", 2, 6)


def test_an_empty_working_directory_is_filled_and_a_used_one_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = llava_probe.init(".")
    assert {path.name for path in tmp_path.iterdir()} == {"study.toml", "faces.csv", "faces"}
    study.write_text("mine")
    with pytest.raises(InputError, match="never overwritten"):
        llava_probe.init(".")
    assert study.read_text() == "mine"
