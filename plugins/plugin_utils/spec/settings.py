"""Brings each setting to its declared type, and collects what is wrong with them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ansible.module_utils.common import validation

from ...module_utils.common.refusal import Refusal
from . import declared

# These reach a host only as a module's `secrets`. No message or Spec holds their values.
SECRETS = (
    "gateway_api_keys",
    "glmserve_download_environment",
    "model_store_endpoint",
    "model_store_token",
    "nvidia_driver_repository",
    "python_env_extra_packages",
    "vllm_service_environment",
)
EXPECTED = {
    "int": "a whole number",
    "bool": "true or false",
    "dict": "a mapping. With -e, pass it as JSON",
    "list": "a list, such as [a, b]. With -e, pass it as JSON",
}


class Problems(list[str]):
    """So that one run names every mistake."""

    @contextmanager
    def noted(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.extend(f"{prefix}{line}" for line in str(refusal).split("\n"))

    def refuse(self) -> None:
        if self:
            raise Refusal("\n".join(self))


def is_text(name: str) -> bool:
    option = declared.settings()[name]
    kinds = {option["type"], option.get("elements")}
    return bool(kinds & {"str", "path", "raw"}) or name.endswith("_environment")


def read_setting(name: str, given: Any) -> Any:
    """`given` is None for a setting that is not set."""
    option = declared.settings()[name]
    kind = "list" if option["type"] == "raw" else option["type"]
    if given is None or (given == "" and kind in ("dict", "list")):
        return option.get("default")
    found = "" if name in (*SECRETS, "gateway_tls_key") else f" is {given!r}; it"
    try:
        value = _converted(given, kind)
        if kind == "list":
            value = [_converted(each, kind := option.get("elements", "str")) for each in value]
    except TypeError:
        raise Refusal(f"{name}{found} must be {EXPECTED.get(kind, 'text, in quotes')}.") from None
    if value not in option.get("choices", [value]):
        raise Refusal(f"{name}{found} must be {' or '.join(option['choices'])}.")
    if name in declared.RANGES:
        low, high = declared.RANGES[name]
        numbers = value if isinstance(value, list) else [value]
        if not numbers or not all(low <= number <= high for number in numbers):
            raise Refusal(f"{name}{found} must be from {low} to {high}.")
    return value


def _converted(value: Any, kind: str) -> Any:
    converters: dict[str, Callable[[Any], Any]] = {
        "bool": validation.check_type_bool,
        "int": validation.check_type_int,
        "list": validation.check_type_list,
        "dict": dict,
        "path": lambda path: str(Path(path).expanduser()) if path.startswith("~") else path,
        "str": str,
    }
    is_scalar = isinstance(value, str | int | float)
    fits = {
        "dict": isinstance(value, Mapping),
        "list": isinstance(value, list) or is_scalar,
        "bool": is_scalar,
        "path": isinstance(value, str),
    }
    if not fits.get(kind, is_scalar and not isinstance(value, bool)):
        raise TypeError
    return converters[kind](value)


def read_settings(given: Mapping[str, Any], problems: Problems) -> dict[str, Any]:
    """One that is refused gets its default, so that the others can still be checked."""
    values = {name: option.get("default") for name, option in declared.settings().items()}
    for name in values:
        with problems.noted():
            values[name] = read_setting(name, given.get(name))
    return values
