"""A stand-in for Gluon on Triton's interpreter, which does not know that dialect.

Layouts only say which thread holds which element, so they are ignored. Shared memory starts as
NaN, and an asynchronous copy lands only when it is waited for, so a read that comes too early
shows. Inline assembly is imitated. It and the barriers are tested only on a GPU.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import TensorHandle, _get_np_dtype


@dataclass
class SharedMemory:
    data: np.ndarray
    dtype: tl.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def index(self, index: Any) -> "SharedMemory":
        position = index.handle.data.item() if isinstance(index, tl.tensor) else index
        return SharedMemory(self.data[position], self.dtype)

    def reshape(self, shape: list[int]) -> "SharedMemory":
        return SharedMemory(self.data.reshape(_plain(shape)), self.dtype)

    def permute(self, order: list[int]) -> "SharedMemory":
        return SharedMemory(self.data.transpose(order), self.dtype)

    def load(self, layout: object) -> tl.tensor:
        handle = TensorHandle(self.data.copy(), self.dtype)
        return tl.tensor(handle, tl.block_type(self.dtype, list(self.shape)))

    def store(self, value: tl.tensor) -> None:
        self.data[...] = value.handle.data

    def _reinterpret(self, dtype: tl.dtype, shape: list[int], layout: object) -> "SharedMemory":
        return self.reshape(shape)

    def _keep_alive(self) -> None:
        pass


class AsyncCopies:
    def __init__(self) -> None:
        self.open: list[tuple[np.ndarray, np.ndarray]] = []
        self.committed: deque[list[tuple[np.ndarray, np.ndarray]]] = deque()

    def async_copy_global_to_shared(self, target: SharedMemory, source: Any, mask: Any) -> None:
        target.data.view(np.uint8).fill(0xFF)
        self.open.append((target.data, tl.load(source, mask).handle.data))

    def commit_group(self) -> None:
        self.committed.append(self.open)
        self.open = []

    def wait_group(self, pending: int) -> None:
        while len(self.committed) > pending:
            for target, values in self.committed.popleft():
                target[...] = values


class Language:
    """`gluon.language`: `triton.language`, with layouts and shared memory."""

    def __getattr__(self, name: str) -> Any:
        return _no_layout if name.endswith("Layout") else getattr(tl, name)

    def arange(self, start: int, end: int, layout: object) -> tl.tensor:
        return tl.arange(start, end)

    def full(self, shape: list[int], value: float, dtype: tl.dtype, layout: object) -> tl.tensor:
        return tl.full(shape, value, dtype)

    def zeros(self, shape: list[int], dtype: tl.dtype, layout: object) -> tl.tensor:
        return tl.full(shape, 0, dtype)

    def convert_layout(self, value: tl.tensor, layout: object, trivial: bool = False) -> tl.tensor:
        return value

    def allocate_shared_memory(
        self, dtype: tl.dtype, shape: list[int], layout: object, value: Any = None
    ) -> SharedMemory:
        if value is not None:
            return SharedMemory(value.handle.data.copy(), dtype)
        data = np.empty(_plain(shape), _get_np_dtype(dtype))
        data.view(np.uint8).fill(0xFF)
        return SharedMemory(data, dtype)

    def full_like(self, like: tl.tensor, value: float, dtype: tl.dtype) -> tl.tensor:
        return tl.full(like.shape, value, dtype)

    def inline_asm_elementwise(self, asm: str, _: str, args: list, *__: Any, **___: Any) -> Any:
        for instruction, imitate in INSTRUCTIONS.items():
            if instruction in asm:
                return imitate(*args)
        raise NotImplementedError(asm)


def _from_e4m3(pairs: tl.tensor) -> tuple[tl.tensor, ...]:
    halves = pairs.to(tl.uint8), (pairs >> 8).to(tl.uint8)
    return tuple(half.to(tl.float8e4nv, bitcast=True).to(tl.float16) for half in halves)


def _halves(words: tl.tensor) -> tuple[tl.tensor, ...]:
    return tuple(half.to(tl.uint16).to(tl.bfloat16, bitcast=True) for half in (words, words >> 16))


def _multiply_add(*operands: tl.tensor) -> tl.tensor:
    """By PyTorch, since the interpreter neither keeps bfloat16's denormals nor rounds."""
    left, right, addend = (
        torch.from_numpy(operand.handle.data.copy()).view(torch.bfloat16).double()
        for operand in operands
    )
    result = (left * right + addend).bfloat16().view(torch.uint16).numpy()
    return tl.tensor(TensorHandle(result, tl.bfloat16), operands[0].type)


def _signs_of_bytes(words: tl.tensor) -> tl.tensor:
    return ((words >> 7) & 0x01010101) * 0xFF


INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "prefetch": lambda *_: (),
    "cvt.rn.f16x2.e4m3x2": _from_e4m3,
    "mov.b32 {$0, $1}, $2": _halves,
    "fma.rn.bf16x2": _multiply_add,
    "prmt.b32 $0, $1, 0, 0xBA98": _signs_of_bytes,
}


def module_globals() -> dict[str, object]:
    """What to put in place of a Gluon module's imports."""
    return {"gl": Language(), "tl": tl, "async_copy": AsyncCopies(), "mma_v2": _multiply}


def _multiply(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.dot(left.to(tl.float32), right.to(tl.float32), total)


def _no_layout(*args: Any, **kwargs: Any) -> SimpleNamespace:
    return SimpleNamespace()


def _plain(shape: list[Any]) -> list[int]:
    return [getattr(size, "value", size) for size in shape]
