"""Run native code that may never end in a child process, where it can be stopped."""

import gc
import os
import resource
import signal
import threading
from collections.abc import Callable
from typing import NoReturn

import psutil

MAX_SECONDS = 30
MAX_MIB = 512
MAX_MESSAGE_BYTES = 1000
_PIPE = 3
_forking = threading.Lock()  # filelock, which vLLM imports, refuses two forks at once


class TrialError(Exception):
    """The work raised an exception, whose message this has."""


class OverBudgetError(TrialError):
    """The work was stopped, or crashed."""


def allow_processor_seconds(seconds: float) -> None:
    """For the work to call: it is stopped after this much more. Zero lifts the limit."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


def run(work: Callable[[], object]) -> None:
    """Forks, so that the child starts with the tokenizer and the libraries that are loaded."""
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as pipe:
        try:
            with _forking:
                if not (child := os.fork()):
                    _be_the_child(work, writer)
        finally:
            os.close(writer)
        message = pipe.read().decode(errors="replace")
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGPROF:
        raise OverBudgetError("one step is over its limit of processor time")
    if status == -signal.SIGALRM:
        raise OverBudgetError(f"it takes longer than the limit of {MAX_SECONDS} s")
    if status < 0 or "bad_alloc" in message or message == MemoryError.__name__:
        raise OverBudgetError(f"it crashes, or takes more than the limit of {MAX_MIB} MiB")
    if status:
        raise TrialError(message)


def _be_the_child(work: Callable[[], object], writer: int) -> NoReturn:
    status = 1
    try:
        gc.disable()  # the parent's objects must not be finalized here
        os.nice(10)
        os.dup2(writer, _PIPE)
        os.closerange(_PIPE + 1, os.sysconf("SC_OPEN_MAX"))  # or clients' connections stay open
        memory = psutil.Process().memory_info().data + (MAX_MIB << 20)
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for timer in (signal.SIGALRM, signal.SIGPROF):
            signal.signal(timer, signal.SIG_DFL)
        signal.alarm(MAX_SECONDS)
        work()
        status = 0
    except BaseException as error:
        message = str(error) or type(error).__name__
        os.write(_PIPE, message.encode(errors="replace")[:MAX_MESSAGE_BYTES])
    finally:
        os._exit(status)
