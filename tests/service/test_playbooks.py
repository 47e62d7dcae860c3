"""What is refused on the controller, before any host is contacted."""

import json
import sys

import pytest

from testbed.site import OLDEST_ANSIBLE, Site


@pytest.fixture
def site(tmp_path):
    return Site(str(tmp_path))


def test_an_empty_inventory_says_what_to_add(site):
    site.inventory.write_text("gpu:\n  hosts:\n")
    assert "has no host in the group `gpu`" in site.play(fails=True)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"vllm_service_environment": {"NCCL_DEBUG": True}}, "NCCL_DEBUG as True"),
        ({"vllm_service_flags": {"port": 80}}, "set gateway_port"),
        ({"vllm_service_start_timeout": "an hour"}, "vllm_service_start_timeout"),
    ],
)
def test_a_bad_setting_is_refused_by_name(site, variables, message):
    site.inventory.write_text("gpu:\n  hosts:\n    a: {ansible_host: 127.0.0.1, ansible_port: 1}\n")
    assert message in site.play(fails=True, **variables)


@pytest.mark.parametrize("options", [(), ("--check",)], ids=["run", "check"])
def test_every_mistake_of_every_host_is_named_before_any_connection(site, options):
    site.inventory.write_text("""
gpu:
  hosts:
    a: {gateway_timeout: 0, gateway_adress: 0.0.0.0, gateway_port: 12:30}
    b:
      model_store_token: "{{ lost }}"
      vllm_service_flags: {dp: 2, enable-lora: yes, cpu-offload-gb: 4, port: 1, dcp: 8}
  vars: {ansible_host: 127.0.0.1, ansible_port: 1}
""")
    output = site.play("site.yml", *options, fails=True)
    assert "for a have 3 problems" in output and "for b have 6 problems" in output
    for named in (
        "gateway_timeout is 0; it must be from 1 to",
        "Did you mean gateway_address?",
        "gateway_port is '12:30'",
        "model_store_token has a template that fails",
        "`data-parallel-size: 2`",
        "`enable-lora: True`",
        "`cpu-offload-gb: 4.0`",
        "`decode-context-parallel-size: 8`",
    ):
        assert named in output
    assert output.count("unreachable=0") == 3


def test_hosts_of_a_group_must_agree_before_any_connection(site):
    site.inventory.write_text("""
gpu:
  hosts:
    a: {glmserve_group_address: 10.0.0.1}
    b: {glmserve_group_address: 10.0.0.2, vllm_service_flags: {max-num-seqs: 3}}
  vars: {ansible_host: 127.0.0.1, ansible_port: 1, glmserve_group: gpu}
""")
    output = site.play(fails=True)
    assert "need the same flags" in output and output.count("unreachable=0") == 3


@pytest.mark.parametrize(
    ("ansible", "newline"),
    [(Site.ansible, "\r\n"), pytest.param(OLDEST_ANSIBLE, "\n", marks=pytest.mark.server)],
    ids=["CRLF", "oldest Ansible"],
)
def test_numbers_stay_as_they_were_typed(tmp_path, ansible, newline):
    site = Site(str(tmp_path), ansible=ansible)
    inventory = """
gpu:
  hosts:
    a:
      vllm_service_environment: {TEXT: "é", MODE: 0755, AT: 12:30, V: 1.10, HEX: 0x1F, N: 8}
      vllm_service_flags: {served-model-name: 0755, override-generation-config: {top_p: 0.90}}
      cuda_toolkit_versions: [13.10]
      gateway_port: "8001"
      vllm_service_p2p: No
"""
    site.inventory.write_text(inventory, newline=newline)
    show = "{{ [lookup('glmserve.deploy.secrets', 'vllm_service_environment') | from_json, "
    show += "lookup('glmserve.deploy.spec')] | to_json }}"
    task = {"copy": {"content": show, "dest": str(site.folder / "shown")}, "connection": "local"}
    playbook = site.folder / "show.yml"
    playbook.write_text(json.dumps([{"hosts": "gpu", "gather_facts": False, "tasks": [task]}]))
    site.play(str(playbook), ansible_python_interpreter=sys.executable)
    secrets, spec = json.loads((site.folder / "shown").read_text())
    typed = {"TEXT": "é", "MODE": "0755", "AT": "12:30", "V": "1.10", "HEX": "0x1F", "N": "8"}
    assert secrets["vllm_service_environment"] == typed
    assert spec["service"]["flags"]["served-model-name"] == "0755"
    assert spec["service"]["flags"]["override-generation-config"] == {"top_p": 0.9}
    assert spec["nvidia"]["toolkits"] == ["13.10"]
    assert (spec["gateway"]["port"], spec["service"]["p2p"]) == (8001, False)
