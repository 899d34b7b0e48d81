"""Choosing a device and a precision, and sharing out the device's memory."""

import numpy as np
import torch
from accelerate.utils import get_max_memory

from llava_probe.errors import InputError

GIB = 1 << 30


def choose_device(name: str) -> torch.device:
    """The named device, once it has been seen to compute."""
    if name == "auto":
        name = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f'"{name}" is not a device. Try cpu, cuda, cuda:1 or mps.') from None
    if error := failure_of(device):
        raise InputError(
            f'torch {torch.__version__} cannot compute on "{name}": {error}\n'
            "Run on a GPU node. For an older GPU or driver, install another torch build (see "
            "`make install` in the README). To run on the CPU, pass --device cpu."
        )
    return device


def failure_of(device: torch.device) -> str | None:
    """The error that a small computation gives, if any."""
    try:
        (torch.ones(8, 8, device=device) @ torch.ones(8, 8, device=device)).sum().item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).splitlines()[0]
    return None


def ran_out_of_memory(error: Exception) -> bool:
    """The driver, cuBLAS and Triton report it with errors of their own."""
    said = any(words in str(error) for words in ("out of memory", "ALLOC_FAILED"))
    return said or isinstance(error, torch.OutOfMemoryError)


def choose_dtype(device: torch.device, stored: torch.dtype | None) -> torch.dtype:
    """The weights' own half precision where the device is fast at it."""
    if device.type == "cpu":
        native = torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if native else torch.float32
    lacks_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)
    return torch.float16 if stored == torch.float16 or lacks_bfloat16 else torch.bfloat16


def describe(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def send(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy to the device, without waiting for a GPU's queue to drain."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(device)
        index = torch.cuda.current_device() if device.index is None else device.index
        allowed = int(total * torch.cuda.get_per_process_memory_fraction(index))
        return min(free, allowed - torch.cuda.memory_reserved(device))
    memory = get_max_memory()
    return int(memory.get("cpu") or memory[device.type])


def pool_bytes(device: torch.device) -> int:
    """What the key-value pool may take, leaving room for activations and logits."""
    free = free_memory(device)
    if device.type == "cuda":
        return free - max(3 * GIB // 2, free // 16)
    # Other jobs share this memory, and a larger pool would make a CPU no faster.
    return min(free // 2, 4 * GIB)


def place_weights(device: torch.device, size: int, hint: str) -> str | dict[str, torch.device]:
    """A device map that holds `size` bytes of weights, and offloads none."""
    cards = [device]
    if device.type == "cuda" and device.index is None:
        cards = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    working = 2 * GIB if device.type == "cuda" else 0
    room = [free_memory(card) - working for card in cards]
    if size <= room[0]:
        return {"": cards[0]}
    if size <= sum(room):
        return "balanced"
    raise InputError(
        f"The model's weights need {size / GIB:.1f} GiB, and {describe(device)} has room for "
        f"{max(sum(room), 0) / GIB:.1f}. {hint}"
    )
