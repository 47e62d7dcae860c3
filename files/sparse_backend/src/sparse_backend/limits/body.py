"""Limits on a request's JSON, checked before vLLM spends time and memory on it."""

import json
from contextlib import suppress
from itertools import chain
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sparse_backend.limits.refusal import at_most, refusal

KIB = 1024
MAX_PUNCTUATION = 1 << 20  # beyond one comma for each token of the context
MAX_VALUES = 200_000
MAX_DEPTH = 100  # vLLM lets a schema nest 80 deep
MAX_SEQUENCES = 32
MAX_ENTRIES = {"messages": 20_000, "input": 20_000, "tools": 2048}
# These are copied to the engine, or worked on where every client waits.
MAX_CHARACTERS = {
    **dict.fromkeys(["request_id", "session_id"], KIB),
    **dict.fromkeys(["stop", "stop_sequences", "bad_words"], 16 * KIB),
    **dict.fromkeys(["vllm_xargs", "kv_transfer_params", "ec_transfer_params"], 64 * KIB),
    **dict.fromkeys(["response_format", "structured_outputs", "text", "output_config"], 256 * KIB),
    "chat_template_kwargs": 256 * KIB,
}
# With these the template tokenizes and pads its own text, past every check of length.
TOKENIZER_OPTIONS = frozenset(
    {
        "tokenize",
        "tokenizer_kwargs",
        "padding",
        "truncation",
        "max_length",
        "return_tensors",
        "return_assistant_tokens_mask",
    }
)
_as_vllm_reads_an_integer = TypeAdapter(int).validate_python


def parse(raw: bytes, context: int) -> dict[str, Any]:
    """The body's fields. Counting bytes first bounds what the parser can allocate."""
    punctuation = sum(map(raw.count, (b",", b"[", b"{")))
    remedy = "Send a smaller request."
    at_most(MAX_PUNCTUATION + context, punctuation, "commas and opening brackets", "body", remedy)
    try:
        body = json.loads(raw)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise refusal("body", f"is not JSON: {error}", "Send a JSON object.") from None
    if not isinstance(body, dict):
        raise refusal("body", "is not a JSON object", "Send one.")
    return body


def check(body: dict[str, Any], engine_sequences: int) -> None:
    for field, limit in MAX_ENTRIES.items():
        if isinstance(entries := body.get(field), list):
            at_most(limit, len(entries), "entries", field, "Send fewer.")
    _check_sequences(body, engine_sequences)
    _check_values(body)
    for field in MAX_CHARACTERS.keys() & body.keys():
        value = body[field]
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        at_most(MAX_CHARACTERS[field], len(text), "characters", field, "Shorten it.")
    options = body.get("chat_template_kwargs")
    if isinstance(options, dict) and (found := sorted(TOKENIZER_OPTIONS & options.keys())):
        problem = f"sets {found[0]}, which is an option of the tokenizer"
        raise refusal("chat_template_kwargs", problem, "Send only the template's variables.")


def _check_sequences(body: dict[str, Any], engine_sequences: int) -> None:
    """One request may take no more than half of the places in the engine's batch."""
    limit = min(MAX_SEQUENCES, max(1, engine_sequences // 2))
    remedy = "Split it into several requests."
    prompt, prompts = body.get("prompt"), 1
    if isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list):
        prompts = len(prompt)
    at_most(limit, prompts, "prompts", "prompt", remedy)
    with suppress(ValidationError):  # vLLM has its own message for that
        sequences = prompts * _as_vllm_reads_an_integer(body.get("n"))
        at_most(limit, sequences, "sequences over all prompts", "n", remedy)


def _check_values(body: dict[str, Any]) -> None:
    values = len(body)
    remedy = "Send fewer messages, tools or list entries."
    at_most(MAX_VALUES, values, "JSON values", "body", remedy)
    for field, value in body.items():
        if field in ("prompt", "tokens") and _is_token_ids(value):
            continue
        level, depth = [value], 1
        while containers := [item for item in level if isinstance(item, list | dict)]:
            values, depth = values + sum(map(len, containers)), depth + 1
            at_most(MAX_VALUES, values, "JSON values or more", "body", remedy)
            if depth > MAX_DEPTH:
                raise _too_deep()
            level = list(chain(*(c.values() if isinstance(c, dict) else c for c in containers)))


def _is_token_ids(value: Any) -> bool:
    """One list of integers, or a list of such lists."""
    if not isinstance(value, list):
        return False
    types = set(map(type, value))
    return (set(map(type, chain.from_iterable(value))) if types == {list} else types) == {int}


def _too_deep() -> Exception:
    return refusal("body", f"is nested deeper than the limit of {MAX_DEPTH} levels", "Flatten it.")
