"""The link tuner with eight ranks, on as many GPUs as there are, beside stand-ins for bad links."""

import json
import os
import runpy
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from devtools.gpu_check.claims import Claim
from devtools.server import PROJECT

RANKS, HIDDEN_SIZE = 8, 6144
EXPECTED = {"hangs": "it hung", "crashes": "it crashed", "corrupts": "sums were wrong"}
# The ranks take turns on a shared GPU, which makes each collective a thousand times slower.
SHARING_OPTIONS = ["--most-calls=2", "--limit=60"]


def _as_if_on_pcie(rank: int) -> None:
    """Lets vLLM's own all-reduce run between processes on one GPU, but only on request."""
    from vllm.distributed.device_communicators import custom_all_reduce
    from vllm.platforms import current_platform
    from vllm.platforms.interface import set_assigned_physical_gpu_ids

    from devtools.gpu_check.sharing import share_gpus

    set_assigned_physical_gpu_ids(share_gpus(rank, RANKS))
    vars(custom_all_reduce)["_can_p2p"] = lambda _rank, _ranks: True
    platform: Any = type(current_platform)
    platform.is_fully_connected = lambda *_: False


def _tune() -> None:
    from vllm.platforms import current_platform
    from vllm.plugins import load_general_plugins

    from devtools import link_faults
    from devtools.gpu_check.sharing import SHARING_ENVIRONMENT
    from sparse_backend.link_tuning import __main__ as tuner
    from sparse_backend.link_tuning import changes, search

    load_general_plugins()
    link_faults.install()
    changes.ON_GPUS += link_faults.FAULTS
    search.LIMITS_IN_ALL = len(changes.ON_GPUS)
    shares = current_platform.device_count() < RANKS
    os.environ.update(SHARING_ENVIRONMENT if shares else {})
    options = [f"--ranks={RANKS}", f"--hidden-size={HIDDEN_SIZE}", *SHARING_OPTIONS * shares]
    result = tuner.tune(tuner.parser().parse_args(options), _as_if_on_pcie if shares else int)
    print(f"\n{json.dumps(result)}")


def check(folder: Path) -> Iterator[Claim]:
    """In a process that has not started CUDA, as on a host."""
    render = runpy.run_path(str(PROJECT / "plugins/plugin_utils/spec/serve_config.py"))
    environment = os.environ | render["render_environment"](device="gpu", cache=str(Path.home()))
    with (folder / "tuner.log").open("w+") as log:
        subprocess.run([sys.executable, "-m", __name__], env=environment, stdout=log, stderr=log)
        log.seek(0)
        output = log.read()
    results = [line for line in output.splitlines() if line.startswith('{"environment"')]
    if not results:
        yield False, f"the tuner failed:\n{output[-3000:]}"
        return
    result = json.loads(results[-1])
    yield result["defaults_work"], f"the defaults work, and all took {result['seconds']:.0f} s"
    for row in result["rows"]:
        name, verdict = row["name"], row["verdict"]
        holds = EXPECTED[name] in verdict if name in EXPECTED else "wrong" not in verdict
        yield holds, f"{name}: {[round(each) for each in row['microseconds']]} µs, {verdict}"
    yield "STAND_IN_FAULT" not in (result["environment"] or {}), f"chosen: {result['environment']}"


if __name__ == "__main__":
    _tune()
