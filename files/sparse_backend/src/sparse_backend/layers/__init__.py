"""The loader, and the linear, expert and norm layers that vLLM is given for a GGUF."""
