"""Specs for tests that have no inventory."""

from pathlib import Path
from typing import Any

from ansible.parsing.dataloader import DataLoader
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.decide import decide
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.groups import ALONE
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.profile import validate_profile
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.profile_files import (
    SHIPPED_PROFILES,
    read_profile,
)

SHIPPED = sorted(path.stem for path in SHIPPED_PROFILES.iterdir())
ANY_PROFILE = {"source": {"repository": "lab/model"}}


def spec_for(profile: Any = ANY_PROFILE, group: Any = ALONE, **settings: Any) -> Any:
    return decide(settings, validate_profile(profile), group)


def profile_named(name: str, *own_folders: Path) -> Any:
    return read_profile(name, [*own_folders, SHIPPED_PROFILES], DataLoader())
