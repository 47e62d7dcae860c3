#!/usr/bin/python
"""Install and configure the nginx in front of vLLM."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gateway
short_description: Install and configure the nginx in front of vLLM
description:
  - Writes the configuration, keys and certificate of an nginx instance of its own, and waits until
    it runs with them. If it does not, the former configuration is put back.
author: The glmserve project (!UNKNOWN)
extends_documentation_fragment: [glmserve.deploy.options.spec]
options:
  configuration:
    description: The text of nginx.conf.
    type: str
    required: true
  unit:
    description: The text of the systemd unit.
    type: str
    required: true
  secrets:
    description:
      - C(gateway_api_keys) and C(glmserve_download_environment).
      - From the P(glmserve.deploy.secrets#lookup) lookup.
    type: str
    default: "{}"
"""

EXAMPLES = r"""
- name: Configure the gateway
  glmserve.deploy.gateway:
    spec: "{{ glmserve_spec }}"
    configuration: "{{ lookup('ansible.builtin.template', 'nginx.conf.j2') }}"
    unit: "{{ lookup('ansible.builtin.template', 'glmserve-gateway.service.j2') }}"
"""

RETURN = r"""
url:
  description: The base URL for OpenAI clients.
  type: str
  returned: success
"""

from typing import Any

from ..module_utils.common import paths
from ..module_utils.common.files import file_diffs, step_diff
from ..module_utils.common.module import SECRETS, SPEC, run_module
from ..module_utils.common.records import short_hash
from ..module_utils.gateway import instance, keys, package
from ..module_utils.spec import Spec


def configure(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    gateway = Spec.from_record(options["spec"]).gateway
    missing = package.missing()
    if not check_mode:
        package.install(missing)
    url, public, secret = instance.listener_files(gateway)
    public[instance.CONFIGURATION] = options["configuration"]
    public[instance.UNIT_FILE] = options["unit"]
    secret |= keys.key_files(options["secrets"].get("gateway_api_keys", []), gateway.rotate_key)
    revision = short_hash([*public.values(), *secret.values()])
    secret[instance.REVISION] = f"return 200 {revision};\n"
    diffs = [step_diff(f"install {name}") for name in missing] + file_diffs(public)
    diffs += [step_diff(f"write {diff['after_header']}") for diff in file_diffs(secret)]
    changed = bool(diffs) or not instance.is_running(revision)
    if changed and not check_mode:
        (paths.CACHE / "gateway").mkdir(parents=True, exist_ok=True)
        instance.activate(public | secret, set(secret), revision)
        if not gateway.generates_key:
            keys.API_KEY.unlink(missing_ok=True)
    return {"changed": changed, "diff": diffs, "url": url}


def main() -> None:
    text = {"type": "str", "required": True}
    run_module(configure, {"spec": SPEC, "configuration": text, "unit": text, "secrets": SECRETS})


if __name__ == "__main__":
    main()
