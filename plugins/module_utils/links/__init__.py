"""The links between a host's GPUs: how they are wired, and what was measured on them."""
