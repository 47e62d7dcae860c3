"""Specs for tests that have no inventory."""

from typing import Any

from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.decide import decide
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.groups import ALONE
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.profile import validate_profile

ANY_PROFILE = {"source": {"repository": "lab/model"}}


def spec_for(profile: Any = ANY_PROFILE, group: Any = ALONE, **settings: Any) -> Any:
    return decide(settings, validate_profile(profile), group)
