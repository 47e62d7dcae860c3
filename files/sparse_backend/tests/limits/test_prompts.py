import asyncio

import pytest
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams

from sparse_backend.limits import sampling, text

CONTEXT = 131_072


def counted(texts, characters_per_token, pieces):
    async def count(piece):
        pieces.append(piece)
        return len(piece) // characters_per_token + 1  # a cut splits a token

    asyncio.run(text.check(texts, CONTEXT, CONTEXT, count))
    return sum(map(len, pieces))


def test_a_usual_prompt_is_not_tokenized_twice():
    assert counted(["a" * 4 * CONTEXT], 4, []) == 0


def test_a_full_context_of_long_tokens_passes():
    assert counted(["a" * 16 * CONTEXT], 16, []) == 16 * CONTEXT


def test_counting_stops_soon_after_the_limit():
    pieces = []
    with pytest.raises(VLLMValidationError, match="maximum context length is 131072"):
        counted(["a" * 2 * text.MIB], 1, pieces)
    assert sum(map(len, pieces)) == CONTEXT + text.PIECE_CHARACTERS


@pytest.mark.parametrize("texts", [["é" * (text.MIB + 1)], ["a" * text.MIB] * 3])
def test_too_many_bytes_never_reach_the_tokenizer(texts):
    pieces = []
    with pytest.raises(VLLMValidationError, match="bytes of text"):
        counted(texts, 1000, pieces)
    assert not pieces


@pytest.mark.parametrize(
    ("options", "entries"),
    [
        ({}, 0),
        ({"prompt_logprobs": 20, "n": 2}, 42_000),
        ({"logprobs": 20, "max_tokens": 5000}, 0),
        ({"logprobs": 20, "max_tokens": 5000, "ignore_eos": True}, 105_000),
    ],
)
def test_logprobs_count_for_the_tokens_that_are_sure_to_come(options, entries):
    assert sampling.logprobs_asked_for(SamplingParams(**options), 1000) == entries
