"""Humming compiles with the highest CUDA under /usr/local, whichever one the release names."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

Toolkits = list[dict[str, Any]]


def only_cuda_home(stock: Callable[[], Toolkits]) -> Callable[[], Toolkits]:
    @wraps(stock)
    def find_all_cuda_paths() -> Toolkits:
        if not (home := os.environ.get("CUDA_HOME")):
            return stock()
        if named := [
            each for each in stock() if Path(each["path"]).resolve() == Path(home).resolve()
        ]:
            return named
        raise RuntimeError(f"CUDA_HOME is {home}, where no toolkit is. Run the site playbook.")

    return find_all_cuda_paths
