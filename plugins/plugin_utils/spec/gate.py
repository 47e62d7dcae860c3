"""Checks a profile's gate on the controller, long before a host would run it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ...module_utils.common.refusal import Refusal
from .settings import Problems

DEFAULT_GATE = [{"name": "any answer", "prompt": "Once upon a time", "max_tokens": 16}]
QUESTION = ArgumentSpecValidator(
    {
        "name": {"type": "str", "required": True},
        "prompt": {"type": "str"},
        "chat": {"type": "str"},
        "max_tokens": {"type": "int", "default": 256},
        "contains": {"type": "str"},
        "equals": {"type": "str"},
        "token_ids": {"type": "list", "elements": "int"},
        "stream": {"type": "bool", "default": False},
        "concurrency": {"type": "int", "default": 1},
        "request": {"type": "dict", "default": {}},
        "filler": {
            "type": "dict",
            "options": {
                "text": {"type": "str", "required": True},
                "repeat": {"type": "int", "required": True},
            },
        },
        "tool": {
            "type": "dict",
            "options": {
                "name": {"type": "str", "required": True},
                "description": {"type": "str", "default": ""},
                "parameters": {"type": "dict", "required": True},
                "result": {"type": "str", "required": True},
            },
        },
    },
    mutually_exclusive=[("prompt", "chat"), ("prompt", "tool")],
    required_one_of=[("prompt", "chat")],
)


def checked_gate(
    gate: Sequence[Mapping[str, Any]] | None, shared_request: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Return the questions with every key present and typed."""
    questions, problems = [], Problems()
    for number, question in enumerate(gate or DEFAULT_GATE, 1):
        with problems.noted():
            questions.append(_checked(question, number))
    problems.refuse()
    return [each | {"request": {**(shared_request or {}), **each["request"]}} for each in questions]


def _checked(typed: Mapping[str, Any], number: int) -> dict[str, Any]:
    if not isinstance(typed, Mapping):
        raise Refusal(f"Gate question {number} is {typed!r}. Write a mapping with a `name`.")
    result = QUESTION.validate(dict(typed))
    question = result.validated_parameters
    problems = result.error_messages or _contradictions(typed, question)
    if problems:
        raise Refusal(f"Gate question {number} ({typed.get('name')}): {'; '.join(problems)}")
    return question


def _contradictions(typed: Mapping[str, Any], question: Mapping[str, Any]) -> list[str]:
    problems = [
        f"YAML read `{key}` as {typed[key]!r}: write some text, in quotes"
        for key in ("prompt", "chat", "contains", "equals")
        if key in typed and (isinstance(typed[key], bool | float) or typed[key] in (None, ""))
    ]
    problems += [
        f"`{key}` must be at least 1"
        for key in ("max_tokens", "concurrency")
        if (question[key] or 0) < 1
    ]
    if question["filler"] and (question["filler"]["repeat"] or 0) < 1:
        problems.append("`repeat` must be at least 1")
    if question["filler"] and "{filler}" not in (question["prompt"] or question["chat"] or ""):
        problems.append("`filler` needs {filler} in the text, where it goes")
    if question["tool"] and question["stream"]:
        problems.append("a `tool` question cannot `stream`")
    return problems
