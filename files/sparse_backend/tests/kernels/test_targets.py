"""Every kernel that serving can launch compiles for each GPU that we name, with no GPU at hand."""

import random
from itertools import product

import pytest
import torch

from sparse_backend.kernels.cache import Layout
from sparse_backend.kernels.device import B200, H100, RTX_PRO_6000, cross_compile
from sparse_backend.kernels.sparse_mla.merge_splits import MAX_SPLITS
from sparse_backend.kernels.sparse_mla.tiling import plan
from sparse_backend.kernels.variants import ModelShape, call_every_variant

KERNELS = {
    "attend", "_merge", "_read_context", "_mark_positions", "_attend_masked",
    "_score_decode", "_score_prefill", "_place", "_thin_kernel", "_queries_kernel",
}  # fmt: skip
GPUS = pytest.mark.parametrize("gpu", [RTX_PRO_6000, B200, H100], ids=lambda gpu: gpu.capability)


def compile_and_check(gpu, layout, dtype):
    with cross_compile(gpu) as kernels:
        for heads in (8, 16, 32, 64, 128):
            call_every_variant(ModelShape(heads, layout, dtype), gpu)
    for kernel in kernels:
        assert f".target sm_{gpu.capability}" in kernel.asm["ptx"]
        assert kernel.metadata.shared <= gpu.shared_bytes, kernel.name
    return {kernel.name for kernel in kernels}


@GPUS
@pytest.mark.parametrize("layout", Layout, ids=lambda layout: layout.name)
def test_fits_shared_memory(gpu, layout):
    assert compile_and_check(gpu, layout, torch.bfloat16) == KERNELS


@pytest.mark.slow
@GPUS
@pytest.mark.parametrize("layout", Layout, ids=lambda layout: layout.name)
def test_fits_shared_memory_in_float16(gpu, layout):
    assert "attend" in compile_and_check(gpu, layout, torch.float16)


@pytest.mark.parametrize("layout", Layout, ids=lambda layout: layout.name)
def test_two_prefill_programs_share_an_sm_120_multiprocessor(layout):
    with cross_compile(RTX_PRO_6000) as kernels:
        call_every_variant(ModelShape(layout=layout), RTX_PRO_6000)
    *_, largest_batch = (kernel for kernel in kernels if kernel.name == "attend")
    reserved = 1024  # by CUDA, for each program
    assert 2 * largest_batch.metadata.shared + reserved <= RTX_PRO_6000.shared_bytes


@GPUS
@pytest.mark.parametrize("tokens", [3, 8, 17, 32, 100])
def test_splits_follow_the_multiprocessor_count(gpu, tokens):
    _, splits = plan(tokens, 8, 2048, Layout.PLAIN, gpu)
    assert 0.5 < tokens * splits / gpu.multiprocessors <= 2


@GPUS
@pytest.mark.parametrize("top_k", [128, 2048, 4224])
def test_batches_beyond_the_precompiled_sizes_need_no_other_kernel(gpu, top_k):
    for heads, layout in product((8, 16, 32, 64), Layout):
        largest = plan(gpu.multiprocessors + 1, heads, top_k, layout, gpu)
        assert plan(100_000, heads, top_k, layout, gpu) == largest


@GPUS
def test_every_plan_has_room_for_all_rows(gpu):
    rng = random.Random(0)
    for _ in range(2000):
        top_k = rng.choice([rng.randint(1, 5000), rng.randint(1, 2**17)])
        heads, layout = rng.choice([1, 8, 9, 128]), rng.choice(list(Layout))
        tiling, splits = plan(rng.randint(1, 300), heads, top_k, layout, gpu)
        assert 1 <= splits <= MAX_SPLITS
        assert splits * tiling.capacity >= top_k
