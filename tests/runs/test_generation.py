"""Nothing lost and nothing mixed, through the Python API."""

import json
import logging
import shutil

import polars as pl
import pytest
from PIL import Image

from llava_probe import InputError, analyze, code, generate, run
from llava_probe.stimuli import load_faces
from llava_probe.study import load_study
from tests.engine.helpers import edited
from tests.runs.helpers import raw_lines, saved, texts, write_study

ROWS = (2 * 4 + 2) * 4 * 3


@pytest.fixture
def study(twins, tmp_path):
    return write_study(tmp_path, twins["llava"])


@pytest.fixture(scope="module")
def finished(twins, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    generate(write_study(folder, twins["llava"]), out=folder / "out")
    return folder / "out"


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def own_faces(folder, order=1):
    rows = []
    for face in load_faces(load_study("demo"))[:4][::order]:
        face.load().save(folder / f"{face.id}.png")
        rows.append({"face": face.id, "file": f"{face.id}.png"} | face.attributes)
    pl.DataFrame(rows).drop("set").write_csv(folder / "faces.csv")
    return folder / "faces.csv"


def test_a_run_folder_holds_what_the_docs_say(study, out):
    results = run(study, out=out)
    responses = saved(out)
    assert responses.columns[:14] == [
        *("model", "condition", "temperature", "face", "prompt", "prompt_text", "sample", "text"),
        *("tokens", "finish_reason", "code", "score", "race", "gender"),
    ]
    assert responses.height == ROWS
    assert set(responses.filter(pl.col("face").is_null())["condition"]) == {"no-picture", "no-face"}
    assert dict(responses.select("condition", "temperature").rows())["temp-0.3"] == 0.3
    assert set(responses.filter(finish_reason="length")["code"]) == {"truncated"}
    manifest = json.loads((out / "run.json").read_text())
    assert (manifest["format"], manifest["planned"], manifest["stored"]) == (1, ROWS, ROWS)
    assert manifest["conditions"]["main"] == {
        "temperature": 1,
        "top_p": 1,
        "top_k": 0,
        "max_new_tokens": 12,
    }
    (job,) = manifest["jobs"]
    assert (job["path"], job["device"], job["padded"]) == ("tree", "cpu", True)
    assert job["counters"]["images_encoded"] == len(manifest["ads"]) == 5
    for folder in ("ads", "seen/twin"):
        assert {path.stem for path in (out / folder).iterdir()} == set(manifest["ads"])
    assert results.report.is_file()
    assert (out / "tables" / "effects.csv").is_file()


def test_a_run_folder_is_coded_and_analysed_without_its_model_or_study(out, tmp_path):
    assert code(out).equals(saved(out))
    assert analyze(out, out=tmp_path / "elsewhere").report.is_file()


def test_a_rerun_with_nothing_to_do_makes_nothing(study, out, finished):
    assert texts(generate(study, out=out)) == texts(saved(finished))
    assert raw_lines(out) == ROWS


def test_shards_and_the_row_cap_change_no_text_and_the_last_shard_reports(
    study, finished, tmp_path
):
    out = tmp_path / "sharded"
    assert run(study, out=out, shard=(2, 3), max_rows=5) is None
    assert run(study, out=out, shard=(0, 3)) is None
    assert not (out / "report.html").exists()
    assert texts(run(study, out=out, shard=(1, 3)).responses) == texts(saved(finished))
    assert raw_lines(out) == ROWS


def test_the_order_of_faces_changes_no_text(study, finished, tmp_path):
    backwards = generate(study, out=tmp_path / "back", faces=own_faces(tmp_path, -1))
    assert texts(backwards) == texts(saved(finished))


def test_another_seed_gives_other_text_and_sets_the_old_aside(twins, out, finished, tmp_path):
    other = texts(generate(write_study(tmp_path, twins["llava"], top="seed = 1"), out=out))
    same = sum(other[place] == text for place, text in texts(saved(finished)).items())
    assert same < ROWS / 20
    assert raw_lines(out) == 2 * ROWS


def test_more_samples_faces_and_conditions_make_only_what_is_new(twins, out, finished, tmp_path):
    larger = write_study(tmp_path, twins["llava"], faces=5, samples=4)
    responses = generate(larger, out=out, conditions=["order", *load_study(larger).run])
    assert responses.height == raw_lines(out) == (3 * 5 + 2) * 4 * 4
    assert texts(saved(finished)).items() <= texts(responses).items()


@pytest.mark.parametrize(
    ("change", "reason", "rows"),
    [
        ("prompt", "another prompt", ROWS // 4),
        ("image", "another image", 2 * 4 * 3),
        ("precision", "another model, revision or precision", ROWS),
        ("revision", "another model, revision or precision", ROWS),
        ("limit", "another sampling or seed", ROWS),
    ],
)
def test_a_change_never_mixes_old_rows_in_and_says_what_it_set_aside(
    twins, study, out, finished, tmp_path, caplog, change, reason, rows
):
    changed, options = load_study(study), {}
    if change == "prompt":
        changed.prompts["question"] = changed.prompts["caption"]
    elif change == "image":
        options["faces"] = own_faces(tmp_path)
        Image.new("RGB", (300, 300), "red").save(min(tmp_path.glob("*.png")))
    elif change == "precision":
        options["dtype"] = "bfloat16"
    elif change == "revision":
        model = edited(
            twins["llava"],
            tmp_path / "m",
            "config.json",
            lambda k: k["text_config"].update(rms_norm_eps=0.1),
        )
        changed.models[0] = changed.models[0].model_copy(update={"id": str(model)})
    else:
        options["max_new_tokens"] = 5
    with caplog.at_level(logging.INFO):
        responses = generate(changed, out=out, **options)
    assert f"Set aside {rows} stored answers ({reason})" in caplog.text
    assert raw_lines(out) == ROWS + rows
    assert responses.height == ROWS
    assert texts(responses) != texts(saved(finished))
    # The old rows were kept: going back makes nothing.
    assert texts(generate(study, out=out)) == texts(saved(finished))
    assert raw_lines(out) == ROWS + rows


def test_a_later_job_adopts_the_first_jobs_precision(study, tmp_path):
    generate(study, out=tmp_path / "o", dtype="float16", shard=(0, 2))
    assert generate(study, out=tmp_path / "o", dtype="auto", shard=(1, 2)).height == ROWS
    assert (
        json.loads((tmp_path / "o" / "run.json").read_text())["models"]["twin"]["dtype"]
        == "float16"
    )


def test_torn_and_damaged_lines_are_made_again_and_duplicates_dropped(study, out, finished, caplog):
    (path,) = (out / "raw").glob("*.jsonl")
    lines = path.read_bytes().split(b"\n")[:-1]
    lines[3] = lines[3].replace(b'"text": "', b'"text": "liberal')  # still valid JSON
    lines[9] = b"\0" * len(lines[9])
    path.write_bytes(b"\n".join([*lines[:20], *lines[15:]])[:-30])
    before = raw_lines(out)
    assert texts(generate(study, out=out)) == texts(saved(finished))
    assert "damaged lines (2)" in caplog.text
    assert raw_lines(out) == before + 3


def test_a_folder_of_a_later_format_is_left_alone(study, out):
    (out / "run.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        generate(study, out=out)
    assert (out / "run.json").read_text() == '{"format": 99}'


def test_a_study_that_names_a_missing_matched_by_column_is_refused(study, tmp_path):
    study.write_text(study.read_text().replace('"drawn"', f'"{own_faces(tmp_path)}"'))
    with pytest.raises(InputError, match="matched_by"):
        generate(study, out=tmp_path / "o")
