import polars as pl
import pytest
import transformers

from llava_probe.backends.memory import memory_needed
from llava_probe.runs.planning import plan
from llava_probe.study import load_study
from llava_probe.study.models import LocalModel
from llava_probe.study.stimuli import Faces


@pytest.mark.parametrize(
    ("settings", "weights", "keys"),
    [
        # 7,063,427,072 parameters, 6,476,005,376 of them in the decoder's linear layers; and
        # 2 × 32 layers × 4,096 numbers for each token.
        ({"dtype": "float16"}, "13.2 GiB", "512.0 KiB a token, so up to 256.0 MiB"),
        ({"dtype": "float32"}, "26.3 GiB", "1.0 MiB a token, so up to 512.0 MiB"),
        ({"quantize": "int8"}, "7.1 GiB", "512.0 KiB"),
    ],
)
def test_llava_7bs_memory_is_known_from_its_config_alone(tmp_path, settings, weights, keys):
    transformers.LlavaConfig(text_config={"vocab_size": 32064}).save_pretrained(tmp_path)
    needed = memory_needed(tmp_path, LocalModel(id="m", **settings), 512)
    assert needed["weights"].startswith(weights)
    assert needed["keys"].startswith(keys)


@pytest.mark.parametrize(
    ("source", "absent", "answers"),
    [("pairs", "40 PAIRS portraits", 48_400), ("datasets:a/b", "the dataset a/b", 400)],
)
def test_a_study_is_planned_before_anything_is_fetched(
    tmp_path, monkeypatch, source, absent, answers
):
    monkeypatch.setenv("LLAVA_PROBE_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    study = load_study("llava").model_copy(update={"faces": Faces(source=source)})
    found = plan(study, out=tmp_path / "out")
    assert found.to_fetch == [absent, study.models[0].id, study.coding.judge.id]
    assert found.counts.select(pl.sum("stored", "planned")).row(0) == (0, answers)
    assert not list(tmp_path.iterdir())
