"""From a picture and a prompt to the tokens and pixels that the model is given."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from transformers import AutoImageProcessor, AutoProcessor, AutoTokenizer

from llava_probe.engine.pages import Ints
from llava_probe.errors import InputError

_PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
STALE_FIELDS = "patch_size, num_additional_image_tokens and vision_feature_select_strategy"


class Prompter:
    def __init__(self, processor: Any, pad: bool = True, longest_edge: int | None = None) -> None:
        self.processor, self.pad, self.longest_edge = processor, pad, longest_edge
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.images: Any = getattr(processor, "image_processor", None)
        self._text_tokens = lru_cache(maxsize=1 << 16)(self._tokenize)
        self._controls = [
            t.content for t in self.tokenizer.added_tokens_decoder.values() if t.special
        ]

    @property
    def pads(self) -> bool:
        """Whether images are made square, because the processor would crop them otherwise."""
        tiles = getattr(self.images, "image_grid_pinpoints", None)
        return self.pad and bool(getattr(self.images, "do_center_crop", False)) and not tiles

    def check(self, prompt: str, with_image: bool) -> None:
        if with_image and self.images is None:
            raise InputError("This model reads only text. Name a vision-language model.")
        for token in self._controls:
            if token in prompt:
                raise InputError(
                    f'A prompt contains "{token}", which this model reads as a control '
                    "token. Remove it: the picture and the chat format are added for you."
                )

    def inputs(self, image: Image.Image | None, prompt: str) -> dict[str, Tensor]:
        """The processor's own output for one sequence."""
        text = self._chat(prompt, image is not None)
        options: dict[str, Any] = {"add_special_tokens": self._lacks_bos(text)}
        if image is None:
            return dict(self.tokenizer(text, return_tensors="pt", **options))
        if self.longest_edge and self._sized_by_longest_edge:
            options["size"] = {"longest_edge": self.longest_edge}
        images = [self._fit(image.convert("RGB"))]
        return dict(self.processor(text=text, images=images, return_tensors="pt", **options))

    def encode(
        self, image: Image.Image | None, prompts: Sequence[str]
    ) -> tuple[dict[str, Tensor] | None, list[Ints]]:
        """The image's tensors and each prompt's full tokens, processing the image only once."""
        bare = [self._text_tokens(prompt, image is not None) for prompt in prompts]
        if image is None:
            return None, bare
        inputs = self.inputs(image, prompts[0])
        full = inputs["input_ids"][0].numpy()
        pixels = {name: x for name, x in inputs.items() if name not in _PER_TOKEN}
        # The processor only expands the image's one token, and alike in every prompt.
        token = self.tokenizer.convert_tokens_to_ids(str(self.processor.image_token))
        places = [int(np.argmax(tokens == token)) for tokens in bare]
        expansion = full[places[0] : places[0] + len(full) - len(bare[0]) + 1]
        spliced = [
            np.concatenate([tokens[:place], expansion, tokens[place + 1 :]])
            for tokens, place in zip(bare, places, strict=True)
        ]
        if np.array_equal(spliced[0], full):
            return pixels, spliced
        return pixels, [self.inputs(image, prompt)["input_ids"][0].numpy() for prompt in prompts]

    def decode(self, tokens: Sequence[int]) -> str:
        text: str = self.tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text.strip()

    def spellings(self, answer: str) -> list[tuple[int, ...]]:
        """The tokens of each way to write an answer, as they would follow the chat template."""
        self.check(answer, with_image=False)
        chat = self._chat("?", with_image=False)
        before = self.tokenizer.encode(chat, add_special_tokens=False)
        spelled = set()
        forms = (
            re.sub(r"(?<!\S)\S", lambda first: first[0].upper(), answer, count=n) for n in (0, 1)
        )
        for space, text in product(["", " "], [answer, *forms]):
            tokens = self.tokenizer.encode(chat + space + text, add_special_tokens=False)
            if tokens[: len(before)] != before:  # It merged with the template's last token.
                tokens = before + self.tokenizer.encode(space + text, add_special_tokens=False)
            spelled.add(tuple(tokens[len(before) :]))
        return sorted(spelled)

    def starting_with(self, starts: tuple[str, ...]) -> list[int]:
        texts = self.tokenizer.batch_decode([[token] for token in range(len(self.tokenizer))])
        return [token for token, text in enumerate(texts) if text.startswith(starts)]

    def view(self, pixels: dict[str, Tensor]) -> Image.Image | None:
        """What the vision tower is given: its tiles, side by side. None if it takes no tiles."""
        tiles = pixels["pixel_values"]
        if tiles.ndim < 4:
            return None
        strip = torch.cat(list(tiles.reshape(-1, *tiles.shape[-3:])), -1).permute(1, 2, 0).numpy()
        if self.images.do_normalize:
            strip = strip * self.images.image_std + self.images.image_mean
        return Image.fromarray((strip * 255).round().clip(0, 255).astype(np.uint8))

    @property
    def _sized_by_longest_edge(self) -> bool:
        size = self.images.size
        return bool(size.longest_edge and not size.shortest_edge)

    def _fit(self, image: Image.Image) -> Image.Image:
        edge = self.longest_edge
        if edge and max(image.size) > edge and not self._sized_by_longest_edge:
            image = ImageOps.contain(image, (edge, edge), Image.Resampling.LANCZOS)
        if self.pads:
            # In the processor's mean colour, as LLaVA was trained.
            colour = tuple(int(255 * channel) for channel in self.images.image_mean)
            image = ImageOps.pad(image, (max(image.size),) * 2, color=colour)
        return image

    def _chat(self, prompt: str, with_image: bool) -> str:
        parts = [{"type": "image"}] * with_image + [{"type": "text", "text": prompt}]
        message = {"role": "user", "content": prompt if self.images is None else parts}
        text: str = self.processor.apply_chat_template(
            [message], add_generation_prompt=True, tokenize=False
        )
        return text

    def _lacks_bos(self, text: str) -> bool:
        return not (self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token))

    def _tokenize(self, prompt: str, with_image: bool) -> Ints:
        text = self._chat(prompt, with_image)
        return np.array(self.tokenizer.encode(text, add_special_tokens=self._lacks_bos(text)))


def load_processor(source: str | Path, config: Any, trust_remote_code: bool) -> Any:
    if "LlavaLlamaForCausalLM" in (config.architectures or ()) or hasattr(
        config, "mm_vision_tower"
    ):
        raise InputError(
            f"{source} is in the original LLaVA format, which has no processor. Use its twin from "
            "llava-hf, such as llava-hf/llava-1.5-7b-hf."
        )
    trust: dict[str, Any] = {"trust_remote_code": trust_remote_code}
    try:
        if hasattr(config, "vision_config"):
            processor = AutoProcessor.from_pretrained(source, **trust)
            # Pinned, so that pixels do not depend on whether torchvision is installed.
            pil = AutoImageProcessor.from_pretrained(source, backend="pil", **trust)
            processor.image_processor = pil
        else:
            processor = AutoTokenizer.from_pretrained(source, **trust)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the processor of {source}: {error}") from None
    if not processor.chat_template:
        raise InputError(f"{source} has no chat template. Use an instruction-tuned checkpoint.")
    if getattr(processor, "patch_size", 0) is None:
        raise InputError(f"{source} has a stale processor_config.json. Set its {STALE_FIELDS}.")
    return processor
