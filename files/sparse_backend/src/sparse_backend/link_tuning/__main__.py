"""python -m sparse_backend.link_tuning --ranks 8 --hidden-size 6144 [--check]

The last line of its output is the result, as JSON.
"""

import argparse
import json
import time
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from vllm.platforms import current_platform
from vllm.plugins import load_general_plugins

from sparse_backend.link_tuning import changes, collectives
from sparse_backend.link_tuning.search import Search
from sparse_backend.link_tuning.trial import Trials


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser("python -m sparse_backend.link_tuning")
    made.add_argument("--ranks", type=int, required=True, help="the tensor-parallel size")
    made.add_argument("--stages", type=int, default=1, help="such sets of ranks on this host")
    made.add_argument("--hidden-size", type=int, required=True)
    made.add_argument("--limit", type=float, default=45, help="seconds for one candidate")
    made.add_argument("--most-calls", type=int, default=32, help="collectives in one graph")
    made.add_argument("--fixed", nargs="*", default=[], help="variables to leave as they are")
    made.add_argument("--orders", nargs="*", default=[], help="values of CUDA_VISIBLE_DEVICES")
    made.add_argument("--no-peers", action="store_true", help="try nothing that needs peer access")
    made.add_argument("--disable-custom-all-reduce", action="store_true", help="as in vllm serve")
    made.add_argument("--check", action="store_true", help="only show that it can start")
    return made


def tune(options: argparse.Namespace, prepare: Callable[[int], object] = int) -> dict[str, Any]:
    began = time.monotonic()
    shape = collectives.Shape(
        options.ranks,
        options.ranks * options.stages,
        options.hidden_size,
        not options.disable_custom_all_reduce,
        options.most_calls,
    )
    search = Search(Trials(shape, prepare).run, options.limit, options.fixed, not options.no_peers)
    winner = search.run(changes.for_host(current_platform.is_cuda(), options.orders))
    return {
        "environment": winner,
        "defaults_work": search.defaults is not None,
        "tokens": [case.tokens for case in collectives.CASES],
        "rows": [row._asdict() for row in search.rows],
        "margin": search.margin,
        "seconds": time.monotonic() - began,
    }


def main() -> None:
    options = parser().parse_args()
    entry_points(group="vllm.general_plugins")["sparse_backend"].load()  # vLLM would hide its error
    load_general_plugins()
    if not options.check:
        print(f"\n{json.dumps(tune(options))}", flush=True)


if __name__ == "__main__":
    main()
