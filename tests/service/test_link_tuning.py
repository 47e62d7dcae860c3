"""Two CPU ranks are tuned through site.yml and tune.yml. Bad and fast links are stand-ins."""

import pytest

from testbed import builds
from testbed.observe import answers_rightly, server_pid, status
from testbed.site import PLUGIN, Site

pytestmark = [pytest.mark.server, pytest.mark.slow]

STAND_INS = f"""
{(PLUGIN / "devtools/link_faults.py").read_text()}
from sparse_backend.link_tuning import changes
install(delay=0.05)
changes.ON_CPUS += [*FAULTS, FASTER]
"""


def with_stand_ins(site):
    build = builds.changed_plugin(site)
    command = build / "src/sparse_backend/link_tuning/__main__.py"
    command.write_text(STAND_INS + command.read_text())
    return str(build)


@pytest.fixture
def site():
    site = Site("tuning").create()
    site.configure(vllm_service_flags={"tensor-parallel-size": 2})
    yield site
    site.remove()


def variables(host):
    return host.run("cat", f"/proc/{server_pid(host)}/environ").split("\0")


def test_a_host_is_measured_before_its_first_start_and_on_request(site, tmp_path):
    (host,) = site.containers
    output = site.play()
    assert output.index("Chosen: the defaults") < output.index("] start (")
    assert status(host)["links"][-1] == "Chosen: the defaults"
    assert answers_rightly(site, host)
    assert site.changes_nothing()

    pid = server_pid(host)
    broken = builds.new_build(site, builds.FAILS_TO_IMPORT)
    assert "a_module_that_is_missing" in site.play("playbooks/tune.yml", fails=True, **broken)
    assert server_pid(host) == pid

    site.configure(sparse_backend_source=with_stand_ins(site), link_tuning_timeout=30)
    output = site.play("playbooks/tune.yml")
    for verdict in (
        "out: it hung",
        "out: it crashed",
        "sums were wrong",
        "Chosen: STAND_IN_FASTER=1",
    ):
        assert verdict in output
    assert "STAND_IN_FASTER=1" in variables(host)
    assert status(host)["link_settings"] == {"STAND_IN_FASTER": "1"}
    assert answers_rightly(site, host)
    assert "Chosen: STAND_IN_FASTER=1" in site.play("playbooks/status.yml")
    site.play("playbooks/benchmark.yml", benchmark_contexts=[5000], benchmark_folder=str(tmp_path))
    assert "Chosen: STAND_IN_FASTER=1" in (tmp_path / f"{host.name}.html").read_text()

    assert "measure the links" not in site.play(vllm_service_environment={"STAND_IN_FASTER": "0"})
    assert "STAND_IN_FASTER=0" in variables(host)
