"""What scripts/gpu-check runs: the whole serving path on real GPUs."""
