"""How far each quantization moves a model's next-token distribution.

python scripts/compare_quantizers.py HuggingFaceTB/SmolVLM-256M-Instruct
"""

import sys

import torch

from llava_probe.engine import Engine, Picture, Request, Sampling, loading
from llava_probe.stimuli import load_faces, render_ad
from llava_probe.study import load_study
from llava_probe.study.design import prompt_text

SETTINGS = [("int8", 6.0), ("int8", 0.0), ("nf4", 0.0)]  # with the outlier threshold


@torch.inference_mode()
def log_probabilities(engine: Engine, answered: list[tuple[Request, str]]) -> torch.Tensor:
    logits = []
    for request, text in answered:
        inputs = engine.prompter.inputs(request.picture.load(), request.prompt)
        answer = engine.prompter.tokenizer(
            " " + text, add_special_tokens=False, return_tensors="pt"
        )
        inputs |= {name: torch.cat([inputs[name], answer[name]], 1) for name in answer}
        steps = answer["input_ids"].shape[1] + 1
        output = engine.checkpoint.model(
            **engine.checkpoint.on_device(inputs), logits_to_keep=steps
        )
        logits.append(output.logits[0].float().cpu())
    return torch.cat(logits).log_softmax(-1)


def main(model: str) -> None:
    study = load_study("demo")
    ads = [Picture.of(render_ad(study.ad, face.load())) for face in load_faces(study)[:2]]
    prompts = [prompt_text(study, study.conditions["main"], name, 0) for name in study.prompts]
    asked = [
        Request(ad, prompt, 4 * i + j, Sampling(max_new_tokens=60))
        for i, ad in enumerate(ads)
        for j, prompt in enumerate(prompts)
    ]
    with Engine(model, dtype="float32", longest_edge=512) as engine:
        answered = [(asked[c.index], c.text) for done in engine.generate(asked) for c in done]
        engine.tree.close()
        exact = log_probabilities(engine, answered)
    print(f"{len(exact)} positions")
    for quantize, loading.INT8_THRESHOLD in SETTINGS:
        with Engine(
            model, dtype="float32", quantize=quantize, longest_edge=512, plain=True
        ) as engine:
            divergence = (
                (exact.exp() * (exact - log_probabilities(engine, answered))).sum(-1).mean()
            )
        print(f"{quantize}, threshold {loading.INT8_THRESHOLD}: KL {divergence:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
