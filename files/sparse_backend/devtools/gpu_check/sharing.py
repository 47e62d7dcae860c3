"""Deals ranks out over fewer GPUs. They take turns, so results count and times do not."""

import os

import torch
from vllm.distributed.device_communicators.pynccl_wrapper import NCCLLibrary

NCCL_WITH_SUSPEND = (2, 29, 7)
SHARING_ENVIRONMENT = {
    "NCCL_NET": "Socket",
    "NCCL_NVLS_ENABLE": "0",
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
}


def share_gpus(rank: int, ranks: int) -> list[int]:
    """Prepare this rank's process, and return every rank's GPU."""
    # NCCL refuses two ranks on one device, unless it takes them for ranks on two hosts.
    os.environ["NCCL_HOSTID"] = f"rank-{rank}"
    if torch.cuda.nccl.version() < NCCL_WITH_SUSPEND:  # vLLM would drop its communicator
        NCCLLibrary.exported_functions = [
            function
            for function in NCCLLibrary.exported_functions
            if function.name not in ("ncclCommSuspend", "ncclCommResume")
        ]
    return [each % torch.cuda.device_count() for each in range(ranks)]
