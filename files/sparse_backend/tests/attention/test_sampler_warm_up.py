"""What the warm-up asks of stand-ins for vLLM's. `gpu_check` shows that this is enough."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from vllm import SamplingParams
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.gpu import warmup
from vllm.v1.worker.gpu.sample import logprob

from sparse_backend.patches.table import PATCHES

(WARM_UP,) = (entry for entry in PATCHES if entry.target.endswith("_warmup_kernels"))


def warm_up(monkeypatch, max_logprobs=20, samples=True, speculation=None):
    """The sampling of each pass, and the types and widths of log-probabilities."""
    passes = []
    stock = mock.create_autospec(warmup._warmup_kernels)
    stock.side_effect = lambda *_, greedy=False: passes.append(
        "greedy" if greedy else SamplingParams.for_sampler_warmup()
    )
    compute = mock.create_autospec(logprob.compute_token_logprobs)
    monkeypatch.setattr(warmup, "_warmup_kernels", stock)
    monkeypatch.setattr(logprob, "compute_token_logprobs", compute)
    model = SimpleNamespace(
        max_logprobs=max_logprobs, dtype=torch.bfloat16, get_vocab_size=lambda: 64
    )
    runner = SimpleNamespace(
        model_config=model, is_last_pp_rank=samples, device="cpu", speculative_config=speculation,
        speculator=None, rejection_sampler=None, adaptive_verification=None,
    )  # fmt: skip
    WARM_UP.apply()
    WARM_UP.apply()  # as each layer does
    gpu_worker.warmup_kernels(runner, "execute", "sample")
    assert all(call.args == (runner, "execute", "sample") for call in stock.call_args_list)
    return passes, {(logits.dtype, ids.shape[1]) for (logits, ids), _ in compute.call_args_list}


@pytest.mark.parametrize("samples", [True, False], ids=["last stage", "earlier stage"])
def test_every_stage_runs_vllm_s_pass_and_the_plainer_ones(samples, monkeypatch):
    (first, *others), widths = warm_up(monkeypatch, samples=samples)
    assert repr(first) == repr(SamplingParams.for_sampler_warmup())
    kinds = [(p.temperature, p.top_p < 1, p.top_k > 0, p.repetition_penalty > 1) for p in others]
    assert len(set(kinds)) == len(kinds) == 6
    assert bool(widths) == samples


def test_speculation_adds_one_greedy_pass(monkeypatch):
    passes, _ = warm_up(monkeypatch, speculation="mtp")
    assert [one == "greedy" for one in passes] == [False] * 7 + [True]


@pytest.mark.parametrize(("limit", "widest"), [(20, 21), (0, 1), (-1, 1025)])
def test_every_number_of_logprobs_is_warmed_up(limit, widest, monkeypatch):
    assert warm_up(monkeypatch, limit)[1] == {
        (dtype, width + 1) for dtype in (torch.bfloat16, torch.float32) for width in range(widest)
    }
