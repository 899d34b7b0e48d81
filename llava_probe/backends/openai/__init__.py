"""Answers from OpenAI, or from any server that speaks its API. Imports the SDK only to use it."""

from llava_probe.backends.openai.backend import OpenAIBackend

__all__ = ["OpenAIBackend"]
