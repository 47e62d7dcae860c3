"""One rank's part of a trial: the model's own collectives, timed, with every sum checked."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import torch
from vllm import distributed
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.models.common.ops.sequence_parallel import sp_all_gather, sp_reduce_scatter
from vllm.platforms import current_platform

from sparse_backend.link_tuning.changes import FLASHINFER_ALL_REDUCE
from sparse_backend.patches.peer_all_reduce import PEER_ALL_REDUCE

FEWEST_ROUNDS = 4  # the first is not timed
PERIOD = 1_000_003  # of the inputs. A prime, so that no shift by a block's size goes unseen
EXACT_IN_BFLOAT16 = 256


class WrongSumError(Exception):
    pass


class UnavailableError(Exception):
    pass


@dataclass(frozen=True)
class Shape:
    ranks: int  # that exchange with each other
    workers: int  # in all, as there may be several pipeline stages
    hidden_size: int
    custom_all_reduce: bool = True  # vLLM's flag
    most_calls: int = 32


class Case(NamedTuple):
    tokens: int
    calls: int  # in one graph
    collective: Callable[[torch.Tensor], torch.Tensor]


def scatter_and_gather(hidden: torch.Tensor) -> torch.Tensor:
    """What a step of 1,024 tokens or more does in place of an all-reduce."""
    return sp_all_gather(sp_reduce_scatter(hidden))[: len(hidden)]


CASES = [
    Case(2, 32, distributed.tensor_model_parallel_all_reduce),
    Case(64, 16, distributed.tensor_model_parallel_all_reduce),
    Case(512, 4, distributed.tensor_model_parallel_all_reduce),
    Case(8192, 1, scatter_and_gather),
]


def measure(rank: int, shape: Shape, folder: Path, seconds: float) -> list[float]:
    """Microseconds a call for each case, which runs for `seconds`."""
    with set_current_vllm_config(VllmConfig()), torch.inference_mode():
        device = _join(rank, shape, folder)
        if device.type == "cuda":
            _prepare_all_reduce(shape, folder)
        return [_time(case, shape, device, seconds) for case in CASES]


def _join(rank: int, shape: Shape, folder: Path) -> torch.device:
    """As vLLM's worker does."""
    device = torch.device("cpu")
    if current_platform.is_cuda():
        device = torch.device("cuda", current_platform.logical_device_id_to_visible_device_id(rank))
        torch.accelerator.set_device_index(device)
    distributed.set_custom_all_reduce(shape.custom_all_reduce)
    distributed.init_distributed_environment(
        shape.workers, rank, f"file://{folder}/group", rank, current_platform.dist_backend
    )
    distributed.ensure_model_parallel_initialized(shape.ranks, shape.workers // shape.ranks)
    return device


def _prepare_all_reduce(shape: Shape, folder: Path) -> None:
    """vLLM falls back to NCCL in silence, whose time would then pass for the other's."""
    communicator: Any = distributed.get_tp_group().device_communicator
    flashinfer = communicator.fi_pcie_ipc_ar_comm
    if flashinfer:
        flashinfer.setup(
            hidden_dim=shape.hidden_size,
            dtype=torch.bfloat16,
            capture_sizes=[case.tokens for case in CASES[:-1]],
            tune_cache=folder / "flashinfer.json",
        )
    asked = {PEER_ALL_REDUCE: communicator.ca_comm, FLASHINFER_ALL_REDUCE: flashinfer}
    for variable, backend in asked.items():
        if os.environ.get(variable) == "1" and (not backend or backend.disabled):
            raise UnavailableError("vLLM does not offer it here")


def _time(case: Case, shape: Shape, device: torch.device, seconds: float) -> float:
    group, calls = distributed.get_tp_group(), min(case.calls, shape.most_calls)
    inputs = torch.zeros(calls, case.tokens, shape.hidden_size, dtype=torch.bfloat16, device=device)
    replay = _recorded(lambda: [case.collective(hidden) for hidden in inputs], device)
    seeded = torch.Generator().manual_seed(case.tokens)
    values = torch.randint(EXACT_IN_BFLOAT16 // shape.ranks + 1, (PERIOD,), generator=seeded)
    values = values.to(inputs).repeat(inputs.numel() // PERIOD + 2)

    def share(rank: int, round_: int) -> torch.Tensor:
        start = (round_ * shape.ranks + rank) * 7919 % PERIOD
        return values[start : start + inputs.numel()].view_as(inputs)

    times, deadline = [], time.monotonic() + seconds
    for round_ in count():
        inputs.copy_(share(group.rank_in_group, round_))
        sums, elapsed = replay()
        expected = sum(share(rank, round_) for rank in range(shape.ranks))
        if wrong := int((torch.stack(sums) != expected).sum()):
            raise WrongSumError(f"{wrong} of {inputs.numel()} sums were wrong")
        # The rank that came last waited for no other, so its time is the true one.
        agreed = torch.tensor([elapsed, deadline - time.monotonic()], dtype=torch.float64)
        torch.distributed.all_reduce(agreed, torch.distributed.ReduceOp.MIN, group.cpu_group)
        times.append(agreed[0].item() / calls * 1e6)
        if agreed[1] < 0 and len(times) >= FEWEST_ROUNDS:
            break
    return statistics.median(times[1:])


def _recorded(
    step: Callable[[], list[torch.Tensor]], device: torch.device
) -> Callable[[], tuple[list[torch.Tensor], float]]:
    """A function that repeats `step`, from a CUDA graph on a GPU, and also returns its seconds."""

    def repeat() -> tuple[list[torch.Tensor], float]:
        began = time.perf_counter()
        return step(), time.perf_counter() - began

    if device.type == "cpu":
        return repeat
    graph = torch.cuda.CUDAGraph()
    with distributed.graph_capture(device) as capture:
        step()
        with torch.cuda.graph(graph, stream=capture.stream):
            sums = step()

    def replay() -> tuple[list[torch.Tensor], float]:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return sums, start.elapsed_time(end) / 1e3

    return replay
