"""Find and validate a model profile."""

from __future__ import annotations

DOCUMENTATION = r"""
name: model_profile
short_description: Read a model profile
description:
  - Looks for C(NAME.yml) in C(models/) beside the inventory, then beside the playbook, then among
    the profiles that glmserve ships. Letter case does not matter.
  - The profile is data. Nothing in it is templated.
  - For a host in a group, C(pipeline-parallel-size) becomes the number of hosts.
author: glmserve
options:
  _terms:
    description: The profile's name.
    required: true
"""

EXAMPLES = r"""
- name: Show the default model's flags
  ansible.builtin.debug:
    msg: "{{ lookup('glmserve.deploy.model_profile', 'glm-5-q4').serve }}"
"""

RETURN = r"""
_raw:
  description: The profile, with the keys C(source), C(serve), C(gate) and perhaps C(config_source).
  type: list
  elements: dict
"""

from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils.common.refusal import Refusal, nearest
from ..plugin_utils.spec.groups import membership
from ..plugin_utils.spec.profile import validate_profile

SHIPPED = Path(__file__).parents[2] / "roles/model_store/profiles"


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Any = None, **options: Any) -> list[dict[str, Any]]:
        # inventory_dir is unset for a host that a play added.
        sources = [Path(source) for source in variables.get("ansible_inventory_sources", [])]
        homes = [
            variables.get("inventory_dir"),
            *(source if source.is_dir() else source.parent for source in sources),
            variables.get("playbook_dir"),
        ]
        folders = [*(Path(home, "models") for home in homes if home), SHIPPED]
        profiles = {
            path.stem.lower(): path
            for folder in reversed(folders)
            for path in folder.glob("*")
            if path.suffix.lower() in (".yml", ".yaml")
        }
        found = [self._read(str(name).strip(), profiles, folders[0]) for name in terms]
        if hosts := len(membership(variables)["members"]):
            for profile in found:
                profile["serve"]["pipeline-parallel-size"] = hosts
        return found

    def _read(self, name: str, profiles: dict[str, Path], own: Path) -> dict[str, Any]:
        path = profiles.get(name.lower())
        if not path:
            raise AnsibleError(
                f"There is no model profile {name!r}. {nearest(name, profiles)} The profiles are: "
                f"{', '.join(sorted(profiles))}. Your own go in {own}/NAME.yml."
            )
        try:
            return validate_profile(self._loader.load_from_file(str(path), cache="none"))
        except Refusal as error:
            raise AnsibleError(f"In {path}, {error}") from None
