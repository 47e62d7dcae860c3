"""Multi-head latent attention over a chosen set of cache rows for each token."""

import math

import torch
import triton

from sparse_backend.kernels.cache import LATENT, ROPE, Layout, Pages, read_rows
from sparse_backend.kernels.device import gpu_of, launch, overlap_options
from sparse_backend.kernels.sparse_mla.merge_splits import MAX_SPLITS, merge_splits
from sparse_backend.kernels.sparse_mla.program import attend
from sparse_backend.kernels.sparse_mla.tiling import ROWS_PER_SPLIT, plan

Query = torch.Tensor | tuple[torch.Tensor, torch.Tensor]

_REFERENCE_ROWS = 2**14  # gathered at a time


def sparse_attention(
    q: Query,
    cache: torch.Tensor,
    indices: torch.Tensor,
    scale: float,
    *,
    cache_scale: torch.Tensor | None = None,
    pages: Pages | None = None,
    lengths: torch.Tensor | None = None,
) -> torch.Tensor:
    """Attend from each token to its own rows of the cache. Returns [tokens, heads, 512].

    `q` is [tokens, heads, 576], or its first 512 and last 64 columns. `cache` is [rows, width] in
    any `Layout`; `cache_scale` belongs to FP8. `indices` is [tokens, k] of int32 with -1 anywhere:
    rows, or with `pages`, positions in the token's request. With `lengths`, token t reads only its
    first `lengths[t]` indices. A token with no row gives zeros.
    """
    run = sparse_attention_reference if cache.is_cpu else sparse_attention_triton
    return run(q, cache, indices, scale, cache_scale=cache_scale, pages=pages, lengths=lengths)


def sparse_attention_reference(
    q: Query,
    cache: torch.Tensor,
    indices: torch.Tensor,
    scale: float,
    *,
    cache_scale: torch.Tensor | None = None,
    pages: Pages | None = None,
    lengths: torch.Tensor | None = None,
) -> torch.Tensor:
    q = torch.cat(q, dim=-1) if isinstance(q, tuple) else q
    if lengths is not None:
        unread = torch.arange(indices.shape[1], device=indices.device) >= lengths[:, None]
        indices = indices.masked_fill(unread, -1)
    rows = indices if pages is None else pages.rows(indices)
    out = q.new_empty(*q.shape[:2], LATENT)
    step = max(1, _REFERENCE_ROWS // max(1, indices.shape[1]))
    for start in range(0, len(q), step):
        part = slice(start, start + step)
        keys = read_rows(cache, rows[part], cache_scale)
        absent = (rows[part] < 0)[:, None]
        scores = (q[part].float() @ keys.mT * scale).masked_fill(absent, -math.inf)
        out[part] = scores.softmax(-1).masked_fill(absent, 0) @ keys[..., :LATENT]
    return out


def sparse_attention_triton(
    q: Query,
    cache: torch.Tensor,
    indices: torch.Tensor,
    scale: float,
    *,
    cache_scale: torch.Tensor | None = None,
    pages: Pages | None = None,
    lengths: torch.Tensor | None = None,
) -> torch.Tensor:
    q_latent, q_rope = q if isinstance(q, tuple) else q.split([LATENT, ROPE], dim=-1)
    tokens, heads, _ = q_latent.shape
    layout, gpu = Layout.of(cache), gpu_of(cache.device)
    _check(q_latent, q_rope, cache, indices, layout)
    if indices.numel() == 0:
        return q_latent.new_zeros(tokens, heads, LATENT)
    tiling, splits = plan(tokens, heads, indices.shape[1], layout, gpu)
    parts = q_latent.new_empty(tokens, heads, splits, LATENT)
    log_sums = parts.new_empty(tokens, heads, splits, dtype=torch.float32) if splits > 1 else None
    table, requests, page_stride = pages or (None, None, 0)
    launch(
        attend, (tokens * triton.cdiv(heads, tiling.heads), splits),
        q_latent, *q_latent.stride()[:2], q_rope, *q_rope.stride()[:2],
        cache.view(torch.uint8), cache_scale if layout is Layout.FP8 else None,
        indices, indices.stride(0), indices.shape[1], lengths,
        table, 0 if table is None else table.stride(0), requests, page_stride,
        parts, log_sums, scale * math.log2(math.e), heads,
        LAYOUT=int(layout), ROW_BYTES=cache.stride(0) * cache.element_size(),
        HEADS=tiling.heads, ROWS=tiling.rows, TILES=tiling.capacity // tiling.rows,
        BUFFERS=tiling.buffers, ADDING=int(tiling.adding), maxnreg=tiling.registers,
        **overlap_options(gpu),
    )  # fmt: skip
    return parts[:, :, 0] if log_sums is None else merge_splits(parts, log_sums)


def _check(
    q_latent: torch.Tensor,
    q_rope: torch.Tensor,
    cache: torch.Tensor,
    indices: torch.Tensor,
    layout: Layout,
) -> None:
    if q_latent.element_size() != 2 or (layout is Layout.PLAIN and cache.dtype != q_latent.dtype):
        raise ValueError(
            "On a GPU, q must be bfloat16 or float16, and an unquantized cache of the same type; "
            f"got {q_latent.dtype} and {cache.dtype}."
        )
    if indices.dtype != torch.int32 or len(indices) != len(q_latent):
        raise ValueError(
            f"indices must be int32 with a row for each of {len(q_latent)} tokens; "
            f"got {indices.dtype} {list(indices.shape)}."
        )
    if indices.shape[1] > (most := MAX_SPLITS * ROWS_PER_SPLIT):
        raise ValueError(f"A token can attend to {most} rows at most, not {indices.shape[1]}.")
    if any(tensor.stride(-1) != 1 for tensor in (q_latent, q_rope, cache, indices)):
        raise ValueError("The last axis of q, cache and indices must be contiguous.")
