import pytest
import torch

from sparse_backend.kernels import expert_steps, routing
from sparse_backend.kernels.packed.route_blocks import (
    BLOCK,
    MOST_TOKENS,
    sort_routes,
    sort_routes_reference,
)


@pytest.mark.parametrize(("tokens", "experts", "hidden"), [(1, 256, 640), (17, 12, 256)])
def test_route(device, dtype, tokens, experts, hidden):
    x = torch.randn(tokens, hidden, device=device).to(dtype)
    router = (torch.randn(experts, hidden, device=device) / hidden**0.5).to(dtype)
    bias = torch.randn(experts, device=device) * 0.3 - 1  # the best scores have either sign
    ids, weights = routing.route(x, router, bias, 8, 2.5)
    expected_ids, expected_weights = routing.route_reference(x, router, bias, 8, 2.5)
    assert torch.equal(ids, expected_ids)
    torch.testing.assert_close(weights, expected_weights, rtol=1e-4, atol=0)


def test_a_row_of_nan_gets_distinct_experts(device, dtype):
    x = torch.full((1, 256), torch.nan, device=device, dtype=dtype)
    router = torch.ones(12, 256, device=device, dtype=dtype)
    ids, weights = routing.route(x, router, torch.zeros(12, device=device), 8, 2.5)
    assert ids.tolist() == [list(range(8))]
    assert weights.isfinite().all()


@pytest.mark.parametrize("weighted", [False, True])
def test_activate(device, weighted):
    gate_up = torch.randn(6, 2 * 384, device=device)
    weights = torch.rand(3, 2, device=device) if weighted else None
    expected = expert_steps.activate_reference(gate_up, weights)
    torch.testing.assert_close(expert_steps.activate(gate_up, weights), expected)


def test_add_experts(device):
    routed, shared = torch.randn(3, 4, 1280, device=device), torch.randn(3, 1280, device=device)
    expected = expert_steps.add_experts_reference(routed, shared)
    torch.testing.assert_close(expert_steps.add_experts(routed, shared), expected)


@pytest.mark.parametrize("tokens", [1, 8, 9, 33, MOST_TOKENS])
@pytest.mark.parametrize("skew", [0, 1, 100])
def test_sorted_blocks_hold_each_route_once_with_its_expert(device, tokens, skew):
    count, top_k = 12, 3
    liking = torch.rand(tokens, count, device=device) + skew * torch.rand(count, device=device)
    ids = liking.topk(top_k).indices.int()
    blocks = sort_routes(ids, count)
    used = blocks.experts >= 0
    routes, shared_blocks = blocks.routes[used], -(-tokens // BLOCK)
    owners = blocks.experts[used, None].expand_as(routes).clone()
    owners[:shared_blocks] = count
    expected = torch.nn.functional.pad(ids, (1, 0), value=count).flatten()
    assert routes[routes >= 0].sort().values.tolist() == list(range(len(expected)))
    assert torch.equal(owners[routes >= 0], expected[routes[routes >= 0]])
    assert len(routes) == (-(-expected.bincount() // BLOCK)).sum()
    reference = sort_routes_reference(ids, count)
    assert torch.equal(routes, reference.routes)
    assert torch.equal(blocks.experts[used], reference.experts)
