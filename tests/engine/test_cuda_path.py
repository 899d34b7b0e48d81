"""The CUDA path, as far as a CPU can show it: Triton's interpreter and compiler, and stand-ins."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from llava_probe.engine import graphs, hardware, kernel, speedups
from llava_probe.engine.runner import Runner
from llava_probe.errors import DeviceLost
from scripts.gpu_parts import kernel_gap
from tests.engine.helpers import PICTURES, complete, load, requests

CPU = torch.device("cpu")
ASKED = requests([0, 1], 2, PICTURES[:2], 19)


@settings(max_examples=12)
@given(
    st.sampled_from([(2, 2, 32), (4, 1, 16), (7, 1, 24), (6, 2, 128)]),
    st.sampled_from([torch.float32, torch.float16]),
    st.integers(1, 24),
    st.integers(1, 80),
    st.integers(0, 100),
)
def test_the_kernel_equals_the_portable_attention(shape, dtype, rows, longest, seed):
    assert kernel_gap(shape, dtype, CPU, rows, longest, seed) < 1e-5 + 4 * torch.finfo(dtype).eps


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from llava_probe.engine.kernel import LAUNCH, attend_segment, constants

for arch, shape, kind in [(80, (28, 4, 128), "bf16"), (90, (32, 32, 128), "fp16")]:
    for segment in (0, 2):
        fixed = constants(segment, 3, shape, 2)
        types = [f"*{kind}", f"*{kind}", "*fp32", "*fp32", f"*{kind}", "*i64", "fp32"]
        signature = dict(zip(attend_segment.arg_names, types + ["constexpr"] * len(fixed)))
        aligned = {(i,): [["tt.divisibility", 16]] for i in range(6)}
        source = ASTSource(attend_segment, signature, fixed, aligned)
        built = triton.compile(source, GPUTarget("cuda", arch, 32), LAUNCH)
        assert built.asm["cubin"] and "mma" in built.asm["ptx"], "no tensor cores"
        assert built.metadata.shared <= 99 * 1024, "too large for a consumer card"
        print(arch, segment, built.metadata.shared)
"""


def test_the_kernel_compiles_for_ampere_and_hopper(tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    assert len(subprocess.check_output([sys.executable, "-c", COMPILE], env=env).splitlines()) == 4


class Operations(TorchDispatchMode):
    """Lists torch's operations, with their shapes and host arguments: all that a graph fixes."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        shapes = torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: tuple(x.shape), args)
        if "set_" not in str(operation):  # Triton's interpreter calls it, with addresses.
            self.seen.append((str(operation), shapes))
        return operation(*args, **kwargs or {})


WAITS = ("_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal", "unique", "lift_fresh")


def strict_capture(step, *_):
    """Stands in for CUDA: a replay must repeat the captured operations, into one output."""
    with Operations() as captured:
        output = step()
    assert not [name for name, _ in captured.seen if name.split(".")[1] in WAITS]

    def replay():
        with Operations() as replayed:
            result = step()
        assert replayed.seen == captured.seen
        return output.copy_(result)

    return replay


def as_on_cuda(monkeypatch, names=("kernel", "norms", "graphs")):
    monkeypatch.setattr(speedups, "suited_to", lambda _: list(names))
    monkeypatch.setattr(graphs, "capture", strict_capture)


@pytest.fixture(scope="module")
def expected(twins):
    return complete(load(twins["llava_onevision"], plain=True), ASKED)


def test_the_kernel_and_graphs_give_generates_text_inside_the_engine(twins, expected, monkeypatch):
    as_on_cuda(monkeypatch, ["kernel", "graphs"])
    engine = load(twins["llava_onevision"], budget=512)
    assert complete(engine, ASKED) == expected
    assert engine.describe()["speedups"] == ["kernel", "graphs"]
    assert engine.tree.runner.graphs.replays


@pytest.mark.parametrize("name", ["norms", "packing", "gelu"])
def test_swapped_modules_give_the_same_text_and_are_put_back(twins, expected, name, monkeypatch):
    as_on_cuda(monkeypatch, [name])
    engine = load(twins["llava_onevision"])
    assert complete(engine, ASKED) == expected
    assert engine.tree.speedups == [name]
    assert engine.tree.runner.forwards
    engine.tree.close()
    assert not any("forward" in vars(module) for module in engine.checkpoint.model.modules())


def no_compiler(*_):
    raise RuntimeError("Failed to find C compiler")


@pytest.mark.parametrize(
    ("broken", "reason"),
    [(no_compiler, "C compiler"), (lambda _, query, *__: query, "logits differ")],
)
def test_a_bad_kernel_gives_way_to_the_portable_path(
    twins, expected, broken, reason, monkeypatch, caplog
):
    as_on_cuda(monkeypatch)
    monkeypatch.setattr(kernel.KernelAttention, "__call__", broken)
    engine = load(twins["llava_onevision"])
    assert complete(engine, ASKED) == expected
    record = engine.describe()
    assert (record["path"], record["speedups"]) == ("tree", ["norms"])
    assert reason in record["given_up"]["kernel"]
    assert reason in caplog.text


def test_a_fault_that_poisons_the_device_asks_for_a_new_process(twins, monkeypatch):
    def poison(*_):
        monkeypatch.setattr(hardware, "failure_of", lambda _: "an illegal memory access")
        raise RuntimeError("an illegal memory access")

    as_on_cuda(monkeypatch)
    monkeypatch.setattr(kernel.KernelAttention, "__call__", poison)
    with pytest.raises(DeviceLost, match="kernel"):
        load(twins["llava"])
    monkeypatch.setattr(hardware, "failure_of", lambda _: None)
    monkeypatch.setenv("LLAVA_PROBE_WITHOUT", "kernel")
    assert list(load(twins["llava"]).describe()["given_up"]) == ["kernel", "graphs"]


def test_a_speedup_that_fails_in_the_middle_of_a_run_loses_nothing(twins, expected, monkeypatch):
    as_on_cuda(monkeypatch, ["norms"])
    engine, decode = load(twins["llava_onevision"]), Runner.decode

    def failing(runner, batch, last):
        if runner.forwards and engine.counters.steps == 10:
            raise RuntimeError("out of the blue")
        return decode(runner, batch, last)

    monkeypatch.setattr(Runner, "decode", failing)
    assert complete(engine, ASKED) == expected
    assert "out of the blue" in engine.describe()["given_up"]["norms"]


def test_a_step_reads_the_device_once(twins, monkeypatch):
    engine, reads, cpu = load(twins["llava"]), [], torch.Tensor.cpu
    monkeypatch.setattr(torch.Tensor, "cpu", lambda x: reads.append(1) or cpu(x))
    with Operations() as operations:
        complete(engine, requests([0, 1], 2, [None], 10, top_p=0.9))
    assert len(reads) == engine.counters.steps
    assert not [name for name, _ in operations.seen if name.split(".")[1] in WAITS[:-1]]


def test_padding_to_a_bucket_wastes_little():
    rows = np.arange(1, 2049)
    sizes = np.array([graphs.bucket(int(count)) for count in rows])
    assert (sizes >= rows).all()
    assert (sizes - rows < np.maximum(16, rows / 8)).all()
    assert len(set(sizes)) <= 40


def test_the_gpu_script_passes_in_its_tiny_mode():
    output = subprocess.check_output(
        [sys.executable, "-m", "scripts.check_gpu", "--tiny"], text=True
    )
    assert "All parts passed" in output


def test_the_gpu_script_goes_on_past_a_failed_part():
    command = [sys.executable, "-m", "scripts.check_gpu", "--parts", "twin,speed"]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, capture_output=True, text=True, env=env)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "FAILED: twin, speed")
