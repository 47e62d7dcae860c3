"""xgrammar has no limit on the work for one token, and an ambiguous grammar's grows and grows.

The engine ends a request whose grammar rejects a token. So a grammar that is out of time does.
"""

from collections.abc import Callable
from typing import Any

from sparse_backend.limits.mask_budget import MaskBudget


def _budget(grammar: Any) -> MaskBudget:
    return vars(grammar).setdefault("mask_budget", MaskBudget())


def timed_masks(fill_bitmask: Callable[..., None]) -> Callable[..., None]:
    def timed(self: Any, bitmask: Any, idx: int) -> None:
        _budget(self).earn()
        with _budget(self).charging():
            fill_bitmask(self, bitmask, idx)

    return timed


def while_in_time(accept_tokens: Callable[..., bool]) -> Callable[..., bool]:
    def accept(self: Any, request_id: str, tokens: list[int]) -> bool:
        with _budget(self).charging():
            return not _budget(self).spent and accept_tokens(self, request_id, tokens)

    return accept
