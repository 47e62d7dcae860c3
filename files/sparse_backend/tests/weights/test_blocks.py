import gguf
import numpy as np
import pytest
import torch

from devtools.random_blocks import WITHOUT_FLOAT16_SCALE, dequantize, random_blocks, set_scales
from sparse_backend.gguf.affine import AFFINE_TYPES, scales_and_zeros
from sparse_backend.gguf.blocks import READABLE_TYPES, Blocks, Quant
from sparse_backend.kernels.packed.layout import unpack_reference
from sparse_backend.matrices.repack import repack_reference

EDGE_SCALES = [0, 2.0**-24, -(2.0**-24), 2.0**-14, -0.01, 0.01, 65504]


def by_name(types):
    return pytest.mark.parametrize("quant", sorted(types), ids=lambda quant: quant.name)


def arbitrary_blocks(quant):
    """Any bytes at all, but for the scales: every pair of edge cases."""
    size = gguf.GGML_QUANT_SIZES[quant][1]
    pairs = np.array([(scale, minimum) for scale in EDGE_SCALES for minimum in EDGE_SCALES] * 8)
    blocks = np.random.default_rng(0).integers(256, size=(len(pairs), size), dtype=np.uint8)
    if quant == Quant.MXFP4:
        blocks[:, 0] //= 2  # larger exponents overflow float32
    elif quant == Quant.NVFP4:
        blocks[:, :4] &= 0x7F
    else:
        set_scales(blocks, quant, pairs if AFFINE_TYPES[quant].has_minimum else pairs[:, 0])
    return blocks


def test_every_type_that_holds_weights_is_readable():
    scratch_types = {"Q8_1", "Q8_K", "I8", "I16", "I32", "I64", "F64"}
    assert {quant.name for quant in set(Quant) - READABLE_TYPES} == scratch_types


@by_name(READABLE_TYPES)
def test_values_are_the_gguf_package_s(quant):
    data = random_blocks(quant, (3, 5, 512), 0.02, np.random.default_rng(0))
    expected = dequantize(data, quant)
    assert 0.005 < expected.std() < 0.04
    blocks = Blocks(quant, torch.from_numpy(data))
    assert np.array_equal(blocks.dequantize(torch.float32), expected)


@by_name(AFFINE_TYPES)
def test_zero_tiny_and_negative_scales_are_exact(quant):
    data = arbitrary_blocks(quant)
    blocks = Blocks(quant, torch.from_numpy(data))
    assert np.array_equal(blocks.dequantize(torch.float32), dequantize(data, quant))
    assert blocks.fields()[0].max().item() < 2 ** AFFINE_TYPES[quant].bits


@by_name(set(AFFINE_TYPES) - set(WITHOUT_FLOAT16_SCALE))
def test_zero_points_lose_only_their_rounding(quant):
    data, affine = arbitrary_blocks(quant), AFFINE_TYPES[quant]
    integers, scales, minimums = Blocks(quant, torch.from_numpy(data)).fields()
    scale, zero = scales_and_zeros(scales, minimums)
    zero = 2 ** (affine.bits - 1) if zero is None else zero.double()[..., None]
    values = (integers.unflatten(1, (-1, affine.group)).double() - zero) * scale[..., None]
    exact = torch.from_numpy(dequantize(data, quant)).view_as(values)
    allowed = exact.abs() + (0 if minimums is None else minimums.abs()[..., None])
    assert ((values - exact).abs() <= allowed * 2**-8 * 1.01).all()


@pytest.mark.parametrize("shape", [(70, 512), (3, 130, 256)], ids=["linear", "experts"])
@by_name(AFFINE_TYPES)
def test_repacking_keeps_the_values(quant, shape, monkeypatch):
    monkeypatch.setattr("sparse_backend.gguf.blocks.CHUNK_VALUES", 20_000)
    data = random_blocks(quant, shape, 0.02, np.random.default_rng(0))
    packed = repack_reference(Blocks(quant, torch.from_numpy(data)), torch.float32)
    assert packed.form.padded_rows % 128 == 0
    assert np.allclose(unpack_reference(packed).view(shape), dequantize(data, quant), atol=1e-7)


@by_name(READABLE_TYPES)
def test_padding_rows_are_zero(quant):
    data = random_blocks(quant, (2, 256), 0.02, np.random.default_rng(0))
    values = Blocks(quant, torch.from_numpy(data)).padded(5).dequantize(torch.float32)
    assert values.shape == (5, 256)
    assert not values[2:].any()
