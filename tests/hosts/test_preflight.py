import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.common import host
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import GIB
from ansible_collections.glmserve.deploy.plugins.module_utils.nvidia import devices
from ansible_collections.glmserve.deploy.plugins.module_utils.preflight import (
    checks,
    probes,
    stages,
)
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.misspellings import misspellings

from testbed.machine import Machine, smi_row
from testbed.specs import spec_for

SCRIPT = Path(__file__).parents[2] / "roles/preflight/files/gpu_probe.py"
H200 = Path(__file__).with_name("h200")  # recorded on a real one, with driver 580.178.04


def inspect_gpus(machine, spec):
    return stages.inspect_gpus(machine, spec, stages.Prober("python", "", {}))


def report(machine, stage=stages.inspect_host, ranks=8, visible=None, ignore=(), **settings):
    source = settings.pop("source", {"repository": "lab/GLM", "size_gib": 402})
    serve = {"tensor-parallel-size": ranks, "pipeline-parallel-size": settings.pop("stages", 1)}
    serve["data-parallel-size"] = settings.pop("replicas", None)
    hosts, toolkits = settings.pop("hosts", 0), settings.pop("toolkits", ["13.1"])
    spec = spec_for(
        {"source": source, "serve": serve},
        {"members": [{"name": f"h{n}", "address": f"10.0.0.{n}"} for n in range(hosts)], "rank": 0},
        model_store_path=str(machine.root / "models"),
        vllm_service_environment={} if visible is None else {"CUDA_VISIBLE_DEVICES": visible},
        **settings,
    )
    spec = replace(spec, nvidia=replace(spec.nvidia, toolkits=toolkits))
    return stages.report(stage(machine, spec), [*ignore, "group"])


def found(text):
    return re.findall(r"^\[(\w+)\]", text, re.M)


@pytest.fixture
def ready(tmp_path):
    machine = Machine.bare(tmp_path).with_driver()
    machine.write("/include/Python.h", "")
    machine.answers["python -c"] = "/include\n"
    return machine


def test_the_reference_host_passes_bare_and_with_its_driver(tmp_path):
    assert report(Machine.bare(tmp_path / "bare")) == ""
    assert report(Machine.bare(tmp_path / "ready").with_driver()) == ""


def test_every_problem_is_in_one_report(tmp_path):
    machine = Machine.bare(tmp_path, gpus=7)
    machine.add_device(3, host.NVIDIA, "0x030200", bar=0)
    machine.write(host.SECURE_BOOT, "\x06\0\0\0\x01")
    machine.write("/proc/meminfo", "MemTotal: 8000000 kB\n")
    machine.disks = {"/": 410 * GIB, "/dev/shm": 64 << 20}
    text = report(machine, toolkits=["12.8"])
    assert found(text) == ["pci", "pci", "driver", "toolkit", "memory", "shm", "disk"]
    assert "0000:03:00.0, so no driver can use them. Turn on Above 4G Decoding" in text
    assert found(report(machine, ignore=["pci", "driver", "shm", "disk"])) == ["memory"]


def test_another_system_is_refused_at_once(tmp_path):
    machine = Machine.bare(tmp_path, "rocky 9.5")
    machine.path("/usr/bin/apt-get").unlink()
    assert found(report(machine)) == ["system", "driver", "toolkit"]


def test_a_host_without_gpus_serves_only_if_the_cpu_is_asked_for(tmp_path):
    machine = Machine.bare(tmp_path, gpus=0)
    assert "glmserve_device: cpu" in report(machine)
    assert report(machine, glmserve_device="cpu") == ""


def test_gpus_that_the_driver_or_the_service_would_not_see(tmp_path, ready):
    machine = Machine.bare(tmp_path / "six").with_driver(gpus=6)
    assert "has 8 GPUs, but the service would see 6. `dmesg" in report(machine)
    assert "List more in CUDA_VISIBLE_DEVICES" in report(ready, visible="0, 1")


@pytest.mark.parametrize("memory", [4096, "[N/A]"])
def test_a_display_card_that_comes_first_is_passed_over(tmp_path, memory):
    machine = Machine.bare(tmp_path, gpus=9).with_driver(gpus=9)
    rows = [smi_row(0, "NVIDIA T400 4GB", memory), *map(smi_row, range(1, 9))]
    machine.answers["nvidia-smi --query-gpu"] = "".join(rows)
    machine.answers["nvidia-smi --query-compute"] = "GPU-0abc, 10, 200, /usr/bin/gnome-shell\n"
    assert report(machine) == ""
    chosen = devices.service_gpus(machine, 8, None)
    assert devices.selection(machine, chosen) == "1,2,3,4,5,6,7,8"
    assert ("GPU 0, NVIDIA T400" in report(machine, visible="0,1,2,3,4,5,6,7")) == (memory == 4096)


def test_equal_cards_need_no_selection_and_a_spare_one_may_be_unusable(tmp_path, ready):
    assert devices.selection(ready, devices.service_gpus(ready, 4, None)) == ""
    machine = Machine.bare(tmp_path / "nine")
    machine.add_device(8, host.NVIDIA, "0x030000", bar=0)
    assert report(machine) == ""


@pytest.mark.parametrize(
    "line",
    [
        smi_row(7, recovery="Reboot"),
        smi_row(7, recovery="[N/A]", used="[GPU requires reset]"),
        "Unable to determine the device handle for GPU7: 0000:07:00.0: Unknown Error\n",
    ],
)
def test_a_gpu_whose_firmware_hung_needs_a_reboot_if_the_service_needs_it(ready, line):
    ready.answers["nvidia-smi --query-gpu"] = "".join([*map(smi_row, range(7)), line])
    assert re.search("The host needs a reboot: .*0000:07:00.0", report(ready))
    assert report(ready, ranks=7) == ""


def test_a_guest_without_nesting_is_refused(ready):
    ready.write("/run/systemd/container", "lxc")
    del ready.answers["systemd-run --quiet --pipe --wait"]
    assert found(text := report(ready)) == ["sandbox"] and "nesting=1" in text


def test_a_gpu_reserved_for_a_virtual_machine(tmp_path):
    machine = Machine.bare(tmp_path)
    machine.path("/sys/bus/pci/devices/0000:02:00.0/driver").symlink_to("../vfio-pci")
    assert "0000:02:00.0 are bound to vfio-pci" in report(machine)


def test_libraries_upgraded_under_the_loaded_module(tmp_path):
    machine = Machine.bare(tmp_path).with_driver("580.65.06", installed="580.95.05")
    assert "needs a reboot: the loaded module is 580.65.06, but libcuda" in report(machine)
    assert report(machine, nvidia_driver_reboot=True) == ""
    assert "The driver does not work" in report(machine, inspect_gpus)


def test_a_guest_that_lost_its_device_nodes(ready):
    ready.write("/run/systemd/container", "lxc")
    assert report(ready) == ""
    ready.path("/dev/nvidiactl").unlink()
    ready.path("/dev/nvidia-uvm").unlink()
    ready.write("/dev/nvidia-uvm", "")
    assert "nvidiactl (No such file or directory), /dev/nvidia-uvm (an empty file" in report(ready)


def test_only_other_peoples_processes_on_our_gpus_count(ready):
    ready.answers["nvidia-smi --query-compute"] = (
        "GPU-0abc, 10, 90000, vllm\nGPU-7abc, 11, 500, a\n"
    )
    ready.write("/proc/10/cgroup", "0::/system.slice/vllm.service\n")
    assert "in use by a (pid 11, 500 MiB on GPU 7), and" in report(ready)
    assert report(ready, ranks=7) == ""
    assert found(report(ready, ranks=7, visible="1,2,3,4,5,6,GPU-7a")) == ["gpus"]


def test_weights_that_cannot_fit(ready):
    expected = "each of 4 GPUs would hold 100.5 GiB, and the smallest has 95.6 GiB"
    assert expected in report(ready, ranks=4)


def test_disk_counts_each_file_system_once_and_not_what_has_arrived(tmp_path):
    machine = Machine.bare(tmp_path)
    source = {"repository": "lab/GLM", "size_gib": 1 / 1024}
    machine.disks |= {"/": 20 * GIB, str(tmp_path / "models"): 1 << 19}
    assert "must take 1.0 MiB for the model" in report(machine, source=source)
    machine.write("/models/glm-0123456789ab/.work/.shard.download", "x" * 600_000)
    assert report(machine, source=source) == ""
    machine.disks["/"] -= 1
    assert "for CUDA in /usr/local, 10.0 GiB for the Python" in report(machine, source=source)


def test_a_download_needs_room_for_one_more_shard(tmp_path):
    machine = Machine.bare(tmp_path)
    machine.disks[str(tmp_path / "models")] = 410 * GIB
    source = {"repository": "lab/GLM", "files": ["Q4/*.gguf"], "size_gib": 402}
    assert "448.6 GiB for the model" in report(machine, source=source)


def test_a_folder_needs_room_for_its_merge(tmp_path):
    machine, source = Machine.bare(tmp_path), {"path": str(tmp_path / "own")}
    machine.disks[str(tmp_path / "models")] = 100
    assert "is not a folder on the host" in report(machine, source=source)
    for number in (1, 2):
        machine.write(f"/own/m-0000{number}-of-00002.gguf", "x" * 51)
    assert found(report(machine, source=source)) == ["disk"]


@pytest.mark.parametrize(
    ("groups", "file"),
    [("0::/lxc/ssh", "lxc/memory.max"), ("4:memory:/lxc/ssh", "memory/lxc/memory.limit_in_bytes")],
)
def test_build_jobs_fit_the_cgroups_memory(tmp_path, monkeypatch, groups, file):
    monkeypatch.setattr(Machine, "cores", 192)
    machine = Machine.bare(tmp_path / "free")
    assert checks.build_jobs(machine, machine.available_memory_bytes) == 32
    machine = Machine.bare(tmp_path / "limited")
    machine.write("/proc/self/cgroup", groups)
    machine.write("/sys/fs/cgroup/lxc/ssh/memory.max", "max")
    machine.write(f"/sys/fs/cgroup/{file}", str(33 * GIB))
    assert checks.build_jobs(machine, machine.available_memory_bytes) == 4


@pytest.mark.parametrize("state", ["inactive", "failed", "active", "activating"])
def test_probes_run_only_while_nothing_serves(ready, monkeypatch, state):
    calls = []
    monkeypatch.setattr(stages, "run_probes", lambda *call: calls.append(call) or {"steps": []})
    ready.answers["systemctl is-active vllm"] = state
    assert report(ready, inspect_gpus, vllm_service_p2p=False) == ""
    gpus = [f"cuda:{number}" for number in range(8)]
    expected = [] if state.startswith("activ") else [[*gpus, "--timeout", "60", "--no-p2p"]]
    assert [call[3] for call in calls] == expected


def test_missing_python_headers(ready):
    ready.path("/include/Python.h").unlink()
    assert "Python.h is not in /include" in report(ready, inspect_gpus, ignore=["probes"])


@pytest.mark.parametrize(
    ("probe", "error", "iommu", "remedy"),
    [
        ("kernel", "CUDA driver initialization failed", "", "uvm_disable_hmm=1"),
        ("kernel", "Error 802: system not yet initialized", "", "Fabric Manager"),
        ("copy", "the data arrived changed", "DMA-FQ", "iommu=pt, or set vllm_service_p2p: false"),
        ("all-reduce", "it did not finish in 60 s", "identity", "ACS"),
    ],
)
def test_failed_probes_get_their_remedy(ready, probe, error, iommu, remedy):
    ready.write("/sys/bus/pci/devices/0000:00:00.0/iommu_group/type", iommu)
    steps = [{"probe": probe, "devices": [f"cuda:{n}"], "error": error} for n in range(8)]
    (problem,) = probes.explain({"steps": steps}, ready)
    assert error in problem
    assert remedy in problem


@pytest.fixture
def h200(tmp_path):
    machine = Machine.bare(tmp_path, gpus=1)
    machine.write("/proc/driver/nvidia/version", (H200 / "version.txt").read_text())
    machine.answers["ldconfig"] = (H200 / "ldconfig.txt").read_text()
    machine.answers["nvidia-smi --query-gpu"] = (H200 / "gpus.csv").read_text()
    return machine


def test_a_real_h200_is_read_and_judged(h200):
    (gpu,) = h200.gpus
    assert (gpu.name, gpu.total_mib) == ("NVIDIA H200", 143771)
    assert (h200.loaded_version, h200.module_is_open) == ("580.178.04", True)
    assert found(report(h200, ranks=1)) == ["capacity"]
    assert (gpu.address, gpu.generation, gpu.width, gpu.needs_reset) == (
        "0000:00:06.0",
        5,
        16,
        False,
    )
    processes = (H200 / "processes.csv").read_text()  # of another such card
    h200.answers["nvidia-smi --query-compute"] = re.sub(r"GPU-[\w-]+", gpu.uuid, processes)
    assert "python3 (pid 1078, 1634 MiB on GPU 0)" in report(h200, ranks=1)


@pytest.mark.parametrize(
    ("recording", "pattern"),
    [
        ("probe", ""),
        ("probe-missing-gpu", r"CUDA cannot run a kernel on GPU 1: [^.]*\. CUDA sees fewer GPUs.*"),
        ("probe-same-gpu-twice", "An all-reduce over the GPUs fails: NCCL .*Duplicate GPU.*"),
    ],
)
def test_real_probe_reports_are_explained(h200, recording, pattern):
    recorded = json.loads((H200 / f"{recording}.json").read_text())
    assert re.fullmatch(pattern, "\n".join(probes.explain(recorded, h200)))


def test_pipeline_stages_need_gpus_of_their_own_here_or_on_other_hosts(ready):
    assert "asks for 16 GPUs here" in report(ready, stages=2)
    assert report(ready, stages=2, hosts=2) == report(ready, ranks=4, stages=2) == ""


def test_each_data_parallel_replica_needs_gpus_of_its_own(ready):
    assert "asks for 16 GPUs here" in report(ready, replicas=2)


def run_script(*arguments, script=SCRIPT):
    result = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    return result.returncode, json.loads(result.stdout)["steps"]


def test_the_probes_pass_on_two_sound_devices():
    status, steps = run_script("cpu", "cpu", "--timeout", "600")
    expected = ["start", "kernel", "kernel", "copy", "copy", "all-reduce", "all-reduce"]
    assert (status, [step["probe"] for step in steps]) == (0, expected)


def test_the_probes_catch_changed_data_and_a_crash(tmp_path):
    """The faults are put into a copy of the script, where a bad bus would put them."""
    faults = ".to(target, copy=True).roll(seed and os._exit(7) or 1)"
    script = tmp_path / "faulty.py"
    script.write_text(SCRIPT.read_text().replace(".to(target, copy=True)", faults))
    status, steps = run_script("cpu", "cpu", "--timeout", "600", script=script)
    assert status == 1
    assert steps[-2]["error"].startswith("the data arrived changed")
    assert steps[-1] == {
        "probe": "copy",
        "devices": ["cpu", "cpu"],
        "error": "the process died with status 7",
    }


def test_the_probes_give_up_at_their_time_limit():
    status, steps = run_script("cpu", "--timeout", "0")
    assert (status, steps[-1]["error"]) == (1, "it did not finish in 0 s")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("glmserve_modle", "glmserve_model"),
        ("GLMSERVE_MODEL", "glmserve_model"),
        ("glmserv_device", "glmserve_device"),
        ("nvidia_driver_rebot", "nvidia_driver_reboot"),
        ("cuda_toolkit_version", "cuda_toolkit_versions"),
        ("model-store-token", "model_store_token"),
        ("vllm_service_flag", "vllm_service_flags"),
    ],
)
def test_misspelt_variables_get_the_nearest_name(typed, meant):
    assert misspellings([typed]) == [f"{typed} is set, and nothing reads it. Did you mean {meant}?"]


def test_real_names_facts_and_other_roles_variables_pass():
    names = ["glmserve_model", "model_store_model", "cuda_toolkit_home", "gateway_mac", "ntp_host"]
    assert misspellings(names) == []
