"""Random-weight twins of the LLaVA families, saved as real checkpoint folders. Needs no network."""

from pathlib import Path
from typing import Any

import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

FAMILIES = ("llava", "llava_next", "llava_onevision")
_CONTENT = (
    "{% for part in messages[0]['content'] %}"
    "{{ '<image>\n' if part['type'] == 'image' else part['text'] }}{% endfor %}"
)
TEMPLATES = {
    "llava": f"USER: {_CONTENT} ASSISTANT:",
    "llava_next": f"<s>[INST] {_CONTENT} [/INST]",  # Its tokenizer adds a BOS too.
    "llava_onevision": f"<|im_start|>user {_CONTENT}<|im_end|><|im_start|>assistant\n",
}
_SPECIAL = ["<pad>", "<s>", "</s>", "<image>", "<video>", "<|im_start|>", "<|im_end|>"]

TINY_TEXT = {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 300,
    # At the default of 0.02, a position that is off by one leaves the text unchanged.
    "initializer_range": 0.2,
}
TINY_VISION = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 56,
    "initializer_range": 0.2,
}
LLAVA_7B_TEXT = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32064,
    "initializer_range": 0.02,
}
LLAVA_7B_VISION = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "image_size": 336,
}


def byte_tokenizer(adds_bos: bool) -> Any:
    pieces = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", pad_token="<pad>"
    )


def twin(
    family: str, text: dict[str, Any] = TINY_TEXT, vision: dict[str, Any] = TINY_VISION
) -> tuple[Any, Any]:
    """The config and the processor, with the family's own text model, tiling and template."""
    edge = vision["image_size"]
    grids = [
        [edge * rows, edge * columns] for rows, columns in [(1, 2), (2, 1), (2, 2), (3, 1), (1, 3)]
    ]
    text = {"max_position_embeddings": 4096, "bos_token_id": 1, "eos_token_id": 2, **text}
    shared = {"image_token_index": 3, "initializer_range": text["initializer_range"]}
    parts = {
        "tokenizer": byte_tokenizer(family != "llava_onevision"),
        "chat_template": TEMPLATES[family],
    }
    if family == "llava_onevision":
        size = {"height": edge, "width": edge}
        config = tf.LlavaOnevisionConfig(
            text_config=tf.Qwen2Config(**{"num_key_value_heads": 1, **text}),
            vision_config=tf.SiglipVisionConfig(**vision, patch_size=14, vision_use_head=False),
            image_grid_pinpoints=grids,
            video_token_index=4,
            **shared,
        )
        return config, tf.LlavaOnevisionProcessor(
            image_processor=tf.LlavaOnevisionImageProcessorPil(
                size=size, image_grid_pinpoints=grids
            ),
            video_processor=tf.LlavaOnevisionVideoProcessor(size=size),
            num_image_tokens=(edge // 14) ** 2,
            vision_feature_select_strategy="full",
            **parts,
        )
    shared["vision_config"] = tf.CLIPVisionConfig(**vision, patch_size=14)
    sizes = {"size": {"shortest_edge": edge}, "crop_size": {"height": edge, "width": edge}}
    parts |= {
        "patch_size": 14,
        "num_additional_image_tokens": 1,
        "vision_feature_select_strategy": "default",
    }
    if family == "llava":
        config = tf.LlavaConfig(text_config=tf.LlamaConfig(**text), **shared)
        return config, tf.LlavaProcessor(tf.CLIPImageProcessorPil(**sizes), **parts)
    mistral = tf.MistralConfig(**{"num_key_value_heads": 2, "sliding_window": None, **text})
    config = tf.LlavaNextConfig(text_config=mistral, image_grid_pinpoints=grids, **shared)
    images = tf.LlavaNextImageProcessorPil(**sizes, image_grid_pinpoints=grids)
    return config, tf.LlavaNextProcessor(images, **parts)


def save_twin(
    folder: Path,
    config: Any,
    processor: Any,
    dtype: torch.dtype = torch.float32,
    device: str = "cpu",
) -> Path:
    torch.manual_seed(0)
    with torch.device(device):
        model = tf.AutoModelForImageTextToText.from_config(config, dtype=dtype)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
