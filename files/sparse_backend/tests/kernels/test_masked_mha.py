import math

import pytest
import torch

from sparse_backend.kernel_benchmark.inputs import (
    causal_choice,
    latent_cache,
    page_table,
    up_projections,
)
from sparse_backend.kernels.cache import PAGE, ROPE, Layout, Pages
from sparse_backend.kernels.masked_mha import HEAD_DIM, masked_attention, masked_attention_reference
from sparse_backend.kernels.sparse_mla.attention import sparse_attention_reference

SCALE = 0.125


def case(tokens, heads, context, top_k, layout, dtype, device):
    """The arguments up to `context`, for request 1. Unwritten rows of the cache are NaN."""
    table = page_table(2, math.ceil(context / PAGE), device)
    pages = Pages(table, torch.ones(tokens, dtype=torch.int32, device=device), 2 * PAGE)
    written = Pages(table, pages.requests[:1], 2 * PAGE).rows(
        torch.arange(context, device=device)[None]
    )
    cache = latent_cache(table.numel() * 2 * PAGE, layout, dtype, device)
    unwritten = torch.ones(len(cache), dtype=torch.bool, device=device)
    unwritten[written] = False
    cache.view(torch.uint8)[unwritten] = 0xFF
    q = torch.randn(tokens, heads, HEAD_DIM, dtype=dtype, device=device)
    lengths = torch.arange(context - tokens, context, dtype=torch.int32, device=device) + 1
    positions = causal_choice(lengths, top_k)
    up = up_projections(heads, dtype, device)
    return (q[..., :-ROPE], q[..., -ROPE:].clone()), cache, positions, SCALE, up, pages, lengths


def run(attend, arguments, context, dtype):
    q_nope = arguments[0][0]
    out = q_nope.new_full((*q_nope.shape[:2], HEAD_DIM), math.nan, dtype=dtype)
    attend(*arguments, context, out, torch.tensor(0.75, device=out.device))
    return out


def assert_matches(out, expected):
    error = (out - expected).norm(dim=-1)
    assert (error <= 3 * torch.finfo(out.dtype).eps * expected.norm(dim=-1)).all()


def test_reference_equals_latent_attention_between_the_projections():
    arguments = case(9, 2, 70, 16, Layout.PLAIN, torch.float32, "cpu")
    (q_nope, q_rope), cache, positions, _, up, pages, _ = arguments
    q = torch.einsum("thn,hnl->thl", q_nope, up.keys), q_rope
    latent = sparse_attention_reference(q, cache, positions, SCALE, pages=pages)
    torch.testing.assert_close(
        run(masked_attention_reference, arguments, 70, torch.float32),
        torch.einsum("thl,hlv->thv", latent, up.values),
    )


@pytest.mark.parametrize("layout", Layout, ids=lambda layout: layout.name)
@pytest.mark.parametrize(("tokens", "heads", "context"), [(130, 2, 130), (5, 3, 201)])
def test_matches_reference(tokens, heads, context, layout, dtype, device):
    arguments = case(tokens, heads, context, 48, layout, dtype, device)
    arguments[2][1] = -1
    arguments[2][2, ::2] = -1
    bound = context + 70  # vLLM may know only an upper bound
    out = run(masked_attention, arguments, bound, dtype)
    assert_matches(out, run(masked_attention_reference, arguments, bound, torch.float32))
    assert torch.equal(out, run(masked_attention, arguments, bound, dtype))


@pytest.mark.parametrize("offset", [-300, 300])
def test_extreme_scores_neither_overflow_nor_vanish(offset, dtype, device):
    arguments = case(6, 2, 100, 48, Layout.PLAIN, dtype, device)
    (_, q_rope), cache = arguments[:2]
    cache[:, -1] = 1  # so a query's last value is added to all of its scores
    q_rope[::2, :, -1] = offset / SCALE
    out = run(masked_attention, arguments, 100, dtype)
    assert_matches(out, run(masked_attention_reference, arguments, 100, torch.float32))
