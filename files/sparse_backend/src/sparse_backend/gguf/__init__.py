"""From a GGUF to one rank's slices of it. Nothing here imports vLLM."""
