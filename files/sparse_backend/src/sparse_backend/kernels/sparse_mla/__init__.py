"""Sparse attention that gathers the rows which the indexer chose."""
