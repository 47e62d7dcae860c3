"""Run Triton kernels in the interpreter, inside a process that also compiles them."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, _patch_lang
from triton.runtime.jit import JITFunction

from devtools import gluon_stand_in
from sparse_backend.cpu.rounding import round_as_a_gpu_does


@contextmanager
def interpreted_kernels() -> Iterator[None]:
    round_as_a_gpu_does()
    with (
        mock.patch.object(JITFunction, "run", _run),
        mock.patch.object(JITFunction, "__call__", _call),
        np.errstate(all="ignore"),  # masked-off lanes may hold anything
    ):
        yield


def _run(kernel: JITFunction, *args: Any, **kwargs: Any) -> None:
    with ExitStack() as stack:
        stack.callback(_patch_lang(tl.sum.fn).restore)  # what Triton's own jit functions call
        if kernel.is_gluon():
            stand_ins: dict[str, Any] = gluon_stand_in.module_globals()
            for name, module in list(sys.modules.items()):
                if name.startswith("sparse_backend.") and hasattr(module, "gl"):
                    stack.enter_context(mock.patch.multiple(module, create=True, **stand_ins))
        interpreted = InterpretedFunction(kernel.fn)
        # Rewriting turns annotations into text, in which it knows no "gl.constexpr".
        interpreted.rewrite().__annotations__ = kernel.fn.__annotations__
        interpreted.run(*args, **kwargs)


def _call(function: JITFunction, *args: Any, **kwargs: Any) -> Any:
    return InterpretedFunction(function.fn).rewrite()(*args, **kwargs)
