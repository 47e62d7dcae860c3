"""Find the hosts that serve one model together with this one."""

DOCUMENTATION = r"""
name: group
short_description: Describe the group that a host serves its model with
description:
  - Reads C(glmserve_group) and C(glmserve_group_address) from the inventory, and refuses a group
    that is inconsistent, or that the play holds only a part of.
author: The glmserve project (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Leave the rest to the group's leader
  ansible.builtin.meta: end_host
  when: lookup('glmserve.deploy.group').rank > 0
"""

RETURN = r"""
_raw:
  description:
    - C(members), each with its C(name) and C(address), and this host's C(rank) among them.
      The leader has rank 0. So has a host that serves alone, which has no members.
  type: list
  elements: dict
"""

from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils.common.refusal import Refusal
from ..plugin_utils.spec.groups import membership


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Any = None, **options: Any) -> list[dict[str, Any]]:
        try:
            return [membership(variables)]
        except Refusal as error:
            raise AnsibleError(str(error)) from None
