"""Every change to vLLM. table.py lists them, each with its reason."""
