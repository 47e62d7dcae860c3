"""The model store: list, check, download and merge."""
