"""Finds the fastest settings with which a host's GPUs exchange correct sums."""
