"""The nginx in front of vLLM: its package, keys and certificate."""
