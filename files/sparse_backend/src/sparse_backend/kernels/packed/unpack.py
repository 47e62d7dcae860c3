"""Load a thread's share of 32 columns of a strip, and later turn it into bfloat16.

An integer below 256, read as bfloat16, is that many times 2 ** -133. The GPU multiplies such
denormals at full speed, so two weights cost a shift, a mask and one multiply-add.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from sparse_backend.kernels.packed.layout import slot_bits
from sparse_backend.kernels.packed.registers import (
    halves,
    load_run,
    load_words,
    multiply_add,
    signs_of_bytes,
    stack,
    twice,
)

UNIT = gl.constexpr(2.0**-32)  # of the results: scales times 2 ** 133 would overflow
_ONCE = gl.constexpr("evict_first")  # the caches are better spent on activations
_SCALE_GAIN = gl.constexpr(2.0 ** (133 - 32))


@gluon.jit
def load_group(
    matrix: gl.tuple, FORM: gl.constexpr, group: gl.tensor, strip: gl.tensor, lane: gl.tensor
) -> gl.tuple:
    """The words of the group's two tiles, and its one or two sets of scales and zeros.

    `group` counts on through the experts, and `lane` is one of the strip's four.
    """
    STRIPS: gl.constexpr = FORM.padded_rows // 8
    SETS: gl.constexpr = 32 // FORM.group
    group = group.to(gl.int64)
    words = matrix[0] + group * (8 * STRIPS * FORM.bits) + (4 * strip + lane) * FORM.bits
    tiles = (
        load_words(words, FORM.bits, _ONCE),
        load_words(words + 4 * STRIPS * FORM.bits, FORM.bits, _ONCE),
    )
    tables: gl.tuple = ()
    for index in gl.static_range(SETS):
        table = group * (4 * SETS * STRIPS) + 4 * strip + 4 * STRIPS * index
        scales = load_run(matrix[1] + table, 4, _ONCE)
        zeros = load_run(matrix[2] + table, 4, _ONCE) if FORM.has_zeros else scales
        tables += ((scales, zeros),)
    return tiles, tables


@gluon.jit
def unpack_group(loaded: gl.tuple, FORM: gl.constexpr) -> gl.tensor:
    """A warp's weights times UNIT, [warps, (8 rows of a strip, 8 quads of lanes), 32 columns]."""
    tiles, tables = loaded
    values: gl.tuple = ()
    for tile in gl.static_range(2):
        scales, offsets = _scales_and_offsets(tables[tile * 16 // FORM.group], FORM)
        integers = halves(_pairs(tiles[tile], FORM.bits))
        values += (multiply_add(integers, twice(twice(scales)), twice(twice(offsets))),)
    WARPS: gl.constexpr = values[0].shape[0] // 32
    # [warp, quad, lane, tile, row, half of the tile, odd]
    by_thread = stack(values).reshape([WARPS, 8, 4, 2, 8, 2, 2])
    return by_thread.permute([0, 4, 1, 3, 5, 2, 6]).reshape([WARPS, 64, 32])


@gluon.jit
def _scales_and_offsets(table: gl.tuple, FORM: gl.constexpr) -> gl.tuple:
    scales = halves(table[0])
    if FORM.has_zeros:
        offsets = _times(multiply_add(scales, halves(table[1]), _filled(scales, 0.0)), -UNIT)
    else:
        offsets = _times(scales, -UNIT * 2 ** (FORM.bits - 1))
    return _times(scales, _SCALE_GAIN), offsets


@gluon.jit
def _filled(like: gl.tensor, VALUE: gl.constexpr) -> gl.tensor:
    return gl.full_like(like, VALUE, dtype=gl.float32).to(gl.bfloat16)


@gluon.jit
def _times(values: gl.tensor, FACTOR: gl.constexpr) -> gl.tensor:
    return multiply_add(values, _filled(values, FACTOR), _filled(values, 0.0))


@gluon.jit
def _pairs(words: gl.tuple, BITS: gl.constexpr) -> gl.tensor:
    """A tile's 32 integers, two in a word."""
    SLOT: gl.constexpr = slot_bits(BITS)
    EVERY_SLOT: gl.constexpr = (2**32 - 1) // (2**SLOT - 1)
    pairs: gl.tuple = ()
    for turn in gl.static_range(SLOT):
        # A turn's values start alike in all slots of a word, so they are aligned at once.
        word = words[turn * BITS // SLOT]
        if turn * BITS % SLOT + BITS > SLOT:
            low_bits = EVERY_SLOT * (2 ** ((turn + 1) * BITS % SLOT) - 1)
            word = words[turn * BITS // SLOT + 1] & low_bits | word >> (SLOT - BITS) & ~low_bits
        elif BITS == 8:  # Humming keeps these as a sign and a complemented magnitude
            word ^= signs_of_bytes(word) | -0x7F7F7F80
        else:
            word >>= turn * BITS % SLOT
        for position in gl.static_range(0, 16, SLOT):
            pairs += ((word >> position) & (2**BITS - 1) * 0x10001,)
    return stack(pairs)
