"""Make a host's Spec."""

DOCUMENTATION = r"""
name: spec
short_description: Make a host's Spec
description:
  - For a role that runs alone. The playbooks make it once, with M(glmserve.deploy.decide).
author: The glmserve project (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Show how many GPUs the service will take
  ansible.builtin.debug:
    msg: "{{ lookup('glmserve.deploy.spec').layout.gpus }}"
"""

RETURN = r"""
_raw:
  description: The Spec.
  type: list
  elements: dict
"""

from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils.common.refusal import Refusal
from ..plugin_utils.spec.inventory import Inventory


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Any = None, **options: Any) -> list[Any]:
        try:
            return [Inventory(variables, self._templar, self._loader).spec()]
        except Refusal as error:
            raise AnsibleError(str(error)) from None
