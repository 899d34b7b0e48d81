"""The sides of scripts/benchmark.py. Each loads once, then times the workloads that it is sent.

A workload is a list of cells: an ad, a prompt, its sampling settings and a number of answers.
vLLM runs this file in an environment of its own, so each side imports only what it needs.
"""

import json
import os
import resource
import sys
from functools import partial
from pathlib import Path
from time import perf_counter

from PIL import Image


def read_ad(path):
    return Image.open(path).convert("RGB")


def chat(processor, cell):
    parts = [{"type": "image"}] * bool(cell["ad"]) + [{"type": "text", "text": cell["prompt"]}]
    return processor.apply_chat_template(
        [{"role": "user", "content": parts}], add_generation_prompt=True
    )


def image_size(model):
    return {"size": {"longest_edge": model["longest_edge"]}} if model["longest_edge"] else {}


def ours(path, model):
    from llava_probe.engine import Engine, Picture, Request, Sampling
    from llava_probe.engine.counters import Counters

    engine = Engine(path, **model)

    def run(cells):
        ads = {ad: Picture.of(partial(read_ad, ad)) for ad in {c["ad"] for c in cells} if ad}
        requests = [
            Request(ads.get(cell["ad"]), cell["prompt"], seed, Sampling(**cell["sampling"]))
            for cell in cells
            for seed in cell["seeds"]
        ]
        engine.counters = Counters()
        tokens = sum(c.tokens for completions in engine.generate(requests) for c in completions)
        phases = {phase: round(seconds, 1) for phase, seconds in engine.counters.seconds.items()}
        return {"tokens": tokens, "rows": engine.counters.rows_computed, "phases": phases}

    return run


def vllm(path, model):
    """Compiled, with blocks of 32, prefix caching, n answers a request and one if greedy."""
    from transformers import AutoProcessor
    from vllm import LLM, SamplingParams

    processor = AutoProcessor.from_pretrained(path)
    llm = LLM(
        path,
        dtype=model["dtype"],
        block_size=32,
        enable_prefix_caching=True,
        max_model_len=4096,
        limit_mm_per_prompt={"image": 1},
        mm_processor_kwargs=image_size(model),
        distributed_executor_backend="uni",
        generation_config="vllm",
    )

    def run(cells):
        llm.reset_prefix_cache()
        llm.reset_mm_cache()
        llm.llm_engine.reset_encoder_cache()
        ads = {ad: {"image": read_ad(ad)} for ad in {c["ad"] for c in cells} if ad}
        inputs, settings = [], []
        for cell in cells:
            s = cell["sampling"]
            inputs.append(
                {"prompt": chat(processor, cell), "multi_modal_data": ads.get(cell["ad"], {})}
            )
            n = len(cell["seeds"]) if s["temperature"] else 1
            settings.append(
                SamplingParams(
                    n=n,
                    temperature=s["temperature"],
                    top_p=s["top_p"],
                    top_k=s["top_k"],
                    max_tokens=s["max_new_tokens"],
                )
            )
        outputs = llm.generate(inputs, settings, use_tqdm=False)
        return totals(cells, [[len(answer.token_ids) for answer in o.outputs] for o in outputs])

    return run


def generate(path, model):
    """transformers' own, with up to 50 return sequences a call, and one if greedy."""
    import torch

    from llava_probe.engine import Engine

    engine = Engine(path, **model, plain=True)  # only to load the same weights and processor
    checkpoint, stops = engine.checkpoint, sorted(engine.checkpoint.stop_tokens)

    def lengths(cell):
        s, n = cell["sampling"], len(cell["seeds"])
        inputs = engine.prompter.inputs(cell["ad"] and read_ad(cell["ad"]), cell["prompt"])
        sampled = (
            {"do_sample": True} | s if s["temperature"] else {"max_new_tokens": s["max_new_tokens"]}
        )
        for start in range(0, n if s["temperature"] else 1, 50):
            output = checkpoint.model.generate(
                **checkpoint.on_device(inputs),
                **sampled,
                num_return_sequences=min(50, n - start) if s["temperature"] else 1,
                eos_token_id=stops,
                pad_token_id=stops[0],
            )[:, inputs["input_ids"].shape[1] :].cpu()
            going = ~torch.isin(output, torch.tensor(stops))
            yield from (going.sum(1) + 1).clamp(max=s["max_new_tokens"]).tolist()

    return lambda cells: totals(cells, [list(lengths(cell)) for cell in cells])


def totals(cells, lengths):
    """A greedy answer is computed once, and counts for all of its cell's answers."""
    drawn = (sum(n) * len(cell["seeds"]) // len(n) for cell, n in zip(cells, lengths, strict=True))
    return {"tokens": sum(drawn), "rows": sum(map(sum, lengths)), "phases": {}}


def peak_gib():
    torch = sys.modules["torch"]
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_reserved() / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print, too.
    start = perf_counter()
    side, path, model = sys.argv[1:]
    run = {"llava_probe": ours, "vllm": vllm, "generate": generate}[side](path, json.loads(model))
    print(json.dumps({"seconds": perf_counter() - start}), file=replies)
    for line in sys.stdin:
        cells = json.loads(Path(line.strip()).read_text())
        start = perf_counter()
        result = run(cells) | {"seconds": perf_counter() - start, "peak": peak_gib()}
        print(json.dumps(result), file=replies)
