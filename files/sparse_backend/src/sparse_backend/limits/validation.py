"""Make the validation of a request stop at the first bad entry of a list.

Left alone, pydantic reports every entry against every type that it might have had.
"""

from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, core_schema


def stop_at_first_error(adapter: TypeAdapter[Any]) -> None:
    schema = core_schema.no_info_wrap_validator_function(
        _blame_the_request, _failing_fast(adapter.core_schema)
    )
    adapter.validator = SchemaValidator(schema, _use_prebuilt=False)


def _failing_fast(schema: Any) -> Any:
    if type(schema) in (list, tuple):
        return type(schema)(map(_failing_fast, schema))
    if type(schema) is not dict:
        return schema
    copy = {
        key: value if key == "default" else _failing_fast(value) for key, value in schema.items()
    }
    return copy | {"fail_fast": True} if copy.get("type") in ("list", "dict") else copy


def _blame_the_request(body: Any, validate: Callable[[Any], Any]) -> Any:
    """vLLM's validators look into fields before their types are known, and would give a 500."""
    try:
        return validate(body)
    except (AttributeError, LookupError) as error:
        raise ValueError(f"a field has the wrong type or lacks a key: {error!r}") from error
