from itertools import accumulate
from types import SimpleNamespace

import pytest
import torch
from vllm.utils.math_utils import cdiv
from vllm.v1.worker.workspace import init_workspace_manager, reset_workspace_manager

from sparse_backend.attention.batch import BatchBuilder
from sparse_backend.kernel_benchmark.inputs import page_table
from sparse_backend.kernels.cache import PAGE
from sparse_backend.patches.table import PATCHES

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])])
def device(request):
    torch.manual_seed(0)
    init_workspace_manager(torch.device(request.param))
    yield request.param
    reset_workspace_manager()


@pytest.fixture
def build_batch():
    def build(requests, padding=0, drafts=0, device="cpu"):
        """`requests` are (new tokens, context) pairs."""
        sizes, contexts = zip(*requests, strict=True)
        starts = torch.tensor([0, *accumulate(sizes)], dtype=torch.int32)
        speculation = SimpleNamespace(
            num_speculative_tokens=drafts, max_num_new_slots_for_drafting=0
        )
        config = SimpleNamespace(
            speculative_config=speculation,
            scheduler_config=SimpleNamespace(max_num_batched_tokens=1024),
            parallel_config=SimpleNamespace(decode_context_parallel_size=1),
        )
        common = SimpleNamespace(
            num_actual_tokens=sum(sizes) + padding,
            max_query_len=max(sizes),
            max_seq_len=max(contexts),
            query_start_loc=starts.to(device),
            query_start_loc_cpu=starts,
            seq_lens=torch.tensor(contexts, dtype=torch.int32, device=device),
            seq_lens_cpu_upper_bound=torch.tensor(contexts),
            block_table_tensor=page_table(len(sizes), cdiv(max(contexts), PAGE), device),
        )
        return BatchBuilder(None, [], config, torch.device(device)).build(0, common)

    return build


@pytest.fixture
def apply_patches():
    """Applies the table's entries whose targets end with these names."""

    def apply(*names):
        entries = [entry for entry in PATCHES if entry.target.endswith(names)]
        assert len(entries) == len(names)
        for entry in entries:
            entry.apply()

    return apply
