"""The small kernels between a layer's large ones."""

import pytest
import torch

from sparse_backend.kernel_benchmark.inputs import up_projections
from sparse_backend.kernels.norm import add_and_normalize, add_and_normalize_reference
from sparse_backend.kernels.queries import prepare_queries, prepare_queries_reference
from sparse_backend.kernels.thin_product import product_reference, thin_product


def test_norm(device, dtype):
    x, residual = torch.randn(2, 3, 384, dtype=dtype, device=device) * 30
    arguments = x, residual, torch.randn(384, dtype=dtype, device=device), 1e-5
    expected = add_and_normalize_reference(*arguments)
    torch.testing.assert_close(add_and_normalize(*arguments), expected)


@pytest.mark.parametrize("tokens", [1, 17])
@pytest.mark.parametrize("kind", ["keys", "values", "long"])
def test_thin_product(device, dtype, tokens, kind):
    long = torch.randn(20, 1280, dtype=dtype, device=device).T[None] / 36
    matrices = (up_projections(2, dtype, device)._asdict() | {"long": long})[kind]
    heads, inputs, outputs = matrices.shape
    x = torch.randn(tokens, heads, inputs + 64, dtype=dtype, device=device)
    x[..., inputs:] = torch.nan
    found, expected = x.new_zeros(2, tokens + 1, heads, outputs + 16)
    thin_product(x[..., :inputs], matrices, found[:tokens, :, :outputs])
    product_reference(x[..., :inputs], matrices, expected[:tokens, :, :outputs])
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0.01)


def query_inputs(device, dtype):
    positions = torch.tensor([7, 0, 49], device=device)
    angles = torch.randn(2, 50, 32, device=device)
    table, index_table = torch.cat([angles.cos(), angles.sin()], -1).to(dtype)
    q = torch.randn(3, 6, 256, dtype=dtype, device=device)[..., 192:]
    sizes = torch.logspace(-7, 3, 32, device=device)[:, None]
    index_q = (torch.randn(3, 32, 128, device=device) * sizes).to(dtype)
    weights = torch.randn(3, 160, dtype=dtype, device=device)[:, 128:]
    return positions, q, table, index_q, index_table, weights


def assert_same_queries(found, expected):
    assert (found[0].float() != expected[0].float()).float().mean() < 0.001  # at a rounding's edge
    torch.testing.assert_close(found[1], expected[1], atol=0, rtol=1e-6)
    torch.testing.assert_close(found[2], expected[2])


def test_queries(device, dtype):
    arguments = query_inputs(device, dtype)
    expected = prepare_queries_reference(*arguments, 0.25)
    assert_same_queries(prepare_queries(*arguments, 0.25), expected)
    without_indexer = prepare_queries(*arguments[:3], None, None, None, 0.0)
    torch.testing.assert_close(without_indexer, (None, None, expected[2]))


@pytest.mark.gpu
def test_queries_are_vllm_s(gpu):
    from vllm.models.deepseek_v32.common.kernels import fused_q

    *arguments, weights = query_inputs(gpu, torch.bfloat16)
    expected = fused_q(
        *arguments, arguments[1], torch.ones(1, device=gpu), weights, 0.5, 0.5,
        index_rope_interleave=True, quantize_mqa=False,
    )  # fmt: skip
    assert_same_queries(prepare_queries(*arguments, weights, 0.25), expected)
