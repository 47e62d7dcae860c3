"""GPU kernels, each beside a plain PyTorch reference. Nothing here imports vLLM."""

from sparse_backend.kernels.sparse_mla.attention import sparse_attention

__all__ = ["sparse_attention"]
