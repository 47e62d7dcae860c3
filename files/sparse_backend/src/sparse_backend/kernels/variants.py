"""Every compiled form of our kernels that one model can need, so that none compiles mid-request."""

from functools import cache, partial
from typing import NamedTuple

import torch

from sparse_backend.kernels.cache import LATENT, PACKED_ROW_BYTES, PAGE, ROPE, ROW, Layout, Pages
from sparse_backend.kernels.device import Gpu, compile_only, gpu_of
from sparse_backend.kernels.indexer import ScoreInputs, score_decode, score_prefill
from sparse_backend.kernels.masked_mha import HEAD_DIM, UpProjections, masked_attention
from sparse_backend.kernels.queries import prepare_queries
from sparse_backend.kernels.sparse_mla.attention import sparse_attention_triton
from sparse_backend.kernels.thin_product import thin_product
from sparse_backend.kernels.token_places import place_tokens_triton

_empty = partial(torch.empty, device="meta")
_ints = partial(_empty, dtype=torch.int32)
_floats = partial(_empty, dtype=torch.float32)


class ModelShape(NamedTuple):
    """One rank's attention. The defaults are GLM-5's at tensor parallel 8."""

    heads: int = 8
    layout: Layout = Layout.PLAIN
    dtype: torch.dtype = torch.bfloat16
    top_k: int = 2048
    key_dim: int = HEAD_DIM
    value_dim: int = HEAD_DIM
    indexer_heads: int = 32
    indexer_dim: int = 128
    hidden: int = 6144

    @property
    def allows_mask(self) -> bool:
        """float16 has so few exponents that the masked pass would mostly run twice."""
        return self.key_dim == self.value_dim == HEAD_DIM and self.dtype == torch.bfloat16


@cache
def load_variants(shape: ModelShape) -> None:
    """Compile them, or fetch them from Triton's cache, and load them onto the current GPU."""
    gpu = gpu_of(torch.device("cuda", torch.cuda.current_device()))
    with compile_only(gpu) as kernels:
        call_every_variant(shape, gpu)
    for kernel in kernels:
        kernel._init_handles()


def call_every_variant(shape: ModelShape, gpu: Gpu) -> None:
    """Call each kernel as the vLLM backend does, on meta tensors, for each size that matters."""
    values = partial(_empty, dtype=shape.dtype)
    width = PACKED_ROW_BYTES if shape.layout is Layout.FP8_DS_MLA else ROW
    rows = _empty(PAGE, width, dtype=shape.dtype if shape.layout is Layout.PLAIN else torch.uint8)
    table, cache_scale = _ints(1, 1), _floats(1)

    for tokens in range(1, gpu.multiprocessors + 2):  # larger batches are planned like the last
        sparse_attention_triton(
            (values(tokens, shape.heads, LATENT), values(tokens, shape.heads, ROPE)),
            rows, _ints(tokens, shape.top_k), 1.0,
            cache_scale=cache_scale, pages=Pages(table, _ints(tokens)), lengths=_ints(tokens),
        )  # fmt: skip
    if shape.allows_mask:
        q = values(1, shape.heads, HEAD_DIM)
        nope = HEAD_DIM - ROPE
        up = UpProjections(values(shape.heads, nope, LATENT), values(shape.heads, LATENT, HEAD_DIM))
        masked_attention(
            (q[..., :nope], q[..., nope:]), rows, _ints(1, shape.top_k), 1.0, up,
            Pages(table, _ints(1)), _ints(1), PAGE, q, cache_scale,
        )  # fmt: skip
    for tokens in (1, 256):
        inputs = ScoreInputs(
            _empty(tokens, shape.indexer_heads, shape.indexer_dim, dtype=torch.float8_e4m3fn),
            _floats(tokens, shape.indexer_heads),
            _empty(1, PAGE, shape.indexer_dim + 4, dtype=torch.uint8),
            table, _ints(tokens), _ints(tokens),
        )  # fmt: skip
        score_decode(inputs, _floats(tokens, PAGE))
        score_prefill(inputs, _floats(tokens, PAGE))
    place_tokens_triton(_ints(2), _ints(1), _ints(1), _ints(1))
    _call_projections(shape)


def _call_projections(shape: ModelShape) -> None:
    values = partial(_empty, dtype=shape.dtype)
    nope, index_width = shape.key_dim - ROPE, shape.indexer_dim + shape.indexer_heads
    keys, head_values = values(shape.heads, nope + shape.value_dim, LATENT).split(
        [nope, shape.value_dim], dim=1
    )
    for matrices in (keys, head_values.mT, values(index_width, shape.hidden).T[None]):
        heads, inputs, outputs = matrices.shape
        thin_product(values(1, heads, inputs), matrices, values(1, heads, outputs))
    angles, index_q = values(1, ROPE), values(1, shape.indexer_heads, shape.indexer_dim)
    for queries in (index_q, None):
        prepare_queries(
            _ints(1).long(), values(1, shape.heads, ROPE), angles, queries, angles,
            values(1, shape.indexer_heads), 1.0,
        )  # fmt: skip
