"""Turning requests into the model's inputs, one image ahead of the decoder."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from llava_probe.engine.prefixes import Trunk
from llava_probe.engine.prompting import Prompter
from llava_probe.engine.requests import Picture, Tree

Saw = Callable[[Picture, Image.Image], None]


def longest_prefix(tree: Tree, prompter: Prompter) -> int:
    """Check every prompt, and measure them on one blank image of each size."""
    by_size: dict[tuple[int, int] | None, set[str]] = {}
    for picture, prompts in tree.items():
        by_size.setdefault(picture.size if picture else None, set()).update(prompts)
    longest = 0
    for size, texts in by_size.items():
        for text in texts:
            prompter.check(text, size is not None)
        _, sequences = prompter.encode(Image.new("RGB", size) if size else None, list(texts))
        longest = max(longest, *map(len, sequences))
    return longest


def trunks(tree: Tree, prompter: Prompter, saw: Saw | None) -> Iterator[Trunk]:
    """Each image is loaded and processed while the one before it is decoded."""

    def prepare(picture: Picture | None) -> Trunk:
        prompts = tree[picture]
        pixels, tokens = prompter.encode(picture.load() if picture else None, list(prompts))
        if saw and picture and pixels and (view := prompter.view(pixels)):
            saw(picture, view)
        return Trunk(pixels, tokens, [np.array(samples) for samples in prompts.values()])

    with ThreadPoolExecutor(1) as thread:
        first, *rest = tree
        ahead = thread.submit(prepare, first)
        for picture in rest:
            ready, ahead = ahead, thread.submit(prepare, picture)
            yield ready.result()
        yield ahead.result()
