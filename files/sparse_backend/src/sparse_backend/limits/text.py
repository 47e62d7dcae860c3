"""Limits on the text that goes to the tokenizer, which takes up to 400 bytes for each byte."""

from collections.abc import Awaitable, Callable, Sequence

from sparse_backend.limits.refusal import at_most, refusal

MIB = 1 << 20
BYTES_FOR_ANY_CONTEXT, BYTES_FOR_THE_LONGEST = 2 * MIB, 5 * MIB
MAX_TOKENS = 1 << 20  # unless the context is longer
MAX_UNCOUNTED_BYTES = MIB
AMPLE_BYTES_PER_TOKEN = 8
PIECE_CHARACTERS = 16_384
TOKENS_ADDED_BY_A_CUT = 8


def most_bytes(context: int) -> int:
    wanted = 2 * AMPLE_BYTES_PER_TOKEN * context
    return min(BYTES_FOR_THE_LONGEST, max(BYTES_FOR_ANY_CONTEXT, wanted))


async def check(
    texts: Sequence[str], limit: int, context: int, count: Callable[[str], Awaitable[int]]
) -> None:
    """Refuse a text far over `limit` tokens without ever tokenizing it whole.

    Other requests get the tokenizer between its pieces. vLLM makes the exact check afterwards.
    """
    sizes = [len(text.encode(errors="replace")) for text in texts]
    # Clients know by vLLM's words, "maximum context length", that they should compact.
    remedy = f"This model's maximum context length is {context} tokens. Shorten the prompt."
    # The prompts of a list are tokenized at the same time.
    most = most_bytes(context) if len(texts) == 1 else BYTES_FOR_ANY_CONTEXT
    at_most(most, sum(sizes), "bytes of text", "prompt", remedy)
    limit = min(limit, max(MAX_TOKENS, context))
    for text, size in zip(texts, sizes, strict=True):
        if size <= max(limit, min(MAX_UNCOUNTED_BYTES, AMPLE_BYTES_PER_TOKEN * context)):
            continue
        tokens = 0
        for start in range(0, len(text), PIECE_CHARACTERS):
            tokens += await count(text[start : start + PIECE_CHARACTERS]) - TOKENS_ADDED_BY_A_CUT
            if tokens > limit:
                raise refusal("prompt", f"has more tokens than the limit of {limit}", remedy)
