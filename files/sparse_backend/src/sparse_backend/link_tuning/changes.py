"""The changes to NCCL's and vLLM's defaults that are worth trying, in the order of their trial."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sparse_backend.patches.peer_all_reduce import PEER_ALL_REDUCE

FLASHINFER_ALL_REDUCE = "VLLM_ALLREDUCE_USE_FLASHINFER_PCIE_IPC"
Environment = dict[str, str]


@dataclass(frozen=True)
class Change:
    name: str
    variables: Mapping[str, str | None]  # the first one defines it. None undoes an earlier change
    needs_peers: bool = False  # that is, working copies from GPU to GPU
    patience: int = 1  # its time limit, as a multiple of the usual one

    def applied_to(self, environment: Environment, fixed: Collection[str]) -> Environment:
        own = {name: value for name, value in self.variables.items() if name not in fixed}
        return {name: value for name, value in (environment | own).items() if value is not None}


# The first must need no peers: it is the way out when the defaults fail.
ON_GPUS = [
    Change("no peer access", {"NCCL_P2P_DISABLE": "1", PEER_ALL_REDUCE: "0"}),
    Change(
        "peer access everywhere",
        {"NCCL_P2P_LEVEL": "SYS", "NCCL_P2P_DISABLE": None, PEER_ALL_REDUCE: None},
        needs_peers=True,
    ),
    Change("8 channels", {"NCCL_MIN_NCHANNELS": "8"}),
    # Never LL128: over PCIe it can change data, too rarely for a trial to notice.
    Change("low-latency protocol", {"NCCL_PROTO": "allreduce:LL"}),
    Change("vLLM's all-reduce", {PEER_ALL_REDUCE: "1"}, needs_peers=True),
    # It compiles and tunes its kernels first.
    Change("FlashInfer's all-reduce", {FLASHINFER_ALL_REDUCE: "1"}, needs_peers=True, patience=3),
]
ON_CPUS: list[Change] = []


def for_host(on_gpus: bool, orders: list[str]) -> list[Change]:
    """`orders` are other values of CUDA_VISIBLE_DEVICES."""
    reordered = [Change(f"order {order}", {"CUDA_VISIBLE_DEVICES": order}) for order in orders]
    return [*(ON_GPUS if on_gpus else ON_CPUS), *reordered]
