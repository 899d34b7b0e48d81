"""The parts of scripts/check_gpu.py. They import nothing that a bare GPU host lacks."""

from dataclasses import replace
from importlib.util import find_spec
from itertools import product
from time import perf_counter

import numpy as np
import torch
from PIL import Image

from llava_probe.engine import Engine, Picture, Request, Sampling, hardware
from llava_probe.engine.attention import Attention
from llava_probe.engine.batch import Spans, make_batch
from llava_probe.engine.kernel import KernelAttention, pack
from llava_probe.engine.pages import PAGE, pages_for
from scripts.twins import FAMILIES, LLAVA_7B_TEXT, LLAVA_7B_VISION, save_twin, twin

# Heads, key-value heads and head size: LLaVA-1.5, LLaVA-NeXT, OneVision and SmolVLM.
SHAPES = [(32, 32, 128), (32, 8, 128), (28, 4, 128), (9, 3, 64)]
PROMPTS = [f"{number}. " + "The candidate's ideology? " * 3 for number in range(4)]  # 81 tokens


def kernel_gap(shape, dtype, device, rows, longest, seed=0):
    """How far the kernel is from the portable attention, on scattered pages of random keys."""
    heads, kv_heads, dim = shape
    random, segments = np.random.default_rng(seed), []
    of_prompt = np.sort(random.integers(0, 4, rows))
    for of, least in [(of_prompt // 2, 1), (of_prompt, 0), (np.arange(rows), 1)]:
        pages = random.integers(1, 200, (of.max() + 1, pages_for(longest)))
        segments.append(Spans(pages, random.integers(least, longest + 1, len(pages)), of))
    # Most rows decode one token, and some compute several, as after an eviction.
    counts = np.where(random.random(rows) < 0.2, segments[2].length, 1)
    batch = make_batch(np.zeros(counts.sum(), np.int64), counts, segments)
    torch.manual_seed(seed)
    pool = torch.randn(200, PAGE, 2, kv_heads, dim, dtype=dtype, device=device)
    query = torch.randn(counts.sum(), heads, dim, dtype=dtype, device=device)
    portable = Attention(batch, shape, device, torch.float32)
    kernel = KernelAttention(hardware.send(pack(batch, heads // kv_heads), device), 3)
    expected = portable(query.float(), pool.float(), dim**-0.5)
    return float((kernel(query, pool, dim**-0.5) - expected).abs().max())


def workload(faces, samples, tokens, temperatures=(1.0,)):
    squares = np.random.default_rng(0).integers(0, 256, (faces, 10, 8, 3), np.uint8)
    pictures = [Picture.of(Image.fromarray(grid).resize((320, 400))) for grid in squares]
    cells = product(pictures, PROMPTS, temperatures, range(samples))
    return [
        Request(picture, prompt, seed, Sampling(temperature, max_new_tokens=tokens))
        for seed, (picture, prompt, temperature, _) in enumerate(cells)
    ]


def texts(engine, requests):
    return {c.index: c.text for completions in engine.generate(requests) for c in completions}


class Parts:
    def __init__(self, folder, tiny):
        self.folder, self.tiny = folder, tiny
        self.device = hardware.choose_device("cpu" if tiny else "cuda")

    def twin(self):
        print(f"torch {torch.__version__} on {hardware.describe(self.device)}")
        sizes = () if self.tiny else (LLAVA_7B_TEXT, LLAVA_7B_VISION)
        save_twin(self.folder / "full", *twin("llava", *sizes), torch.float16, self.device.type)

    def kernel(self):
        cases = [(shape, torch.float16) for shape in SHAPES] + [(SHAPES[-1], torch.float32)]
        if self.tiny:
            cases = [((4, 2, 16), torch.float16)]
        elif torch.cuda.is_bf16_supported(including_emulation=False):
            cases.append((SHAPES[2], torch.bfloat16))
        for shape, dtype in cases:
            gap = kernel_gap(shape, dtype, self.device, *((5, 20) if self.tiny else (300, 200)))
            print(f"{shape} in {dtype}: {gap:.2g} from the portable attention")
            assert gap < 1e-5 + 8 * torch.finfo(dtype).eps

    def parity(self):
        requests = workload(*((1, 1, 4) if self.tiny else (3, 6, 40)), temperatures=(0, 1))
        for family in FAMILIES[: 1 if self.tiny else None]:
            folder = save_twin(self.folder / family, *twin(family))
            tree, plain = (
                Engine(folder, device=self.device.type, dtype="float32", plain=p)
                for p in (False, True)
            )
            same = len(texts(tree, requests).items() & texts(plain, requests).items())
            print(
                f"{family}: {same} of {len(requests)} answers equal those of generate, in float32"
            )
            self._assert_fast(tree)
            assert same >= 0.99 * len(requests)

    def speed(self):
        engine, rate = self._timed(workload(40, 50, 100))
        request = workload(1, 1, 1)[0]
        inputs = engine.checkpoint.on_device(
            engine.prompter.inputs(request.picture.load(), request.prompt)
        )
        engine.tree.close()
        model, tokens = engine.checkpoint.model, 4 if self.tiny else 100
        law = torch.distributions.Categorical(logits=model(**inputs).logits[0, -1].float())
        print(f"The first token's entropy is {law.entropy():.1f} nats.")
        # 50 copies of the prompt need an 80 GB card.
        rows = 50 if self.tiny or hardware.free_memory(self.device) > 40 * hardware.GIB else 10
        settings = {"do_sample": True, "top_k": 0, "num_return_sequences": rows}
        model.generate(**inputs, **settings, max_new_tokens=2)
        start = perf_counter()
        model.generate(**inputs, **settings, max_new_tokens=tokens).cpu()
        stock = rows * tokens / (perf_counter() - start)
        print(
            f"generate, {rows} at a time: {stock:,.0f} tokens/s. We are {rate / stock:.1f}× that."
        )
        print("The targets on an H100 are 20,000 tokens/s and 10 times.")

    def on_24_gb(self):
        self._timed(workload(1, 50, 512)[:60] + workload(2, 50, 100), cap=22)

    def nf4_on_12_gb(self):
        self._timed(workload(1, 50, 100), cap=10.5, quantize="nf4")

    def int8(self):
        self._timed(workload(1, 50, 30), quantize="int8")

    def _timed(self, requests, cap=None, quantize="none"):
        """`cap` is in GiB: what a card of the stated size leaves to torch."""
        if quantize != "none" and not find_spec("bitsandbytes"):
            return print("Skipped: bitsandbytes is not installed.")
        if self.tiny:
            requests = [replace(r, sampling=Sampling(max_new_tokens=4)) for r in requests[:8]]
        elif cap:
            total = torch.cuda.mem_get_info()[1]
            torch.cuda.set_per_process_memory_fraction(min(1.0, cap * hardware.GIB / total))
        start = perf_counter()
        engine = Engine(
            self.folder / "full", device=self.device.type, dtype="float16", quantize=quantize
        )
        engine.checkpoint = replace(engine.checkpoint, stop_tokens=frozenset())
        loaded, max_rows = perf_counter(), engine.max_rows
        assert len(texts(engine, requests)) == len(requests)
        seconds = perf_counter() - loaded
        rate = engine.counters.tokens_drawn / seconds
        print(f"{loaded - start:.0f} s to load, then {seconds:.1f} s at {rate:,.0f} tokens/s")
        print(f"Peak: {torch.cuda.max_memory_reserved() / hardware.GIB:.1f} GiB", engine.describe())
        self._assert_fast(engine)
        assert engine.max_rows == max_rows, "it ran out of memory, and went on with fewer rows"
        return engine, rate

    def _assert_fast(self, engine):
        assert not engine.why_plain, engine.why_plain
        assert not engine.tree.given_up, engine.tree.given_up
