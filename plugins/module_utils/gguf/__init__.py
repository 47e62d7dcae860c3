"""Reading GGUF headers, and merging shards."""
