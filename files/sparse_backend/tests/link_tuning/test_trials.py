"""The tuner's own command, with two real ranks on the CPU and stand-ins for bad links."""

import json
import os
import subprocess
import sys

import pytest

from devtools.server import PLUGIN

TUNER = """
from devtools import link_faults
from sparse_backend.link_tuning import __main__, changes
link_faults.install(delay=0.05)
changes.ON_CPUS += [*link_faults.FAULTS, link_faults.FASTER]
__main__.main()
"""


@pytest.mark.server
@pytest.mark.slow
def test_candidates_that_hang_crash_or_corrupt_are_named_and_dropped():
    options = ["--ranks=2", "--hidden-size=64", "--limit=25", "--most-calls=2"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1", "SPARSE_BACKEND_CPU": "1"}
    output = subprocess.check_output(
        [sys.executable, "-c", TUNER, *options], cwd=PLUGIN, env=os.environ | loopback, text=True
    )
    result = json.loads(output.splitlines()[-1])
    verdicts = {row["name"]: row["verdict"] for row in result["rows"]}
    assert verdicts["hangs"] == "out: it hung: no result in 25 s"
    assert verdicts["crashes"] == "out: it crashed: Killed"
    assert verdicts["corrupts"].endswith(" of 256 sums were wrong")
    assert result["environment"] == {"STAND_IN_FASTER": "1"}
