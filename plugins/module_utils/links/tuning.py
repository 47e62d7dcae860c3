"""One host's tuning: what is asked of the plugin's tuner, and the record of what it found."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..common import paths
from ..common.commands import run
from ..common.host import Host
from ..common.records import Record, read_or_forget, write_record
from ..common.refusal import Refusal
from ..common.sandbox import before_a_release, confined
from ..nvidia import devices
from ..spec import Spec
from . import topology
from .advice import advice
from .table import table

TUNER = ("python", "-m", "sparse_backend.link_tuning")
LIBRARIES = ("vllm-", "torch-", "nvidia_nccl", "flashinfer_python-")
PEER_ACCESS = {"NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL"}  # either would override the other
CUSTOM_ALL_REDUCE = {"disable-custom-all-reduce": "SPARSE_BACKEND_PEER_ALL_REDUCE"}
BACKSTOP_SECONDS = 600  # beyond the tuner's own limits, for its imports
WAY_AROUND = "To deploy without measuring, set link_tuning_mode: never."


def stored_table() -> list[str]:
    return read_or_forget(paths.LINK_TUNING).get("table", [])


@dataclass
class Tuning:
    host: Host
    spec: Spec
    python_env: Path
    model: Path
    service_environment: dict[str, str]
    users_environment: dict[str, str]

    @cached_property
    def gpus(self) -> list[topology.Place]:
        layout = self.spec.layout
        chosen = layout.gpus and devices.service_gpus(
            self.host, layout.gpus, layout.visible_devices
        )
        return topology.places(self.host, chosen or [])

    @cached_property
    def hidden_size(self) -> int:
        config = json.loads((self.model / "config.json").read_bytes())
        return config.get("text_config", config).get("hidden_size", 4096)

    @cached_property
    def conditions(self) -> Record:
        """What a result holds for. Not a link's width, which may change while it idles."""
        installed = [each.stem for each in self.python_env.glob("lib/*/site-packages/*.dist-info")]
        return {
            "gpus": [
                f"{each.gpu.number} {each.gpu.uuid} at {each.gpu.address}, IOMMU {each.iommu}, "
                f"ACS {'on' if any(port.redirects for port in each.bridges) else 'off'}"
                for each in self.gpus
            ],
            "driver": self.host.loaded_version if self.gpus else None,
            "libraries": sorted(name for name in installed if name.startswith(LIBRARIES)),
            "ranks": self.spec.layout.ranks,
            "hidden_size": self.hidden_size,
            "p2p": self.spec.service.p2p,
        }

    @property
    def fixed(self) -> set[str]:
        """The variables that the user's settings decide."""
        names = set(self.users_environment)
        if names & PEER_ACCESS or not self.spec.service.p2p:
            names |= PEER_ACCESS
        flags = self.spec.service.flags
        return names | {
            name for flag, name in CUSTOM_ALL_REDUCE.items() if flags.get(flag) is not None
        }

    @property
    def is_current(self) -> bool:
        return read_or_forget(paths.LINK_TUNING).get("conditions") == self.conditions

    @property
    def environment(self) -> dict[str, str]:
        """The winner's variables. An outdated one stays if it was the way around wrong sums."""
        record = read_or_forget(paths.LINK_TUNING)
        winner = record.get("environment", {})
        if not self.is_current:
            way_around = {"NCCL_P2P_DISABLE", *CUSTOM_ALL_REDUCE.values()}
            is_needed = not record.get("defaults_work", True)
            winner = {name: winner[name] for name in winner if is_needed and name in way_around}
        return {name: value for name, value in winner.items() if name not in self.fixed}

    def check(self) -> None:
        self._run_tuner("--check")

    def measure(self) -> None:
        """Needs the GPUs to itself."""
        if self.gpus:
            devices.create_device_nodes()
        result = json.loads(self._run_tuner().splitlines()[-1])
        lines = table(self.gpus, advice(self.host, self.gpus), result)
        if result["environment"] is None:
            remedy = f"Mend what the table names, or raise link_tuning_timeout. {WAY_AROUND}"
            raise Refusal("\n".join(["No settings gave correct sums in time.", *lines, remedy]))
        kept = {name: result[name] for name in ("environment", "defaults_work")}
        paths.RECORDS.mkdir(parents=True, exist_ok=True)
        write_record(paths.LINK_TUNING, {"conditions": self.conditions, "table": lines, **kept})

    def arguments(self) -> list[str]:
        layout, service = self.spec.layout, self.spec.service
        is_disabled = service.flags.get("disable-custom-all-reduce", not service.p2p)
        has_peers = service.p2p and self.users_environment.get("NCCL_P2P_DISABLE") != "1"
        return [
            *(f"--ranks={layout.ranks}", f"--stages={layout.workers // layout.ranks}"),
            *(f"--hidden-size={self.hidden_size}", f"--limit={self.spec.link_tuning.timeout}"),
            *["--no-peers"] * (not has_peers),
            *["--disable-custom-all-reduce"] * bool(is_disabled),
            *("--fixed", *sorted(self.fixed), "--orders", *topology.other_orders(self.gpus)),
        ]

    def _run_tuner(self, *options: str) -> str:
        environment = self.service_environment | self.users_environment
        seconds = BACKSTOP_SECONDS + 10 * self.spec.link_tuning.timeout
        try:
            with before_a_release(self.spec.service.sandbox, environment) as properties:
                return run(
                    *confined(properties, *TUNER, *options, *self.arguments(), seconds=seconds),
                    tail=15,
                )
        except Refusal as refusal:
            raise Refusal(f"The link tuner failed:\n{refusal}\n{WAY_AROUND}") from refusal
