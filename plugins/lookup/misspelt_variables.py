"""Name the variables that look like glmserve's and are not."""

from __future__ import annotations

DOCUMENTATION = r"""
name: misspelt_variables
short_description: Find misspelt glmserve and role variables
description:
  - Ansible ignores a variable that nothing reads, so a typing mistake silently leaves a default.
  - Reports every unknown C(glmserve_*) name, and any other name that is close to one of the roles'.
author: glmserve
options:
  _terms:
    description: Names to leave out.
"""

EXAMPLES = r"""
- name: Stop at a misspelt variable
  ansible.builtin.assert:
    that: query('glmserve.deploy.misspelt_variables') == []
"""

RETURN = r"""
_raw:
  description: A message for each variable, with the nearest real name.
  type: list
  elements: str
"""

from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils.spec.misspellings import misspellings


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Any = None, **options: Any) -> list[str]:
        return misspellings([name for name in variables if name not in terms])
