"""Reads a host's settings, profile and group from Ansible's variables."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar

from ...module_utils.common.records import Record
from ...module_utils.common.refusal import Refusal
from . import declared
from .as_typed import as_typed
from .decide import decide
from .environment import checked_environment
from .groups import ALONE, membership
from .misspellings import misspellings
from .profile_files import SHIPPED_PROFILES, read_profile
from .settings import SECRETS, Problems, is_text, read_setting

NO_PROFILE: Record = {"source": {}, "serve": {}, "gate": [], "gate_request": {}}


@dataclass
class Inventory:
    variables: Any
    templar: Templar
    loader: DataLoader

    def spec(self) -> Record:
        problems, given, profile, group = Problems(), {}, NO_PROFILE, ALONE
        for name in declared.settings():
            with problems.noted():
                given[name] = self._given(name)
        with problems.noted():
            profile = self.profile(read_setting("glmserve_model", given.get("glmserve_model")))
        with problems.noted():
            group = membership(self.variables)
        with problems.noted():
            ignored = read_setting("preflight_ignore", given.get("preflight_ignore"))
            if "variables" not in ignored:
                problems += misspellings(name for name in self.variables if name not in ignored)
        host = self.variables["inventory_hostname"]
        names = (str(self._resolved("ansible_host") or host), host)
        try:
            return asdict(decide(given, profile, group, names, problems))
        except Refusal as refusal:
            found = list(dict.fromkeys(str(refusal).split("\n")))
            heading = f"The settings for {host} have {len(found)} problem{'s' * (len(found) > 1)}:"
            raise Refusal("\n\n".join([heading, *found])) from None

    def settings(self, names: Iterable[str]) -> Record:
        values, problems = {}, Problems()
        for name in names:
            with problems.noted():
                values[name] = read_setting(name, self._given(name))
        problems.refuse()
        return values

    def secrets(self, names: Iterable[str]) -> str:
        values = self.settings(names)
        for name, value in values.items():
            if name == "vllm_service_environment":
                values[name] = checked_environment(value)
            elif name == "glmserve_download_environment":
                values[name] = {key: str(each) for key, each in value.items()}
        return json.dumps(values)

    def profile(self, name: str) -> Record:
        """From models/ beside the inventory, beside the playbook, or among those shipped."""
        # inventory_dir is unset for a host that a play added.
        sources = [Path(source) for source in self.variables.get("ansible_inventory_sources", [])]
        homes = [
            self.variables.get("inventory_dir"),
            *(source if source.is_dir() else source.parent for source in sources),
            self.variables.get("playbook_dir"),
        ]
        folders = [*(Path(home, "models") for home in homes if home), SHIPPED_PROFILES]
        return read_profile(name, folders, self.loader)

    def _given(self, name: str) -> Any:
        return as_typed(self._resolved(name), self.loader, is_text(name))

    def _resolved(self, name: str) -> Any:
        if name not in self.variables:
            return None
        try:
            return self.templar.resolve_variable_expression(name)
        except AnsibleError as error:
            cause = "" if name in SECRETS else f": {' '.join(str(error).split())}"
            raise Refusal(
                f"{name} has a template that fails, or a vault that is locked{cause}"
            ) from None
