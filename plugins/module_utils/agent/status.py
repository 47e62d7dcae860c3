"""What a host is serving, and how it is doing."""

from contextlib import suppress
from typing import Any

from ..common import client, paths, smi
from ..common.host import Host
from ..common.records import read_or_forget
from ..common.refusal import Refusal
from ..links.tuning import stored_table
from . import door, proof, service
from .deployments import JOB
from .release import Release, stored


def status() -> dict[str, Any]:
    current, previous = Release.linked(paths.CURRENT), Release.linked(paths.PREVIOUS)
    loaded = service.loaded()
    manifest = release.manifest if (release := loaded or current) else {}
    answers = _clients_get_answers()
    return {
        "health": _health(answers),
        "clients_get_answers": answers,
        "problem": proof.last_start().get("problem"),
        "endpoint": None if manifest.get("leader") else read_or_forget(paths.ENDPOINT).get("url"),
        "leader": manifest.get("leader"),
        "followers": manifest.get("followers", []),
        "release": current and current.id,
        "previous_release": previous and previous.id,
        "loaded_release": loaded and loaded.id,
        "stored_releases": [release.id for release in stored()],
        "model": manifest.get("model"),
        "gpus": _gpus() if manifest.get("gpus") else [],
        "link_settings": manifest.get("link_settings", {}),
        "links": stored_table(),
        "deployment": JOB.last(),
    }


def _clients_get_answers() -> bool:
    """Found by asking as a client does."""
    with suppress(Refusal):
        return client.gateway().get("/health") is not None
    return False


def _health(answers: bool) -> str:
    if JOB.is_running():
        return "deploying"
    if answers:
        return "serving"
    if proof.last_start().get("needs_reboot"):
        return "needs a reboot"
    if service.follows():
        return "following" if service.state() == "active" else "waiting for its leader"
    if not service.loaded() and not paths.CURRENT.exists():
        return "not deployed"
    if (state := service.state()) in ("active", "activating") and "problem" in proof.last_start():
        return "closed"
    if state != "active":
        return "starting" if state == "activating" else "stopped"
    return "not answering" if door.is_open() else "closed"


def _gpus() -> list[dict[str, Any]]:
    host = Host()
    listed = [
        {"index": str(gpu.number), "uuid": gpu.uuid, "name": gpu.name}
        | {"used_mib": gpu.used_mib if gpu.total_mib else None, "total_mib": gpu.total_mib or None}
        for gpu in host.gpus
    ]
    errors = smi.lost_gpus(host.smi[1]) or ([] if listed else [host.smi[1].strip()])
    return [*listed, *({"error": error} for error in errors)]
