"""What vLLM's CUDA wheel lacks to run its GPU code on a CPU."""

from collections.abc import Callable
from typing import Any


def top_k_top_p_in_pytorch(_stock: Any) -> Callable[..., Any]:
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

    return apply_top_k_top_p_pytorch


def stream_that_can_wait(stream: Any) -> type:
    stream.wait_event = stream.wait_stream = lambda *_: None
    return stream
