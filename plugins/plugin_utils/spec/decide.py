"""From checked settings and a profile to the Spec."""

import ipaddress
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

from ...module_utils import spec
from ...module_utils.common.records import Record
from ...module_utils.common.refusal import Refusal
from ...module_utils.gateway import keys, tls
from ...module_utils.nvidia.driver import version_problems
from ...module_utils.nvidia.toolkit import toolkit_problems
from ...module_utils.store.stages import PARTITION
from . import declared
from .environment import checked_environment
from .flags import checked_flags, conflicts, idle_removals
from .gate import checked_gate
from .groups import ALONE
from .sandbox import sandbox
from .serve_config import PLUGIN, merged
from .settings import Problems, read_settings

# The benchmark calls them.
REQUIRED_ROUTES = ("/v1/models", "/v1/completions")
GATEWAYS_OWN_ROUTES = ("/health", "/metrics", "/metrics/deployment", "/-/revision")
PARSER_FLAGS = ("tool-call-parser", "reasoning-parser")
WORLD_FLAGS = (
    "tensor-parallel-size",
    "pipeline-parallel-size",
    "data-parallel-size",
    "prefill-context-parallel-size",
)


def decide(
    given: Mapping[str, Any],
    profile: Record,
    group: Mapping[str, Any] = ALONE,
    host_names: tuple[str, ...] = ("localhost",),
    problems: Problems | None = None,
) -> spec.Spec:
    """`given` has the settings as the inventory gives them. Refuses with every problem at once."""
    problems = Problems(problems or [])
    settings = read_settings(given, problems)
    flags = _flags(settings, profile, len(group["members"]), problems)
    gate: list[Record] = []
    with problems.noted(f"In the profile {settings['glmserve_model']}: "):
        gate = checked_gate(profile["gate"], profile["gate_request"])
    with problems.noted("In vllm_service_environment: "):
        checked_environment(settings["vllm_service_environment"])

    def named(prefix: str, *names: str) -> dict[str, Any]:
        return {name: settings[f"{prefix}_{name}"] for name in names}

    timeouts = (f"{phase}_timeout" for phase in ("start", "drain", "gate", "stall"))
    layout = _layout(settings, flags, group)
    # A group's ranks must agree on NCCL's settings, so no host may choose its own.
    has_links = layout.ranks > 1 and not layout.members
    decided = spec.Spec(
        _model(settings, profile, flags, gate, problems),
        layout,
        spec.Service(
            flags,
            gate,
            sandbox=sandbox(group["members"], settings["vllm_service_private_network"]),
            **named("vllm_service", "p2p", "spare_releases", *timeouts),
        ),
        spec.Gateway(
            address=settings["gateway_address"].replace("localhost", "127.0.0.1"),
            names=settings["gateway_names"] or list(host_names),
            routes=list(dict.fromkeys(settings["gateway_routes"])),
            generates_key=not settings["gateway_api_keys"],
            **named("gateway", "port", "max_body_mib", "timeout", "rotate_key"),
            **named("gateway", "tls_certificate", "tls_key"),
        ),
        spec.Nvidia(
            toolkits=settings["cuda_toolkit_versions"],
            **named("nvidia_driver", "version", "install", "reboot", "reboot_timeout"),
        ),
        spec.Software(
            lock=settings["python_env_lock"]
            or str(declared.COLLECTION / "roles/python_env/files/requirements.txt"),
            plugin_source=settings["sparse_backend_source"] or str(PLUGIN),
            **named("python_env", "vllm_wheel", "python", "wheel_folder"),
        ),
        spec.Preflight(**named("preflight", "ignore", "probe_timeout")),
        spec.LinkTuning(
            settings["link_tuning_mode"] if has_links else "never", settings["link_tuning_timeout"]
        ),
    )
    problems += _gateway_problems(decided.gateway)
    with problems.noted():
        keys.check(settings["gateway_api_keys"], decided.gateway.rotate_key)
    problems += _software_problems(decided.software, settings["python_env_extra_packages"])
    if decided.layout.device == "gpu":
        problems += version_problems(decided.nvidia.version)
        problems += toolkit_problems(decided.nvidia.toolkits)
    problems.refuse()
    return decided


def _usable(typed: Record, where: str, problems: Problems) -> Record:
    """The flags that are sound, so that one mistake hides no other."""
    with problems.noted(f"In {where}: "):
        return checked_flags(typed)
    usable = {}
    for name, value in typed.items():
        with suppress(Refusal):
            usable |= checked_flags({name: value})
    return usable


def _flags(settings: Record, profile: Record, hosts: int, problems: Problems) -> Record:
    of_profile = _usable(profile["serve"], f"the profile {settings['glmserve_model']}", problems)
    own = _usable(settings["vllm_service_flags"], "vllm_service_flags", problems)
    problems += idle_removals(own, of_profile)
    flags = merged([of_profile, own])
    if hosts:
        if own.get("pipeline-parallel-size", hosts) != hosts or flags.get("data-parallel-size"):
            problems.append(
                "Each host of a group is one pipeline stage: leave out the flags "
                "pipeline-parallel-size and data-parallel-size."
            )
        flags["pipeline-parallel-size"] = hosts
    drafts = flags.get("speculative-config", settings["glmserve_device"] == "gpu")
    in_stages = (flags.get("pipeline-parallel-size") or 1) > 1
    if drafts and in_stages and flags.get("async-scheduling") is False:
        problems.append(
            "With pipeline stages and drafts, vLLM hangs at the first answer unless it schedules "
            "ahead. Remove `async-scheduling: false`, or set `speculative-config: null`."
        )
    return flags


def _partition(settings: Record, flags: Record, problems: Problems) -> list[int] | None:
    typed, stages = (
        settings["vllm_service_environment"].get(PARTITION),
        flags.get("pipeline-parallel-size") or 1,
    )
    if typed is None or stages == 1:
        return None
    counts = [each.strip() for each in str(typed).split(",")]
    if len(counts) == stages and all(re.fullmatch("0*[1-9][0-9]*", each) for each in counts):
        return list(map(int, counts))
    problems.append(f"{PARTITION} must have {stages} numbers of layers, with commas between them.")
    return None


def _model(
    settings: Record, profile: Record, flags: Record, gate: list[Record], problems: Problems
) -> spec.Model:
    against = conflicts(flags)
    # Otherwise the store finds out what the model is, before it fetches the weights.
    if any(name.endswith(".gguf") for name in profile["source"].get("files", [])):
        problems += dict.fromkeys(line for lines in against.values() for line in lines)
    if not settings["model_store_path"].startswith("/"):
        problems.append("model_store_path must start with a slash.")
    return spec.Model(
        name=settings["glmserve_model"],
        source=profile["source"],
        config_source=profile.get("config_source"),
        store=settings["model_store_path"],
        merge=settings["model_store_merge"],
        chats=any(question["chat"] for question in gate) or any(map(flags.get, PARSER_FLAGS)),
        partition=_partition(settings, flags, problems),
        conflicts=against,
    )


def _layout(settings: Record, flags: Record, group: Mapping[str, Any]) -> spec.Layout:
    ranks, stages, *others = (flags.get(name) or 1 for name in WORLD_FLAGS)
    workers = prod([ranks, stages, *others]) // max(len(group["members"]), 1)
    visible = settings["vllm_service_environment"].get("CUDA_VISIBLE_DEVICES")
    return spec.Layout(
        device=settings["glmserve_device"],
        ranks=ranks,
        stages=stages,
        workers=workers,
        gpus=workers if settings["glmserve_device"] == "gpu" else 0,
        visible_devices=None if visible is None else str(visible),
        members=group["members"],
        member=group["rank"],
        leads=bool(group["members"]) and not group["rank"],
        follows=group["rank"] > 0,
        group_port=settings["vllm_service_group_port"],
    )


def _gateway_problems(gateway: spec.Gateway) -> Iterator[str]:
    try:
        ipaddress.ip_address(gateway.address)
    except ValueError as error:
        yield f"gateway_address: {error}. Use 0.0.0.0 to listen everywhere."
    yield from tls.path_problems(gateway.tls_certificate, gateway.tls_key)
    for route in gateway.routes:
        if not re.fullmatch(r"/[\w/.-]+", route, re.ASCII):
            yield f"gateway_routes has {route!r}. List plain paths, such as /v1/models."
        elif route in GATEWAYS_OWN_ROUTES:
            yield f"gateway_routes has {route}, which the gateway answers itself. Remove it."
    if absent := [route for route in REQUIRED_ROUTES if route not in gateway.routes]:
        yield f"gateway_routes must have {' and '.join(absent)}, which the benchmark calls."


def _software_problems(software: spec.Software, extra_packages: list[str]) -> Iterator[str]:
    source = Path(software.plugin_source)
    if not (source / "pyproject.toml").is_file() or not (source / "src").is_dir():
        yield f"sparse_backend_source is {source}, which lacks pyproject.toml or src/."
    if software.vllm_wheel and not Path(software.vllm_wheel).expanduser().is_file():
        yield f"python_env_vllm_wheel is {software.vllm_wheel}, which is no file on the controller."
    # Ansible's own search, which the role uses, decides what a relative path means.
    if software.lock.startswith("/") and not Path(software.lock).is_file():
        yield f"python_env_lock is {software.lock}, which is no file on the controller."
    for number, requirement in enumerate(extra_packages):
        if re.search(r"\A\s*-|\n", requirement):
            yield f"python_env_extra_packages[{number}] must name one package, on one line."
