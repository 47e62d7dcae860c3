import json

import pytest
from pydantic import BaseModel, TypeAdapter, ValidationError, model_validator
from vllm.exceptions import VLLMValidationError

from sparse_backend.limits import body
from sparse_backend.limits.validation import stop_at_first_error

CONTEXT, ENGINE_SEQUENCES = 1 << 20, 256


def check(fields):
    body.check(body.parse(json.dumps(fields).encode(), CONTEXT), ENGINE_SEQUENCES)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("fields", "most", "message"),
    [
        (lambda n: {"n": n}, 32, "n has 33 sequences"),
        (lambda n: {"n": str(n)}, 32, "n has 33 sequences"),
        (lambda n: {"n": float(n), "prompt": [[1], [2]]}, 16, "n has 34 sequences"),
        (lambda n: {"prompt": ["a"] * n}, 32, "prompt has 33 prompts"),
        (lambda n: {"messages": [{}] * n}, 20_000, "messages has 20001 entries"),
        (lambda n: {"tools": [{}] * n}, 2048, "tools has 2049 entries"),
        (lambda n: {"stop": "é" * n}, 16_384, "stop has 16385 characters"),
        (lambda n: {"other": [0] * n}, 199_999, "200001 JSON values"),
        (lambda n: {"prompt": [0] * (n - 1) + [None]}, 199_999, "200001 JSON values"),
        (lambda n: {"prompt": [0] * n}, 2 * CONTEXT - 1, "commas and opening brackets"),
        (lambda n: {"other": nested(n)}, 99, "limit of 100 levels"),
    ],
)
def test_a_body_passes_at_a_limit_and_not_past_it(fields, most, message):
    check(fields(most))
    with pytest.raises(VLLMValidationError, match=message):
        check(fields(most + 1))


@pytest.mark.parametrize("raw", [b"", b"[]", b"\xff", b"[" * 500_000, b'{"n":' + b"9" * 9000])
def test_what_is_no_json_object_is_refused(raw):
    with pytest.raises(VLLMValidationError, match=r"^body is"):
        body.parse(raw, CONTEXT)


def test_a_template_gets_its_variables_but_the_tokenizer_no_options():
    check({"chat_template_kwargs": {"enable_thinking": False}})
    with pytest.raises(VLLMValidationError, match="sets padding"):
        check({"chat_template_kwargs": {"padding": "max_length"}})


class Part(BaseModel):
    tokens: list[int] = []

    @model_validator(mode="before")
    @classmethod
    def trusting(cls, fields):
        fields.get("tokens")
        return fields


class Request(BaseModel):
    parts: list[Part]


@pytest.mark.parametrize("part", [{"tokens": ["a"] * 10}, "not an object"])
def test_validation_gives_one_error_and_the_same_results(part):
    adapter = TypeAdapter(Request)
    stop_at_first_error(adapter)
    good = {"parts": [{"tokens": ["1"]}, {}]}
    assert adapter.validate_python(good) == Request(**good)
    with pytest.raises(ValidationError) as caught:
        adapter.validate_python({"parts": [part] * 10})
    assert caught.value.error_count() == 1
