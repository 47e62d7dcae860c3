#!/usr/bin/python
"""Measure the deployed endpoint at one prompt length and concurrency."""

from __future__ import annotations

DOCUMENTATION = """
module: load_test
short_description: Run C(vllm bench serve) against the gateway, and keep the result
description:
  - Results stay on the host by release, so that the next release can be shown beside this one.
  - A prompt length that the model cannot hold is skipped.
author: The glmserve project (!UNKNOWN)
options:
  context: {description: Tokens in each prompt., type: int, required: true}
  concurrency: {description: Simultaneous clients., type: int, required: true}
  output_tokens: {description: Tokens to generate for each request., type: int, required: true}
  requests_per_client: {description: Requests that each client sends., type: int, required: true}
"""

EXAMPLES = r"""
- name: Measure eight clients with short prompts
  glmserve.deploy.load_test:
    context: 1024
    concurrency: 8
    output_tokens: 256
    requests_per_client: 4
"""

RETURN = """
links:
  description: The table of the last tuning of the links, by line.
  type: list
  elements: str
  returned: success
runs:
  description: The current release's points, then the previous release's if it has any.
  type: list
  returned: always
"""

import json
import os
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ..module_utils.agent import service
from ..module_utils.agent.release import Release
from ..module_utils.common import client, paths
from ..module_utils.common.commands import run
from ..module_utils.common.module import run_module
from ..module_utils.common.records import read_record, write_record
from ..module_utils.common.refusal import Refusal
from ..module_utils.links.tuning import stored_table

RESULTS = paths.RECORDS / "benchmarks"
SHAPE = ("context", "concurrency", "output_tokens")
FIGURES = ("completed", "output_throughput", "median_ttft_ms", "p99_ttft_ms", "median_tpot_ms")


def measure(release: Release, model_name: str, options: dict[str, int]) -> dict[str, Any]:
    endpoint = read_record(paths.ENDPOINT)
    requests = options["concurrency"] * options["requests_per_client"]
    os.environ.update(
        OPENAI_API_KEY=client.gateway().key,
        PYTHONPYCACHEPREFIX=str(paths.SERVICE_HOME / "pycache"),
        CUDA_VISIBLE_DEVICES="",
        HF_HUB_OFFLINE="1",
        VLLM_NO_USAGE_STATS="1",
        no_proxy="*",
    )
    host = endpoint["local_address"]
    flags = {
        "base-url": f"{'https' if endpoint['tls'] else 'http'}://{client.bracketed(host)}"
        f":{endpoint['port']}",
        "model": release.manifest["model"]["path"],
        "served-model-name": model_name,
        "dataset-name": "random",
        "random-input-len": options["context"],
        "random-output-len": options["output_tokens"],
        "max-concurrency": options["concurrency"],
        "num-prompts": requests,
        "seed": secrets.randbelow(2**31),  # prompts that were sent before would hit the cache
    }
    with tempfile.TemporaryDirectory() as scratch:
        shutil.chown(scratch, "glmserve")
        file = Path(scratch, "result.json")
        log = run(
            *("runuser", "--user", "glmserve", "--"),
            *(f"{release.manifest['python_env']}/bin/vllm", "bench", "serve"),
            *(f"--{name}={value}" for name, value in flags.items()),
            *("--insecure", "--ignore-eos", "--disable-tqdm"),
            *("--save-result", f"--result-filename={file}"),
        )
        result = json.loads(file.read_text())
    if result["completed"] != requests:
        raise Refusal(f"Only {result['completed']} of {requests} requests passed:\n{log[-3000:]}")
    return {key: options[key] for key in SHAPE} | {key: result[key] for key in FIGURES}


def points_of(release: Release) -> list[dict[str, Any]]:
    return read_record(RESULTS / f"{release.id}.json").get("points", [])


def keep(release: Release, point: dict[str, Any]) -> None:
    by_shape = {tuple(each[key] for key in SHAPE): each for each in [*points_of(release), point]}
    RESULTS.mkdir(exist_ok=True)
    write_record(RESULTS / f"{release.id}.json", {"points": [*map(by_shape.get, sorted(by_shape))]})


def load_test(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    current = service.serving_release()
    model = client.served_model(client.gateway())
    fits = options["context"] + options["output_tokens"] <= model["max_model_len"]
    if fits and not check_mode:
        keep(current, measure(current, model["id"], options))
    runs = [
        {
            "release": release.id,
            "model": release.manifest["model"]["name"],
            "points": [
                point
                for point in points_of(release)
                if point["output_tokens"] == options["output_tokens"]
            ],
        }
        for release in (current, Release.linked(paths.PREVIOUS))
        if release
    ]
    measured = runs[:1] + [each for each in runs[1:] if each["points"]]
    return {"skipped": not fits, "runs": measured, "links": stored_table()}


def main() -> None:
    count = {"type": "int", "required": True, "no_log": False}
    run_module(load_test, dict.fromkeys((*SHAPE, "requests_per_client"), count))


if __name__ == "__main__":
    main()
