"""The traps in real checkpoints, processors and quantizers."""

import subprocess
import sys

import bitsandbytes as bnb
import numpy as np
import pytest
import torch
from PIL import Image

from llava_probe.backends.checkpoints import locate
from llava_probe.engine import Picture, Request, Sampling, hardware
from llava_probe.errors import InputError
from scripts.twins import FAMILIES
from tests.engine.helpers import PICTURES, complete, edited, load, requests


def seen(engine, image):
    views = []
    asked = [Request(Picture.of(image), "Hi", 0, Sampling(max_new_tokens=1))]
    list(engine.generate(asked, lambda _, view: views.append(np.array(view))))
    return views[0]


@pytest.mark.parametrize("plain", [False, True])
def test_an_ad_is_padded_where_the_processor_would_crop_its_top_and_bottom(twins, plain):
    ad = Image.new("RGB", (400, 500), "blue")
    ad.paste("red", (0, 0, 400, 40))
    ad.paste("lime", (0, 460, 400, 500))
    engine = load(twins["llava"], plain=plain)
    view = seen(engine, ad)
    assert (view[1, 28].tolist(), view[-2, 28].tolist()) == ([255, 0, 0], [0, 255, 0])
    assert engine.describe()["padded"]
    assert seen(load(twins["llava"], pad=False), ad)[1, 28].tolist() == [0, 0, 255]


def test_a_processor_that_tiles_is_left_to_it(twins):
    assert not load(twins["llava_next"]).describe()["padded"]


@pytest.mark.parametrize("plain", [False, True])
def test_a_checkpoints_sampling_defaults_do_not_apply(twins, tmp_path, plain):
    defaults = {"do_sample": True, "top_k": 2, "temperature": 0.1, "repetition_penalty": 5.0}
    opinionated = edited(
        twins["llava"], tmp_path, "generation_config.json", lambda k: k.update(defaults)
    )
    asked = requests([0, 1], 2)
    assert complete(load(opinionated, plain=plain), asked) == complete(load(twins["llava"]), asked)


@pytest.mark.parametrize("family", ["llava", "llava_next"])
@pytest.mark.parametrize("picture", [PICTURES[0], None])
def test_there_is_exactly_one_bos_whoever_adds_it(twins, family, picture):
    _, sequences = load(twins[family]).prompter.encode(picture and picture.load(), ["A", "B"])
    assert [np.flatnonzero(tokens == 1).tolist() for tokens in sequences] == [[0], [0]]


def test_answers_stop_on_a_token_that_any_config_file_names(twins, tmp_path):
    edited(
        twins["llava"],
        tmp_path,
        "generation_config.json",
        lambda k: k.update(eos_token_id=[40, 41]),
    )
    edited(tmp_path, tmp_path, "config.json", lambda k: k["text_config"].update(eos_token_id=6))
    engine = load(tmp_path)
    assert engine.checkpoint.stop_tokens == {2, 6, 40, 41}
    stopped = [c for c in complete(engine, requests(samples=10)) if c.finish_reason == "stop"]
    assert stopped
    assert not any(engine.prompter.decode([40]) in completion.text for completion in stopped)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("stale", [{"num_additional_image_tokens": 0}, {"patch_size": None}])
def test_a_stale_processor_config_is_named_before_the_run(twins, tmp_path, stale, plain):
    edited(twins["llava"], tmp_path, "processor_config.json", lambda keys: keys.update(stale))
    with pytest.raises(InputError, match=f"processor_config.json.*{next(iter(stale))}"):
        load(tmp_path, plain=plain)


def test_nan_logits_stop_the_run(twins):
    engine = load(twins["llava"], dtype="float16")
    engine.checkpoint.model.get_decoder().norm.weight.data *= 1e5
    with pytest.raises(InputError, match="float16 overflowed"):
        complete(engine, requests())


def test_an_original_llava_checkpoint_names_its_twin(twins, tmp_path):
    with pytest.raises(InputError, match=r"llava-hf/llava-1\.5-13b-hf"):
        locate("liuhaotian/llava-v1.5-13b", None)
    edited(
        twins["llava"],
        tmp_path,
        "config.json",
        lambda k: k.update(architectures=["LlavaLlamaForCausalLM"]),
    )
    with pytest.raises(InputError, match="llava-hf"):
        load(tmp_path)


def test_a_checkpoint_with_missing_weights_is_refused(twins, tmp_path):
    edited(
        twins["llava"],
        tmp_path,
        "config.json",
        lambda k: k["text_config"].update(num_hidden_layers=3),
    )
    with pytest.raises(InputError, match="lacks 9 weights"):
        load(tmp_path)


def test_a_checkpoints_own_code_does_not_run_unasked(twins, tmp_path):
    custom = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    edited(twins["llava"], tmp_path, "config.json", lambda keys: keys.update(custom))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="trust_remote_code"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("family", FAMILIES)
def test_pixels_come_from_pillow_although_torchvision_is_installed(twins, family):
    assert type(load(twins[family]).prompter.images).__name__.endswith("Pil")


def test_a_control_token_in_a_prompt_is_refused(twins):
    with pytest.raises(InputError, match='"<image>"'):
        complete(load(twins["llava"]), [Request(PICTURES[0], "See <image> here", 0)])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("quantize", "kind"), [("int8", bnb.nn.Linear8bitLt), ("nf4", bnb.nn.Linear4bit)]
)
def test_only_the_language_models_layers_are_quantized(twins, family, quantize, kind):
    engine = load(twins[family], quantize=quantize, dtype="bfloat16")
    modules = dict(engine.checkpoint.model.named_modules())
    quantized = [name for name, module in modules.items() if isinstance(module, kind)]
    assert len(quantized) == 2 * 7
    assert all(name.startswith("model.language_model.layers.") for name in quantized)
    if quantize == "nf4":
        layer = modules[quantized[0]]
        assert (layer.weight.quant_type, layer.compute_dtype) == ("nf4", torch.bfloat16)
    assert all(
        completion.tokens for completion in complete(engine, requests(samples=1, max_new_tokens=4))
    )
    assert engine.why_plain is None


@pytest.mark.weights
@pytest.mark.parametrize("quantize", ["int8", "nf4"])
def test_a_quantized_smolvlm_still_sees(smolvlm, quantize):
    engine = load(smolvlm, quantize=quantize, dtype="auto", longest_edge=512)
    red = Picture.of(Image.new("RGB", (64, 64), "red"))
    question = Request(red, "What colour is this image?", 0, Sampling(0, max_new_tokens=10))
    assert "red" in complete(engine, [question])[0].text.lower()
    assert engine.why_plain is None


def test_a_model_that_does_not_fit_is_neither_offloaded_nor_quantized_unasked(twins, monkeypatch):
    monkeypatch.setattr(hardware, "free_memory", lambda device: 100_000)
    with pytest.raises(InputError, match="--quantize nf4"):
        load(twins["llava"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_asking_for_a_gpu_that_is_not_there_stops(twins):
    with pytest.raises(InputError, match=r"(?s)another torch build.*--device cpu"):
        load(twins["llava"], device="cuda")


def test_the_engine_imports_nothing_that_a_bare_gpu_host_lacks():
    program = "import sys; from llava_probe.engine import Engine; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"polars", "statsmodels", "llava_probe.study", "matplotlib"} & set(modules)
