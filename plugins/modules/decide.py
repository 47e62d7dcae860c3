#!/usr/bin/python
"""Decide a deployment, on the controller."""

from __future__ import annotations

DOCUMENTATION = r"""
module: decide
short_description: Decide a deployment, on the controller
description:
  - Turns a host's variables and its model's profile into the Spec, which every role then reads.
  - Fails with every mistake that can be found without the host, and does not connect to it.
author: The glmserve project (!UNKNOWN)
options:
  settings:
    description: Instead, only check and return these settings.
    type: list
    elements: str
"""

EXAMPLES = r"""
- name: Decide the deployment
  glmserve.deploy.decide:
  register: decision
"""

RETURN = r"""
spec:
  description: The model, the layout over GPUs and hosts, the service, the gateway and the rest.
  type: dict
  returned: without O(settings)
settings:
  description: Their values by name.
  type: dict
  returned: with O(settings)
"""
