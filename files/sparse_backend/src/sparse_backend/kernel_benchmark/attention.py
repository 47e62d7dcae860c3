"""Sparse attention beside the peers that run on this GPU."""

from collections.abc import Callable
from functools import partial

import torch

from sparse_backend.kernel_benchmark.attention_peers import Peer, peers
from sparse_backend.kernel_benchmark.bare_gather import bare_gather
from sparse_backend.kernel_benchmark.inputs import (
    causal_choice,
    latent_cache,
    page_table,
    up_projections,
)
from sparse_backend.kernel_benchmark.report import Calls, print_case
from sparse_backend.kernels import sparse_attention
from sparse_backend.kernels.cache import PAGE, ROPE, ROW, Layout, Pages
from sparse_backend.kernels.device import gpu_of
from sparse_backend.kernels.masked_mha import HEAD_DIM, beats_gathering, masked_attention

TOP_K, SCALE, DTYPE = 2048, HEAD_DIM**-0.5, torch.bfloat16
CACHE_ROWS = 2**22


def random_rows(
    cache: torch.Tensor, bandwidth: float, tokens: int, heads: int = 8, valid: int = TOP_K
) -> None:
    """Each token picks `valid` rows from all of `cache`, and each call picks anew."""
    q = torch.randn(tokens, heads, ROW, dtype=DTYPE, device="cuda")
    counts = torch.full((tokens,), valid, dtype=torch.int32, device="cuda")
    shape = max(2, min(64, 1024 // tokens)), tokens, TOP_K
    picks = torch.randint(len(cache), shape, dtype=torch.int32, device="cuda")
    picks[..., valid:] = -1
    table = page_table(1, len(cache) // PAGE, "cuda")
    ours = partial(sparse_attention, q, cache, scale=SCALE, lengths=counts)
    paged = partial(ours, pages=Pages(table, torch.zeros_like(counts)))
    bare = {"bare gather": [partial(bare_gather, cache, pick) for pick in picks]}
    print_case(
        f"{Layout.of(cache).name} {tokens} x {heads} heads, {valid} of {len(cache)} rows",
        tokens * valid * cache[0].nbytes / bandwidth if len(cache) == CACHE_ROWS else None,
        {
            "ours": [partial(ours, pick) for pick in picks],
            "with page lookup": [partial(paged, pick) for pick in picks],
            **(bare if valid == TOP_K else {}),
        },
        _peer_calls(q, cache, counts, list(picks)),
    )


def prefill(cache: torch.Tensor, tokens: int, context: int, heads: int = 8) -> None:
    """The last `tokens` of one request. Only the masked pass includes the up-projections."""
    lengths = torch.arange(context - tokens, context, dtype=torch.int32, device="cuda") + 1
    pages = Pages(page_table(1, context // PAGE, "cuda"), torch.zeros_like(lengths))
    positions = causal_choice(lengths, TOP_K)
    q = torch.randn(tokens, heads, ROW, dtype=DTYPE, device="cuda")
    head_q = torch.randn(tokens, heads, HEAD_DIM, dtype=DTYPE, device="cuda")
    masked = partial(
        masked_attention, (head_q[..., :-ROPE], head_q[..., -ROPE:]), cache, positions, SCALE,
        up_projections(heads, DTYPE, "cuda"), pages, lengths, context, torch.empty_like(head_q),
    )  # fmt: skip
    gathered = partial(sparse_attention, q, cache, positions, SCALE, pages=pages, lengths=lengths)
    ours: list[tuple[str, Calls]] = [("masked", [masked] * 2), ("gathered", [gathered] * 2)]
    if not beats_gathering(tokens, heads, context, TOP_K, gpu_of(q.device)):
        ours.reverse()  # the one that serving would take comes first
    print_case(
        f"{Layout.of(cache).name} {tokens} x {heads} heads, prefill to {context}",
        None,
        dict(ours),
        _peer_calls(q, cache, lengths.clamp(max=TOP_K), [pages.rows(positions)] * 2),
    )


def _peer_calls(
    q: torch.Tensor, cache: torch.Tensor, counts: torch.Tensor, picks: list[torch.Tensor]
) -> dict[str, Callable[[], Calls]]:
    def prepare(peer: Peer) -> Calls:
        attend = peer(q, cache, counts, SCALE)
        return [partial(attend, pick) for pick in picks]

    return {name: partial(prepare, peer) for name, peer in peers(Layout.of(cache)).items()}


def time_all(bandwidth: float) -> None:
    for layout in Layout:
        cache = latent_cache(CACHE_ROWS, layout, DTYPE, "cuda")
        for tokens in (1, 3, 8, 17, 32, 128, 200):
            random_rows(cache, bandwidth, tokens)
        for tokens in (1, 32):
            random_rows(cache, bandwidth, tokens, valid=300)
            random_rows(cache, bandwidth, tokens, heads=16)
            random_rows(cache, bandwidth, tokens, heads=64)
        for heads in (8, 16, 32, 64):
            random_rows(cache[:32768], bandwidth, 4096, heads)
        for context in (4096, 8192, 16384):
            prefill(cache, 4096, context)
        prefill(cache, 1024, 4096)
        prefill(cache, 4096, 4096, heads=64)
