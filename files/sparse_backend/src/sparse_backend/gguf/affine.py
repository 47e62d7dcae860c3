"""Take GGUF's affine types apart into integers, scales and minimums, on any device.

Every value is `scale * integer - minimum`, with one scale and minimum for each group of 16 or 32
values. A type without minimums is centred: `scale * (integer - 2 ** (bits - 1))`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from gguf import GGMLQuantizationType as Quant
from torch import Tensor

# For blocks [n, bytes]: uint8 integers, float32 scales and minimums, each with n rows.
Fields = tuple[Tensor, Tensor, Tensor | None]
NEGLIGIBLE_SCALE = 2.0**-48  # the smallest minimum that GGUF can store is 2 ** -24
FP4_DOUBLED = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class AffineType:
    bits: int
    group: int
    has_minimum: bool
    unpack: Callable[[Tensor], Fields]

    @property
    def repacked_bits(self) -> float:
        """Bits a value takes on the GPU, with its share of 16-bit scales and zero points."""
        return self.bits + 16 * (1 + self.has_minimum) / self.group


def scales_and_zeros(
    scales: Tensor, minimums: Tensor | None, dtype: torch.dtype = torch.bfloat16
) -> tuple[Tensor, Tensor | None]:
    """Turn `scale * integer - minimum` into `scale * (integer - zero)`."""
    if minimums is None:
        return scales.to(dtype), None
    # A constant group has scale 0, which would lose its minimum.
    scales = torch.where((scales == 0) & (minimums != 0), NEGLIGIBLE_SCALE, scales)
    return scales.to(dtype), torch.where(minimums == 0, 0, minimums / scales).to(dtype)


def _half(data: Tensor) -> Tensor:
    return data.contiguous().view(torch.float16).float()


def _bit_fields(data: Tensor, width: int, run: int) -> Tensor:
    """Each `run` bytes give their lowest fields of `width` bits first, then the next higher."""
    shifts = torch.arange(0, 8, width, dtype=torch.uint8, device=data.device)
    runs = data.unflatten(1, (-1, 1, run))
    return ((runs >> shifts[:, None]) & (2**width - 1)).flatten(1)


def _five_bits(low: Tensor, high: Tensor) -> Tensor:
    return _bit_fields(low, 4, 16) | _bit_fields(high, 1, 1) << 4


def _q4_0(blocks: Tensor) -> Fields:
    scale, nibbles = blocks.split([2, 16], 1)
    return _bit_fields(nibbles, 4, 16), _half(scale), None


def _q4_1(blocks: Tensor) -> Fields:
    scale, offset, nibbles = blocks.split([2, 2, 16], 1)
    return _bit_fields(nibbles, 4, 16), _half(scale), -_half(offset)


def _q5_0(blocks: Tensor) -> Fields:
    scale, high, low = blocks.split([2, 4, 16], 1)
    return _five_bits(low, high), _half(scale), None


def _q5_1(blocks: Tensor) -> Fields:
    scale, offset, high, low = blocks.split([2, 2, 4, 16], 1)
    return _five_bits(low, high), _half(scale), -_half(offset)


def _q8_0(blocks: Tensor) -> Fields:
    scale, signed = blocks.split([2, 32], 1)
    return signed ^ 0x80, _half(scale), None


def _q2_k(blocks: Tensor) -> Fields:
    factors, pairs, scale, minimum = blocks.split([16, 64, 2, 2], 1)
    integers = _bit_fields(pairs, 2, 32)
    return integers, _half(scale) * (factors & 15), _half(minimum) * (factors >> 4)


def _q3_k(blocks: Tensor) -> Fields:
    high, low, factors_low, factors_high, scale = blocks.split([32, 64, 8, 4, 2], 1)
    factors = _bit_fields(factors_low, 4, 8) | _bit_fields(factors_high, 2, 4) << 4
    integers = _bit_fields(low, 2, 32) | _bit_fields(high, 1, 32) << 2
    return integers, _half(scale) * (factors.float() - 32), None


def _k_scales(head: Tensor) -> tuple[Tensor, Tensor]:
    """The 16 bytes that open Q4_K and Q5_K: two halves, then eight 6-bit factors for each."""
    scale, minimum, first, second, shared = head.split([2, 2, 4, 4, 4], 1)
    scales = torch.cat([first & 63, shared & 15 | first >> 6 << 4], 1)
    minimums = torch.cat([second & 63, shared >> 4 | second >> 6 << 4], 1)
    return _half(scale) * scales, _half(minimum) * minimums


def _q4_k(blocks: Tensor) -> Fields:
    head, nibbles = blocks.split([16, 128], 1)
    return _bit_fields(nibbles, 4, 32), *_k_scales(head)


def _q5_k(blocks: Tensor) -> Fields:
    head, high, low = blocks.split([16, 32, 128], 1)
    return _bit_fields(low, 4, 32) | _bit_fields(high, 1, 32) << 4, *_k_scales(head)


def _q6_k(blocks: Tensor) -> Fields:
    low, high, factors, scale = blocks.split([128, 64, 16, 2], 1)
    integers = _bit_fields(low, 4, 64) | _bit_fields(high, 2, 32) << 4
    return integers, _half(scale) * factors.view(torch.int8), None


def _q1_0(blocks: Tensor) -> Fields:
    scale, signs = blocks.split([2, 16], 1)
    return _bit_fields(signs, 1, 1) * 2 + 1, _half(scale).expand(-1, 4), None


def _tq1_0(blocks: Tensor) -> Fields:
    *runs, scale = blocks.split([32, 16, 4, 2], 1)
    # A byte is a base-3 fraction: multiplying, with overflow, brings each digit to the top.
    shifted = [
        run * 3**digit
        for run, digits in zip(runs, (5, 5, 4), strict=True)
        for digit in range(digits)
    ]
    trits = (torch.cat(shifted, 1).short() * 3 >> 8).byte()
    return trits + 1, _half(scale).expand(-1, 8), None


def _tq2_0(blocks: Tensor) -> Fields:
    pairs, scale = blocks.split([64, 2], 1)
    # -1 to 2 fits the centred range -2 to 1 only when negated.
    return 3 - _bit_fields(pairs, 2, 32), -_half(scale).expand(-1, 8), None


def _fp4_integers(codes: Tensor) -> Tensor:
    return (torch.tensor(FP4_DOUBLED, device=codes.device) + 16).byte()[codes.int()]


def _mxfp4(blocks: Tensor) -> Fields:
    exponent, codes = blocks.split([1, 16], 1)
    scale = exponent.view(torch.float8_e8m0fnu).float() / 2
    return _fp4_integers(_bit_fields(codes, 4, 16)), scale, None


def _nvfp4(blocks: Tensor) -> Fields:
    scales, codes = blocks.split([4, 32], 1)
    scales = (scales & 0x7F).view(torch.float8_e4m3fn).float().nan_to_num(0) / 2
    return _fp4_integers(_bit_fields(codes, 4, 8)), scales, None


AFFINE_TYPES = {
    Quant.Q4_0: AffineType(4, 32, False, _q4_0),
    Quant.Q4_1: AffineType(4, 32, True, _q4_1),
    Quant.Q5_0: AffineType(5, 32, False, _q5_0),
    Quant.Q5_1: AffineType(5, 32, True, _q5_1),
    Quant.Q8_0: AffineType(8, 32, False, _q8_0),
    Quant.Q2_K: AffineType(2, 16, True, _q2_k),
    Quant.Q3_K: AffineType(3, 16, False, _q3_k),
    Quant.Q4_K: AffineType(4, 32, True, _q4_k),
    Quant.Q5_K: AffineType(5, 32, True, _q5_k),
    Quant.Q6_K: AffineType(6, 16, False, _q6_k),
    # These hold small integers in disguise, and vllm-gguf-plugin has no kernels for them.
    Quant.Q1_0: AffineType(2, 32, False, _q1_0),
    Quant.TQ1_0: AffineType(2, 32, False, _tq1_0),
    Quant.TQ2_0: AffineType(2, 32, False, _tq2_0),
    Quant.MXFP4: AffineType(5, 32, False, _mxfp4),
    Quant.NVFP4: AffineType(5, 16, False, _nvfp4),
}
