"""Adds to the Spec what only the host knows, and so makes the parts of a release."""

import json
from collections.abc import Sequence
from typing import Any

import yaml

from ...module_utils.common import paths
from ...module_utils.common.records import Record
from ...module_utils.spec import Spec
from ...module_utils.store.stages import PARTITION
from .groups import agreeing_followers
from .serve_config import render_environment, render_flags

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin"


def service_environment(
    record: Record,
    *,
    python_env: str,
    plugin: str = "",
    cuda_home: str = "",
    build_jobs: int = 1,
    group_interface: str = "",
    visible_devices: str = "",
) -> dict[str, str]:
    """Before the tuning's variables and the user's."""
    spec = Spec.from_record(record)
    layout = spec.layout
    programs = [f"{folder}/bin" for folder in (python_env, cuda_home) if folder]
    return {
        "MAX_JOBS": str(build_jobs),
        "PATH": ":".join([*programs, SYSTEM_PATH]),
        "PYTHONPATH": plugin,
        **({"CUDA_VISIBLE_DEVICES": visible_devices} if visible_devices else {}),
        **render_environment(
            device=layout.device,
            cache=str(paths.SERVICE_HOME),
            cuda_home=cuda_home,
            p2p=spec.service.p2p,
            start_timeout=spec.service.start_timeout,
            group_address=layout.members[layout.member]["address"] if layout.members else None,
            group_interface=group_interface,
        ),
    }


def release_parts(
    record: Record,
    *,
    model: Record,
    python_env: str,
    plugin: str,
    link_settings: dict[str, str],
    follower_reports: Sequence[Record],
    **of_the_host: Any,
) -> Record:
    """Empty without a `model`: in check mode, a host that has not stored it cannot describe it."""
    if not model:
        return {}
    spec = Spec.from_record(record)
    layout, service = spec.layout, spec.service
    group = {"members": layout.members, "rank": layout.member, "port": layout.group_port}
    flags = render_flags(
        model=model,
        device=layout.device,
        name=spec.model.name,
        socket=str(paths.SOCKET),
        flags=service.flags,
        group=group if layout.members else None,
        p2p=service.p2p,
    )
    manifest: dict[str, Any] = {
        "python_env": python_env,
        "plugin": plugin,
        "model": {"name": spec.model.name, "id": model["id"], "path": model["path"]},
        "gate": service.gate,
        "gpus": layout.gpus,
        "gpu_share": service.flags.get("gpu-memory-utilization") or 1.0,
        "start_timeout": service.start_timeout,
        "link_settings": link_settings,
    }
    shared = {"model": model["id"], "port": layout.group_port}
    if layout.follows:
        manifest["leader"] = layout.members[0]
    elif layout.leads and all(report["shared"] for report in follower_reports):
        # The leader's release names its followers', so one id stands for the whole group.
        manifest["followers"] = agreeing_followers(layout.members, shared, follower_reports)
    environment = service_environment(record, python_env=python_env, plugin=plugin, **of_the_host)
    if partition := model.get("partition"):
        environment[PARTITION] = ",".join(map(str, partition))
    return {
        "manifest": manifest,
        "serve_yaml": yaml.safe_dump(_plain(flags), allow_unicode=True),
        "environment": environment | link_settings,
        "served_name": flags.get("served-model-name", model["path"]),
        "shared": shared,
    }


def _plain(value: Any) -> Any:
    """Without the subclasses in which Ansible wraps values, and which YAML cannot write."""
    return json.loads(json.dumps(value))
