"""What a host is serving, and how it is doing."""

from contextlib import suppress
from typing import Any

from ..common import client, paths
from ..common.records import read_or_forget
from ..common.refusal import Refusal
from ..nvidia import devices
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
    try:
        return devices.memory()
    except Refusal as refusal:
        return [{"error": str(refusal)}]
