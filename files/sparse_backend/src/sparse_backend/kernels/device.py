"""What the kernels know about the GPU, and the one place that launches or compiles them."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@dataclass(frozen=True)
class Gpu:
    capability: int  # 120 for sm_120
    multiprocessors: int
    shared_bytes: int  # the most that one program may use

    @property
    def overlaps_launches(self) -> bool:
        """Whether a kernel can start while its predecessor ends (programmatic dependent launch)."""
        return self.capability >= 90


RTX_PRO_6000 = Gpu(120, 188, 101_376)
B200 = Gpu(100, 148, 232_448)
H100 = Gpu(90, 132, 232_448)
_INTERPRETER = Gpu(0, 4, 32_768)
_MOST_COMPILERS = 8  # a server may be running on the other cores


@dataclass
class _Compilation:
    gpu: Gpu
    kernels: list[Any] = field(default_factory=list)


_compilation: ContextVar[_Compilation | None] = ContextVar("compilation", default=None)


def gpu_of(device: torch.device) -> Gpu:
    """The GPU that a kernel on this device's tensors is built for."""
    if compilation := _compilation.get():
        return compilation.gpu
    return _INTERPRETER if device.type == "cpu" else _installed_gpu(device)


@cache
def _installed_gpu(device: torch.device) -> Gpu:
    found: Any = torch.cuda.get_device_properties(device)
    capability = 10 * found.major + found.minor
    return Gpu(capability, found.multi_processor_count, found.shared_memory_per_block_optin)


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """Run `kernel`, or inside `compile_only` just compile it."""
    if compilation := _compilation.get():
        compiled = kernel.warmup(*args, grid=grid, **options)
        if compiled not in compilation.kernels:
            compilation.kernels.append(compiled)
    else:
        kernel[grid](*args, **options)


def overlap_options(gpu: Gpu) -> dict[str, bool]:
    """Launch options for a kernel that calls `await_inputs` before it reads them or writes."""
    return {"OVERLAP": gpu.overlaps_launches, "launch_pdl": gpu.overlaps_launches}


@triton.jit
def admit_successor(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        gdc_launch_dependents()


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    """Only then does the next kernel start, so it may at once read what is older than this one."""
    if OVERLAP:
        gdc_wait()
    admit_successor(OVERLAP)


@contextmanager
def compile_only(gpu: Gpu) -> Iterator[list[Any]]:
    """Collect the kernels that the enclosed calls would launch, compiled for the current GPU.

    Nothing runs, so the tensors can be on the meta device.
    """
    compilation = _Compilation(gpu)
    token = _compilation.set(compilation)
    try:
        yield compilation.kernels
    finally:
        _compilation.reset(token)


@contextmanager
def cross_compile(gpu: Gpu) -> Iterator[list[Any]]:
    """Like `compile_only`, for a GPU that may be absent or full. It fills Triton's disk cache.

    Several kernels compile at once, so the list is ready only after the block.
    """
    drivers = triton.runtime.driver
    previous = drivers._active  # the public property would start CUDA
    drivers.set_active(_CompilerOnlyDriver(gpu))
    try:
        with (
            ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_COMPILERS)) as pool,
            triton.AsyncCompileMode(pool),
            compile_only(gpu) as kernels,
        ):
            yield kernels
        kernels[:] = [k.result() if isinstance(k, triton.FutureKernel) else k for k in kernels]
    finally:
        drivers.set_active(previous)


@dataclass
class _CompilerOnlyDriver:
    gpu: Gpu

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.gpu.capability, 32)

    def get_current_device(self) -> Gpu:
        return self.gpu  # Triton only uses it as a key for its in-memory cache

    def get_current_stream(self, device: Gpu) -> None:
        return None
