"""The error that every limit raises. vLLM answers it with a 400."""

from vllm.exceptions import VLLMValidationError


def refusal(field: str, problem: str, remedy: str) -> VLLMValidationError:
    return VLLMValidationError(f"{field} {problem}. {remedy}", parameter=field)


def at_most(limit: int, found: int, unit: str, field: str, remedy: str) -> None:
    if found > limit:
        raise refusal(field, f"has {found} {unit}, and the limit is {limit}", remedy)
