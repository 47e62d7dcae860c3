from itertools import product

import pytest
import torch

from sparse_backend.kernel_benchmark.bare_gather import bare_gather
from sparse_backend.kernel_benchmark.inputs import latent_cache, page_table
from sparse_backend.kernels import sparse_attention
from sparse_backend.kernels.cache import LATENT, PAGE, ROPE, ROW, Layout, Pages
from sparse_backend.kernels.device import H100, RTX_PRO_6000
from sparse_backend.kernels.sparse_mla import attention as sparse_mla
from sparse_backend.kernels.sparse_mla.attention import (
    sparse_attention_reference,
    sparse_attention_triton,
)
from sparse_backend.kernels.sparse_mla.merge_splits import merge_splits, merge_splits_reference
from sparse_backend.kernels.sparse_mla.tiling import plan

SCALE = 0.125  # peaked enough that a wrong row shows
LAYOUTS = pytest.mark.parametrize("layout", Layout, ids=lambda layout: layout.name)


def case(tokens, heads, top_k, layout, dtype, device, rows=512):
    q = torch.randn(tokens, heads, ROW, dtype=dtype, device=device)
    indices = torch.randint(rows, (tokens, top_k), dtype=torch.int32, device=device)
    return q, latent_cache(rows, layout, dtype, device), indices


def assert_matches(out, q, cache, indices, **options):
    whole_q = torch.cat(q, -1) if isinstance(q, tuple) else q
    expected = sparse_attention_reference(whole_q.float(), cache, indices, SCALE, **options)
    assert out.dtype == whole_q.dtype
    error = (out - expected).norm(dim=-1)
    assert (error <= 3 * torch.finfo(out.dtype).eps * expected.norm(dim=-1)).all()


def check(q, cache, indices, **options):
    out = sparse_attention_triton(q, cache, indices, SCALE, **options)
    assert_matches(out, q, cache, indices, **options)
    return out


def every_tiling():
    sizes = product(Layout, range(1, 400), (8, 16, 32), (H100, RTX_PRO_6000))
    return sorted(
        {(kind, plan(n, heads, 2048, kind, gpu)[0]) for kind, n, heads, gpu in sizes}, key=str
    )


def test_reference_is_ordinary_attention_over_the_chosen_rows():
    q, cache, indices = case(1, 3, 20, Layout.PLAIN, torch.float32, "cpu")
    keys = cache[indices[0, 5:]]
    indices[0, :5] = -1
    expected = torch.nn.functional.scaled_dot_product_attention(
        q[0], keys, keys[:, :LATENT], scale=SCALE
    )
    torch.testing.assert_close(sparse_attention(q, cache, indices, SCALE)[0], expected)


@LAYOUTS
@pytest.mark.parametrize(
    ("tokens", "heads", "top_k"),
    [(1, 8, 256), (9, 8, 128), (2, 8, 384), (2, 16, 100), (1, 40, 64), (2, 2, 7)],
)
def test_matches_reference(tokens, heads, top_k, layout, dtype, device):
    cache_scale = torch.tensor(0.75, device=device)
    check(*case(tokens, heads, top_k, layout, dtype, device), cache_scale=cache_scale)


@pytest.mark.parametrize(("layout", "tiling"), every_tiling(), ids=str)
@pytest.mark.parametrize("splits", [1, 2])
def test_every_tiling_with_padding_anywhere(splits, layout, tiling, dtype, device, monkeypatch):
    monkeypatch.setattr(sparse_mla, "plan", lambda *_: (tiling, splits))
    top_k = min(splits * tiling.capacity, 330)
    q, cache, indices = case(4, tiling.heads, top_k, layout, dtype, device)
    indices = indices | 1
    cache.view(torch.uint8)[::2] = 0xFF  # NaN in every format
    indices[0] = -1
    indices[1, :100] = -1
    indices[2, 1:] = -1
    indices[3][torch.rand_like(indices[3], dtype=torch.float32) < 0.5] = -1
    assert not check(q, cache, indices)[0].any()


@LAYOUTS
def test_the_benchmark_s_bare_gather_reads_every_word(layout, dtype, device):
    _, cache, indices = case(2, 8, 32, layout, dtype, device)
    expected = (cache.view(torch.int32)[indices] >> 16).sum((1, 2)).int()
    assert torch.equal(bare_gather(cache, indices), expected)


@LAYOUTS
def test_pages_and_lengths_as_vllm_gives_them(layout, dtype, device):
    stride = 2 * PAGE  # another layer's pages lie between ours
    q, cache, _ = case(5, 8, 1, layout, dtype, device, rows=6 * stride)
    head_major = q[..., :LATENT].transpose(0, 1).contiguous().transpose(0, 1)
    positions = torch.randint(3 * PAGE, (5, 256), dtype=torch.int32, device=device)[:, :128]
    lengths = torch.tensor([0, 1, 33, 128, 190], dtype=torch.int32, device=device)
    positions[0] = positions[1, 1:] = 5  # stale
    positions[4, ::3] = 2**30  # junk, as in vLLM's warm-up runs
    requests = torch.tensor([0, 1, 1, 0, 1], dtype=torch.int32, device=device)
    pages = Pages(page_table(2, 3, device), requests, stride)
    check((head_major, q[..., -ROPE:]), cache, positions, pages=pages, lengths=lengths)


@pytest.mark.parametrize(("tokens", "top_k"), [(0, 128), (2, 0)])
def test_nothing_to_attend_to(tokens, top_k, dtype, device):
    assert not check(*case(tokens, 8, top_k, Layout.PLAIN, dtype, device)).any()


def test_top_k_beyond_one_program(dtype, device):
    check(*case(5, 8, 2176, Layout.FP8, dtype, device))


@pytest.mark.parametrize("size", [1e-4, 1e3])
def test_scaled_rows_keep_their_precision(size, dtype, device):
    q, cache, indices = case(2, 8, 128, Layout.FP8_DS_MLA, dtype, device)
    cache[:, LATENT : LATENT + 16].view(torch.float32).mul_(size)
    q[..., :LATENT] /= size
    check(q, cache, indices)


@LAYOUTS
@pytest.mark.parametrize("size", [1e-4, 30])
def test_a_query_s_two_parts_may_differ_in_size(size, layout, dtype, device):
    q, cache, indices = case(2, 8, 128, layout, dtype, device)
    q[0, :, :LATENT] *= size
    q[1, :, LATENT:] *= size
    check(q, cache, indices)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda q, cache, indices: (q.float(), cache, indices), "bfloat16 or float16"),
        (lambda q, cache, indices: (q, cache[:, :512], indices), "576 values or 656 bytes"),
        (lambda q, cache, indices: (q, cache, indices.long()), "int32"),
        (lambda q, cache, indices: (q, cache, indices[:, ::2]), "contiguous"),
        (lambda q, cache, indices: (q, cache, indices.repeat(1, 2000)), "131072 rows at most"),
    ],
)
def test_bad_input_is_named(change, complaint):
    with pytest.raises(ValueError, match=complaint):
        sparse_attention_triton(*change(*case(2, 8, 128, Layout.PLAIN, torch.half, "cpu")), SCALE)


def test_rows_beyond_32_bit_offsets(dtype, device):
    q, rows, indices = case(2, 8, 64, Layout.PLAIN, dtype, device)
    first = 2**31 // ROW + 1
    cache = rows.new_empty(first + len(rows), ROW)  # on the CPU, untouched pages take no memory
    cache[first:] = rows
    assert_matches(sparse_attention_triton(q, cache, indices + first, SCALE), q, rows, indices)


@pytest.mark.gpu
@LAYOUTS
@pytest.mark.parametrize(
    ("tokens", "heads"),
    [(1, 8), (17, 8), (50, 8), (70, 8), (128, 8), (3, 128), (40, 64), (150, 16), (70_000, 8)],
)
def test_full_size_gives_the_same_bits_on_every_run(tokens, heads, layout, gpu):
    top_k = 2048 if tokens < 2**16 else 128  # a grid's later axes end at 65,535
    inputs = case(tokens, heads, top_k, layout, torch.bfloat16, gpu, rows=50_000)
    first = check(*inputs)
    assert all(torch.equal(first, sparse_attention(*inputs, SCALE)) for _ in range(5))


@pytest.mark.gpu
@LAYOUTS
def test_graph_replays_with_new_inputs_and_junk_in_padded_tokens(layout, gpu):
    q, cache, positions = case(6, 8, 256, layout, torch.bfloat16, gpu, rows=8 * PAGE)
    lengths = torch.full((6,), 256, dtype=torch.int32, device=gpu)
    options = {"pages": Pages(page_table(1, 8, gpu), torch.zeros_like(lengths)), "lengths": lengths}
    check(q, cache, positions, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = sparse_attention(q, cache, positions, SCALE, **options)
    for real in (4, 1):
        q.normal_()
        positions.random_(8 * PAGE)
        lengths.random_(1, 300)
        lengths[real:], positions[real:] = 0, 2**30
        graph.replay()
        assert_matches(out, q, cache, positions, **options)


@pytest.mark.parametrize("splits", [2, 5, 64])
def test_merging_splits(device, splits):
    parts = torch.randn(2, 3, splits, 512, device=device)
    log_sums = torch.randn(2, 3, splits, device=device) * 20
    expected = merge_splits_reference(parts, log_sums)
    torch.testing.assert_close(merge_splits(parts, log_sums), expected, rtol=1e-4, atol=1e-4)
