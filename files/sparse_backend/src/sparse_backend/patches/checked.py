"""Replace a piece of vLLM, but only if it still has the shape that the patch was written for."""

import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

_PATCHED = "__sparse_backend_patched__"


class UpstreamChangedError(RuntimeError):
    """The installed vLLM differs from the one that a patch was written for."""


def require(target: str, parameters: str | None = None, *, why: str) -> Any:
    """Return the object that `target` names as "package.module:Attribute.path".

    `parameters` names all its parameters, as in "self config prefix". `why` completes the
    sentence "sparse-backend needs it to ...".
    """
    return _find(target, parameters, why)[2]


def patch(
    target: str,
    replace: Callable[[Any], Any],
    parameters: str | None = None,
    *,
    why: str,
) -> None:
    """Set `target` to `replace(original)`, a function or class. A second call does nothing."""
    owner, name, current = _find(target, None, why)
    if getattr(current, _PATCHED, None) == target:
        return
    replacement = replace(require(target, parameters, why=why))
    setattr(getattr(replacement, "__func__", replacement), _PATCHED, target)
    setattr(owner, name, replacement)


@contextmanager
def replaced(owner: Any, attributes: Mapping[str, Any]) -> Iterator[None]:
    """For as long as the block runs."""
    before = {name: vars(owner)[name] for name in attributes}
    try:
        for name, value in attributes.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


def _find(target: str, parameters: str | None, why: str) -> tuple[Any, str, Any]:
    module, _, path = target.partition(":")
    try:
        found: Any = importlib.import_module(module)
        for name in path.split("."):
            owner, found = found, getattr(found, name)
    except (ImportError, AttributeError) as error:
        raise _changed(target, f"is missing ({error})", why) from error
    if parameters is not None:
        actual = list(inspect.signature(found).parameters)
        if actual != parameters.split():
            problem = f"takes ({', '.join(actual)}) instead of ({', '.join(parameters.split())})"
            raise _changed(target, problem, why)
    return owner, name, found


def _changed(target: str, problem: str, why: str) -> UpstreamChangedError:
    return UpstreamChangedError(
        f"In vLLM {version('vllm')}, {target} {problem}. sparse-backend needs it to {why}. "
        "Install the vLLM release that sparse-backend pins, or a sparse-backend made for this one."
    )
