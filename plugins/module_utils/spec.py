"""The Spec: all that the inventory and the model's profile decide about one host's deployment.

The controller makes it once, before any connection. It holds no secret, so it may be logged.
"""

from __future__ import annotations

from dataclasses import dataclass

from .common.records import Record


@dataclass(frozen=True)
class Model:
    name: str
    source: Record
    config_source: Record | None
    store: str
    merge: bool
    chats: bool  # whether the gate or a parser needs a chat template
    partition: list[int] | None  # each pipeline stage's layers, if the user has chosen them
    # What stands against the flags, by the format or architecture that the model may turn out as.
    conflicts: dict[str, list[str]]


@dataclass(frozen=True)
class Layout:
    """How the model is spread over GPUs and hosts."""

    device: str
    ranks: int  # tensor parallel
    stages: int  # pipeline parallel
    workers: int  # on this host
    gpus: int  # on this host
    visible_devices: str | None
    members: list[Record]  # of this host's group, if it has one: their names and addresses
    member: int  # this host's place among them
    leads: bool
    follows: bool
    group_port: int


@dataclass(frozen=True)
class Service:
    flags: Record  # the inventory's over the profile's. Null turns off one that the model implies
    gate: list[Record]
    p2p: bool
    sandbox: list[str]  # lines of the unit, with its user and restrictions
    start_timeout: int
    drain_timeout: int
    gate_timeout: int
    stall_timeout: int
    spare_releases: int


@dataclass(frozen=True)
class Gateway:
    address: str
    port: int
    names: list[str]
    routes: list[str]
    max_body_mib: int
    timeout: int
    tls_certificate: str
    tls_key: str
    rotate_key: bool
    generates_key: bool


@dataclass(frozen=True)
class Nvidia:
    version: str
    install: bool
    reboot: bool
    reboot_timeout: int
    toolkits: list[str]


@dataclass(frozen=True)
class Software:
    lock: str  # this path and the next two are the controller's
    vllm_wheel: str
    plugin_source: str
    python: str
    wheel_folder: str


@dataclass(frozen=True)
class Preflight:
    ignore: list[str]
    probe_timeout: int


@dataclass(frozen=True)
class LinkTuning:
    mode: str  # `never` too where there is nothing to measure
    timeout: int


@dataclass(frozen=True)
class Spec:
    model: Model
    layout: Layout
    service: Service
    gateway: Gateway
    nvidia: Nvidia
    software: Software
    preflight: Preflight
    link_tuning: LinkTuning

    @classmethod
    def from_record(cls, record: Record) -> Spec:
        return cls(
            Model(**record["model"]),
            Layout(**record["layout"]),
            Service(**record["service"]),
            Gateway(**record["gateway"]),
            Nvidia(**record["nvidia"]),
            Software(**record["software"]),
            Preflight(**record["preflight"]),
            LinkTuning(**record["link_tuning"]),
        )
