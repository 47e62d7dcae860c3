"""A switch for vLLM's own all-reduce, which it refuses to more than two GPUs on PCIe.

On some such hosts it beats NCCL, and on others it is far slower. The link tuner finds out which.
"""

import os
import sys
from functools import wraps
from typing import Any

from sparse_backend.patches.checked import replaced

PEER_ALL_REDUCE = "SPARSE_BACKEND_PEER_ALL_REDUCE"  # 1 or 0. Unset, vLLM decides


class _AsIfOnNvlink:
    def __init__(self, platform: Any) -> None:
        self._platform = platform

    def __getattr__(self, name: str) -> Any:
        return getattr(self._platform, name)

    def is_fully_connected(self, _gpus: list[int]) -> bool:
        return True


def as_chosen(stock: Any) -> Any:
    module = sys.modules[stock.__module__]

    @wraps(stock)
    def initialize(*arguments: Any, **options: Any) -> None:
        choices: dict[str, dict[str, Any]] = {
            "0": {"_can_p2p": lambda _rank, _ranks: False},
            "1": {"current_platform": _AsIfOnNvlink(module.current_platform)},
        }
        with replaced(module, choices.get(os.environ.get(PEER_ALL_REDUCE, ""), {})):
            stock(*arguments, **options)

    return initialize
