"""NVIDIA's driver, toolkits and devices."""
