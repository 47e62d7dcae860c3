"""Triton's interpreter cuts floats to bfloat16, and loses the carry when it rounds them to e4m3."""

from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

_convert = interpreter._convert_float
_TYPES = {"fp8e4nv": (torch.float8_e4m3fn, torch.uint8), "bf16": (torch.bfloat16, torch.uint16)}


def _corrected(values: np.ndarray, source: Any, target: Any, rounding: Any) -> np.ndarray:
    if source != tl.float32 or target.name not in _TYPES:
        return _convert(values, source, target, rounding)
    narrow, bits = _TYPES[target.name]
    floats = torch.tensor(values.view(np.float32))
    if target.is_fp8():  # which saturates
        floats = floats.clamp(torch.finfo(narrow).min, torch.finfo(narrow).max)
    return floats.to(narrow).view(bits).numpy()


def round_as_a_gpu_does() -> None:
    interpreter._convert_float = _corrected
