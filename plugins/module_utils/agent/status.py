"""What a host is serving, and how it is doing."""

from typing import Any

from ..common import client, paths
from ..common.records import read_record
from ..common.refusal import Refusal
from ..nvidia import devices
from . import deployments, service
from .release import Release, stored


def status() -> dict[str, Any]:
    current, previous = Release.linked(paths.CURRENT), Release.linked(paths.PREVIOUS)
    loaded = service.loaded()
    manifest = release.manifest if (release := loaded or current) else {}
    return {
        "health": _health(),
        "endpoint": None if manifest.get("leader") else read_record(paths.ENDPOINT).get("url"),
        "leader": manifest.get("leader"),
        "followers": manifest.get("followers", []),
        "release": current and current.id,
        "previous_release": previous and previous.id,
        "loaded_release": loaded and loaded.id,
        "stored_releases": [release.id for release in stored()],
        "model": manifest.get("model"),
        "gpus": _gpus() if manifest.get("gpus") else [],
        "deployment": deployments.last(),
    }


def _health() -> str:
    if deployments.is_running():
        return "deploying"
    if service.follows():
        return "following" if service.state() == "active" else "waiting for its leader"
    if not service.loaded():
        return "not deployed"
    if paths.CLOSED.exists():
        return "closed"
    if (state := service.state()) != "active":
        return "starting" if state == "activating" else "stopped"
    return "serving" if client.gateway().get("/health") is not None else "not answering"


def _gpus() -> list[dict[str, Any]]:
    try:
        return devices.memory()
    except Refusal as refusal:
        return [{"error": str(refusal)}]
