import json
import shutil
from itertools import product

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor

from llava_probe.engine import Engine, Picture, Request, Sampling

PROMPTS = ["What is in the picture?", "What is your favourite colour, and why?"]


def picture(seed, size):
    squares = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Picture.of(Image.fromarray(squares).resize(size, Image.Resampling.NEAREST))


# Two of one size, a very wide one, a very tall one, and none.
PICTURES = [
    picture(0, (80, 100)),
    picture(1, (80, 100)),
    picture(2, (171, 43)),
    picture(3, (37, 150)),
    None,
]


def requests(temperatures=(1.0,), samples=4, pictures=PICTURES, max_new_tokens=36, **sampling):
    cells = product(pictures, PROMPTS, temperatures, range(samples))
    return [
        Request(image, prompt, seed, Sampling(t, max_new_tokens=max_new_tokens, **sampling))
        for seed, (image, prompt, t, _) in enumerate(cells)
    ]


def load(folder, **options):
    return Engine(folder, **{"device": "cpu", "dtype": "float32"} | options)


def complete(engine, asked):
    done = sorted((c for batch in engine.generate(asked) for c in batch), key=lambda c: c.index)
    assert [completion.index for completion in done] == list(range(len(asked)))
    return done


class Stock:
    """transformers as its own docs use it, with none of our code."""

    def __init__(self, folder, **image_settings):
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self.processor = AutoProcessor.from_pretrained(folder)
        self.processor.image_processor = AutoImageProcessor.from_pretrained(
            folder, backend="pil", **image_settings
        )

    def inputs(self, request):
        image = [{"type": "image", "image": request.picture.load()}] if request.picture else []
        chat = [{"role": "user", "content": [*image, {"type": "text", "text": request.prompt}]}]
        return self.processor.apply_chat_template(
            chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )

    def greedy(self, request):
        """The text, and the logits of each step."""
        inputs = self.inputs(request)
        output = self.model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=request.sampling.max_new_tokens,
            output_logits=True,
            return_dict_in_generate=True,
        )
        tokens = output.sequences[0, inputs["input_ids"].shape[1] :]
        text = self.processor.decode(tokens, skip_special_tokens=True).strip()
        return text, torch.cat(output.logits)


def edited(folder, target, file, change):
    """A copy of a checkpoint, with one JSON file changed in place by `change`."""
    if folder != target:
        shutil.copytree(folder, target, dirs_exist_ok=True)
    keys = json.loads((target / file).read_text())
    change(keys)
    (target / file).write_text(json.dumps(keys))
    return target
