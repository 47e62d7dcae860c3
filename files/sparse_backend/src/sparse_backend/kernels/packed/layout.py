"""Humming's layout of quantized weights, which is that of a tensor core's operand.

A tile is 16 columns of 64 rows, spread over 32 lanes. Lane `4 * r + c` has `bits` words with
32 values: value `v` is in row `8 * (v // 4) + r` and column `8 * (v // 2 % 2) + 2 * c + v % 2`.
A *strip* is the 8 rows that share `r`; their scales are adjacent too.
"""

from typing import NamedTuple

import torch
import triton


class Form(NamedTuple):
    bits: int
    group: int  # columns that share a scale: 16 or 32
    has_zeros: bool  # without zero points, the integers are centred on 2 ** (bits - 1)
    padded_rows: int
    columns: int


class Packed(NamedTuple):
    """Values `scale * (integer - zero)`. A linear layer has one expert."""

    words: torch.Tensor  # int32 [experts, columns / 16, padded_rows * bits / 2]
    scales: torch.Tensor  # bf16 [experts, columns / group, padded_rows]
    zeros: torch.Tensor | None  # like the scales
    form: Form
    rows: int

    def arguments(self) -> tuple[tuple[torch.Tensor, ...], Form]:
        zeros = self.scales if self.zeros is None else self.zeros
        return (self.words, self.scales.view(torch.int32), zeros.view(torch.int32)), self.form


class Piece(NamedTuple):
    """`width` bits at `position` in `word` are a value's bits from `shift` upwards."""

    word: int
    position: int
    width: int
    shift: int


@triton.constexpr_function
def slot_bits(bits: int) -> int:
    return 1 << (bits - 1).bit_length()


def pieces(bits: int, value: int) -> tuple[Piece, ...]:
    """Where a lane keeps a value.

    Words are cut into slots of a power of two. Even values fill the low half-word and odd ones the
    high. What is too wide for the rest of its slot goes on in the same slot of the next word.
    """
    size = slot_bits(bits)
    slots = 32 // size
    turn, index = divmod(value, slots)
    slot = (index // 2 + index % 2 * slots // 2) * size
    word, used = divmod(turn * bits, size)
    width = min(bits, size - used)
    top = Piece(word, slot + used, width, bits - width)
    return (top,) if width == bits else (top, Piece(word + 1, slot, bits - width, 0))


def pack_reference(
    integers: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor | None, bits: int
) -> Packed:
    """What Humming makes of integers [experts, rows, columns], in plain PyTorch."""
    experts, rows, columns = integers.shape
    integers = integers.long()
    if bits == 8:
        integers = torch.where(integers >= 128, integers - 128, 255 - integers)
    tiles = integers.view(experts, rows // 64, 8, 8, columns // 16, 2, 4, 2)
    lanes = tiles.permute(0, 4, 1, 3, 6, 2, 5, 7).flatten(-3)
    words = lanes.new_zeros(*lanes.shape[:-1], bits)
    for value in range(32):
        for word, position, width, shift in pieces(bits, value):
            words[..., word] |= (lanes[..., value] >> shift & 2**width - 1) << position

    def by_strip(table: torch.Tensor) -> torch.Tensor:
        return table.unflatten(1, (-1, 8, 8)).permute(0, 4, 1, 3, 2).flatten(2).contiguous()

    form = Form(bits, columns // scales.shape[-1], zeros is not None, rows, columns)
    zeros = None if zeros is None else by_strip(zeros)
    return Packed(words.flatten(2).int().contiguous(), by_strip(scales), zeros, form, rows)


def unpack_reference(matrix: Packed) -> torch.Tensor:
    """The values [experts, rows, columns], in the type of the scales."""
    bits, group, _, rows, columns = matrix.form
    words = matrix.words.view(-1, columns // 16, rows // 64, 8, 4, bits)
    lanes = words.new_zeros(*words.shape[:-1], 32)
    for value in range(32):
        for word, position, width, shift in pieces(bits, value):
            lanes[..., value] |= (words[..., word] >> position & 2**width - 1) << shift
    if bits == 8:
        lanes = torch.where(lanes < 128, lanes + 128, 255 - lanes)
    integers = lanes.unflatten(-1, (8, 2, 2)).permute(0, 2, 5, 3, 1, 6, 4, 7)

    def by_row(table: torch.Tensor) -> torch.Tensor:
        strips = table.view(-1, columns // group, rows // 64, 8, 8)
        return strips.permute(0, 2, 4, 3, 1).flatten(1, 3)[..., None].float()

    zeros = 2 ** (bits - 1) if matrix.zeros is None else by_row(matrix.zeros)
    values = (integers.reshape(-1, rows, columns // group, group) - zeros) * by_row(matrix.scales)
    return values.flatten(2)[:, : matrix.rows].to(matrix.scales.dtype)
