"""Read the settings that may hold a secret."""

DOCUMENTATION = r"""
name: secrets
short_description: Read the settings that may hold a secret
description:
  - They are not in the Spec. A module takes them as its option C(secrets), which is never logged.
author: The glmserve project (!UNKNOWN)
options:
  _terms:
    description: The settings' names.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Store the model
  glmserve.deploy.stored_model:
    spec: "{{ glmserve_spec }}"
    python: "{{ python_env_path }}/bin/python"
    secrets: "{{ lookup('glmserve.deploy.secrets', 'model_store_token') }}"
"""

RETURN = r"""
_raw:
  description: The settings by name, as one string of JSON.
  type: list
  elements: str
"""

from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils.common.refusal import Refusal
from ..plugin_utils.spec.inventory import Inventory


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Any = None, **options: Any) -> list[Any]:
        try:
            return [Inventory(variables, self._templar, self._loader).secrets(terms)]
        except Refusal as error:
            raise AnsibleError(str(error)) from None
