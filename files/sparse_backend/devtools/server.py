"""Run `vllm serve` with the configuration that the vllm_service role renders."""

import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import torch
import yaml

PLUGIN = Path(__file__).resolve().parents[1]
PROJECT = PLUGIN.parents[1]
VLLM = (sys.executable, "-m", "vllm.entrypoints.cli.main")
MODEL_NAME = "model"
START_SECONDS = 900
LOG_TAIL = 6000


@dataclass
class Server:
    url: str
    log: Path
    ready_seconds: float

    def complete(self, prompt: list[int] | str, **options: Any) -> dict[str, Any]:
        request = {
            "model": MODEL_NAME,
            "prompt": prompt,
            "temperature": 0,
            "return_token_ids": True,
        }
        response = httpx.post(
            f"{self.url}/v1/completions", json=request | options, timeout=START_SECONDS
        )
        if response.is_error:
            raise RuntimeError(f"{response.text}\n{self.log.read_text()[-LOG_TAIL:]}")
        return response.json()["choices"][0]

    def prompt_logprobs(self, tokens: list[int]) -> torch.Tensor:
        """The log-probability of each token but the first."""
        entries = self.complete(tokens, max_tokens=1, prompt_logprobs=0)["prompt_logprobs"]
        pairs = zip(entries[1:], tokens[1:], strict=True)
        return torch.tensor([entry[str(token)]["logprob"] for entry, token in pairs])

    def metric(self, name: str) -> float:
        lines = httpx.get(f"{self.url}/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{"))


def rendered(
    folder: Path, device: str, flags: Mapping[str, Any], has_mtp: bool = False
) -> dict[str, Any]:
    """The role's flags and environment, with a loopback port for its socket, and this HOME."""
    render = runpy.run_path(str(PROJECT / "plugins/plugin_utils/spec/serve_config.py"))
    model = {
        "path": str(folder),
        "format": "gguf" if any(folder.glob("*.gguf")) else "safetensors",
        "architecture": yaml.safe_load((folder / "config.json").read_text())["architectures"][0],
        "has_mtp": has_mtp,
    }
    settings = {
        "flags": render["render_flags"](
            model=model, device=device, name=MODEL_NAME, socket="", flags=flags
        ),
        "environment": render["render_environment"](device=device, cache=str(Path.home())),
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        settings["flags"] |= {"host": "127.0.0.1", "port": free.getsockname()[1]}
    del settings["flags"]["uds"], settings["environment"]["PYTHONPYCACHEPREFIX"]
    settings["environment"].pop("VLLM_WORKER_MULTIPROC_METHOD", None)  # spawn them, as on a GPU
    return settings


def stage(settings: Mapping[str, Any]) -> None:
    """Compile the kernels, as a deployment does before it starts a release."""
    with _configured(settings) as (config, environment):
        command = [sys.executable, "-m", "sparse_backend.precompile", config]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"Staging failed:\n{result.stderr[-LOG_TAIL:]}")


@contextmanager
def _configured(settings: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, str]]]:
    search_path = os.pathsep.join(filter(None, [str(PLUGIN), os.environ.get("PYTHONPATH")]))
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        yaml.safe_dump(settings["flags"], config)
        config.flush()
        yield config.name, os.environ | settings["environment"] | {"PYTHONPATH": search_path}


@contextmanager
def serving(settings: Mapping[str, Any], log: Path, vllm: Sequence[str] = VLLM) -> Iterator[Server]:
    url = "http://{host}:{port}".format_map(settings["flags"])
    with _configured(settings) as (config, environment), log.open("w") as output:
        started = time.monotonic()
        process = subprocess.Popen(
            [*vllm, "serve", "--config", config],
            env=environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            while not _is_ready(url):
                if process.poll() is not None or time.monotonic() - started > START_SECONDS:
                    raise RuntimeError(
                        f"vLLM did not start. {log} ends:\n{log.read_text()[-LOG_TAIL:]}"
                    )
                time.sleep(0.5)
            yield Server(url, log, time.monotonic() - started)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _is_ready(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health").is_success
    return False
