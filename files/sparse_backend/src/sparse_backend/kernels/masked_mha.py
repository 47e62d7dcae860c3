"""Sparse attention for a long run of one request's tokens, as a dense pass under a mask.

At short contexts neighbouring tokens choose mostly the same rows, and gathering them for each
token is the slow part. Here the context is read once and expanded into each head's keys and
values, which also halves the arithmetic for each pair of token and position.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from sparse_backend.kernels.cache import (
    LATENT,
    PAGE,
    ROPE,
    SCALE_GROUPS,
    Layout,
    Pages,
    read_rows,
)
from sparse_backend.kernels.device import Gpu, launch

HEAD_DIM = 256  # of GLM-5's queries, keys and values alike

_TOKENS = 128  # share one read of the keys and values
_EXPANDED_ROWS = 8
# Powers of two that a token's largest weight may lie between, with room for the sums.
_SAFE_TOP_SCORES = {torch.bfloat16: (-80, 96), torch.float16: (0, 15)}


class UpProjections(NamedTuple):
    keys: torch.Tensor  # [heads, 192, 512]
    values: torch.Tensor  # [heads, 512, 256]


def masked_attention_reference(
    q: tuple[torch.Tensor, torch.Tensor],
    cache: torch.Tensor,
    positions: torch.Tensor,
    scale: float,
    up: UpProjections,
    pages: Pages,
    lengths: torch.Tensor,
    context: int,
    out: torch.Tensor,
    cache_scale: torch.Tensor | None = None,
) -> None:
    every_position = torch.arange(context, device=cache.device)
    written = every_position.masked_fill(every_position >= lengths[-1], -1)
    rows = pages._replace(requests=pages.requests[:1]).rows(written[None])[0]
    latent, rope = read_rows(cache, rows, cache_scale).split([LATENT, ROPE], dim=-1)
    scores = q[0].transpose(0, 1).float() @ (up.keys.float() @ latent.T)
    scores += q[1].transpose(0, 1).float() @ rope.T
    chosen = torch.zeros(len(positions), context + 1, dtype=torch.bool, device=cache.device)
    chosen[torch.arange(len(positions))[:, None], positions] = True  # -1 marks the spare column
    absent = ~chosen[:, :context]
    weights = (scores * scale).masked_fill(absent, -math.inf).softmax(-1).masked_fill(absent, 0)
    out.copy_((weights @ (latent @ up.values.float())).transpose(0, 1))


def masked_attention(
    q: tuple[torch.Tensor, torch.Tensor],
    cache: torch.Tensor,
    positions: torch.Tensor,
    scale: float,
    up: UpProjections,
    pages: Pages,
    lengths: torch.Tensor,
    context: int,
    out: torch.Tensor,
    cache_scale: torch.Tensor | None = None,
) -> None:
    """Write `out` [tokens, heads, 256], which must be contiguous.

    `q` is ([tokens, heads, 192], [tokens, heads, 64]), before the projection into the latent space.
    `positions` [tokens, k] are distinct or -1, and below the token's length. `lengths` rise to at
    most `context`.
    """
    q_nope, q_rope = q
    tokens, heads, nope = q_nope.shape
    padded = triton.cdiv(context, PAGE) * PAGE
    layout = Layout.of(cache)

    latent = q_nope.new_empty(padded, LATENT)
    keys, values = q_nope.new_empty(2, heads, padded, HEAD_DIM)
    launch(
        _read_context, (padded // _EXPANDED_ROWS,),
        cache.view(torch.uint8), cache_scale if layout is Layout.FP8 else None,
        pages.table, pages.table.stride(0), pages.requests, pages.stride, lengths[-1:],
        latent, keys, keys.stride(0), heads,
        FP8=layout is not Layout.PLAIN, GROUPS=SCALE_GROUPS * (layout is Layout.FP8_DS_MLA),
        ROW_BYTES=cache.stride(0) * cache.element_size(), ROWS=_EXPANDED_ROWS,
        LATENT=LATENT, ROPE=ROPE, PAGE=PAGE, DIM=HEAD_DIM,
    )  # fmt: skip
    torch.bmm(latent.expand(heads, -1, -1), up.keys.mT, out=keys[..., :nope])
    torch.bmm(latent.expand(heads, -1, -1), up.values, out=values)

    mask = positions.new_zeros(tokens, padded // 32)
    launch(
        _mark_positions, (tokens,), positions, positions.stride(0), positions.shape[1],
        mask, mask.stride(0), BLOCK=1024,
    )  # fmt: skip
    lowest, highest = _SAFE_TOP_SCORES[out.dtype]
    launch(
        _attend_masked, (triton.cdiv(tokens, _TOKENS) * heads,),
        q_nope, *q_nope.stride()[:2], q_rope, *q_rope.stride()[:2], keys, values, keys.stride(0),
        mask, mask.stride(0), lengths, out, scale * math.log2(math.e), tokens, heads,
        NOPE=nope, DIM=HEAD_DIM, TOKENS=_TOKENS, LOWEST=lowest, HIGHEST=highest,
        num_warps=8, num_stages=3,
    )  # fmt: skip


def workspace_bytes(tokens: int, heads: int, context: int) -> int:
    return (context + PAGE) * (2 * (LATENT + 2 * heads * HEAD_DIM) + triton.cdiv(tokens, 8))


def beats_gathering(tokens: int, heads: int, context: int, top_k: int, gpu: Gpu) -> bool:
    """Whether `masked_attention` is expected to be faster than `sparse_attention`.

    Costs are nanoseconds of one H100 multiprocessor. The margin allows for GPUs with slower
    tensor cores.
    """
    mean_length = context - tokens / 2
    picks = tokens * min(mean_length, top_k)
    gathering = picks * max(20, 5 + 1.1 * heads)
    programs = triton.cdiv(tokens, _TOKENS) * heads
    attending = 33 * max(programs * mean_length, gpu.multiprocessors * context)
    preparing = 140 * context * heads + 1.3 * picks + 40_000 * gpu.multiprocessors
    return attending + preparing < 0.8 * gathering


@triton.jit(
    do_not_specialize=["table_stride", "page_stride", "heads"],
    do_not_specialize_on_alignment=["cache_scale", "table", "request", "length"],
)
def _read_context(
    cache: tl.tensor, cache_scale: tl.tensor, table: tl.tensor, table_stride: tl.tensor,
    request: tl.tensor, page_stride: tl.tensor, length: tl.tensor,
    latent: tl.tensor, keys: tl.tensor, head_stride: tl.tensor, heads: tl.tensor,
    FP8: tl.constexpr, GROUPS: tl.constexpr, ROW_BYTES: tl.constexpr, ROWS: tl.constexpr,
    LATENT: tl.constexpr, ROPE: tl.constexpr, PAGE: tl.constexpr, DIM: tl.constexpr,
) -> None:  # fmt: skip
    """Copy a request's latents out of the cache, and its rotary keys to the end of each head's."""
    position = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
    written = position < tl.load(length)
    table += tl.load(request).to(tl.int64) * table_stride
    page = tl.load(table + position // PAGE, written, 0).to(tl.int64)
    row = cache + (page * page_stride + position % PAGE) * ROW_BYTES
    column, rope_column = tl.arange(0, LATENT)[None, :], tl.arange(0, ROPE)[None, :]

    STORED: tl.constexpr = tl.float8e4nv if FP8 else latent.dtype.element_ty
    stored = row.to(tl.pointer_type(STORED))
    values = tl.load(stored + column, written, 0.0).to(tl.float32)
    if GROUPS:
        scales = (row + LATENT).to(tl.pointer_type(tl.float32))
        values *= tl.load(scales + column // (LATENT // GROUPS), written, 0.0)
        rope_start = (scales + GROUPS).to(tl.pointer_type(tl.bfloat16))
    else:
        rope_start = stored + LATENT
    rope = tl.load(rope_start + rope_column, written, 0.0).to(tl.float32)
    if cache_scale is not None:
        values *= tl.load(cache_scale)
        rope *= tl.load(cache_scale)

    tl.store(latent + position * LATENT + column, values)
    for _ in range(heads):
        tl.store(keys + position * DIM + (DIM - ROPE) + rope_column, rope)
        keys += head_stride


@triton.jit(do_not_specialize=["count", "words"])
def _mark_positions(
    positions: tl.tensor, position_stride: tl.tensor, count: tl.tensor,
    mask: tl.tensor, words: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    for start in range(0, count, BLOCK):
        slot = start + tl.arange(0, BLOCK)
        position = tl.load(positions + token * position_stride + slot, slot < count, -1)
        inside = (position >= 0) & (position < 32 * words)
        bit = 1 << (position & 31)
        tl.atomic_or(mask + token * words + (position >> 5), bit, inside, sem="relaxed")


@triton.jit(
    do_not_specialize=["words", "tokens", "heads"], do_not_specialize_on_alignment=["lengths"]
)
def _attend_masked(
    q_nope: tl.tensor, nope_token_stride: tl.tensor, nope_head_stride: tl.tensor,
    q_rope: tl.tensor, rope_token_stride: tl.tensor, rope_head_stride: tl.tensor,
    keys: tl.tensor, values: tl.tensor, head_stride: tl.tensor, mask: tl.tensor, words: tl.tensor,
    lengths: tl.tensor, out: tl.tensor, scale: tl.tensor, tokens: tl.tensor, heads: tl.tensor,
    NOPE: tl.constexpr, DIM: tl.constexpr, TOKENS: tl.constexpr,
    LOWEST: tl.constexpr, HIGHEST: tl.constexpr,
) -> None:  # fmt: skip
    # The last tokens see the most positions, so they start first.
    last = tokens - 1 - tl.program_id(0) // heads * TOKENS
    head = (tl.program_id(0) % heads).to(tl.int64)
    token = last - tl.arange(0, TOKENS)[:, None]
    real = token >= 0
    token = tl.maximum(token, 0).to(tl.int64)
    # Triton gives each warp whole rows of a product only if that is no wider than tall, so
    # queries and results come in a low and a high half.
    HALF: tl.constexpr = DIM // 2
    low = tl.arange(0, HALF)[None, :]
    high = low + HALF
    q_nope += token * nope_token_stride + head * nope_head_stride
    q_rope += token * rope_token_stride + head * rope_head_stride - NOPE
    query_low = tl.load(q_nope + low)
    query_high = tl.load(q_nope + high, high < NOPE, 0.0)
    query_high += tl.load(q_rope + high, high >= NOPE, 0.0)
    # A product stays in registers, where a loaded operand would fill most of shared memory.
    identity = (low == low.T).to(query_low.dtype)
    query_low = tl.dot(query_low, identity).to(identity.dtype)
    query_high = tl.dot(query_high, identity).to(identity.dtype)

    slot = tl.arange(0, 32)  # a tile of positions is one word of the mask
    keys += head * head_stride
    values += head * head_stride
    tile = slot[:, None] * DIM + low
    mask += token * words
    end = tl.load(lengths + last)

    # Rescaling a 256-wide result for every tile, as online softmax does, costs a quarter of the
    # time. Weights have exponent enough to go without, unless a token's top score is extreme;
    # then a second pass subtracts it.
    shift = tl.zeros((TOKENS, 1), tl.float32)
    total = tl.zeros((TOKENS, 1), tl.float32)
    out_low = tl.zeros((TOKENS, HALF), tl.float32)
    out_high = tl.zeros((TOKENS, HALF), tl.float32)
    passes = 0
    while passes < 2:
        peak = tl.full((TOKENS, 1), float("-inf"), tl.float32)
        total = tl.zeros_like(total)
        out_low, out_high = tl.zeros_like(out_low), tl.zeros_like(out_high)
        for start in range(0, end, 32):
            chosen = (tl.load(mask + start // 32) & (1 << slot[None, :])) != 0
            key_tile, value_tile = keys + start * DIM + tile, values + start * DIM + tile
            scores = tl.dot(query_low, tl.load(key_tile).T)
            scores = tl.dot(query_high, tl.load(key_tile + HALF).T, scores)
            scores = tl.where(chosen, scores * scale - shift, float("-inf"))
            peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
            weights = tl.exp2(scores)
            total += tl.sum(weights, 1, keep_dims=True)
            weights = weights.to(query_low.dtype)
            out_low = tl.dot(weights, tl.load(value_tile), out_low)
            out_high = tl.dot(weights, tl.load(value_tile + HALF), out_high)
        extreme = (peak > HIGHEST) | ((peak < LOWEST) & (peak > float("-inf")))
        shift = tl.where(extreme, peak, 0.0)
        passes += 2 - tl.max(extreme.to(tl.int32))
    share = 1.0 / tl.maximum(total, 1e-30)
    out += (token * heads + head) * DIM
    tl.store(out + low, out_low * share, real)
    tl.store(out + high, out_high * share, real)
