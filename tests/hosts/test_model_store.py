import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import GIB, Refusal
from ansible_collections.glmserve.deploy.plugins.module_utils.gguf.merge import merge
from ansible_collections.glmserve.deploy.plugins.module_utils.store import build as store_build
from ansible_collections.glmserve.deploy.plugins.module_utils.store import hub as store_hub
from ansible_collections.glmserve.deploy.plugins.module_utils.store.request import Request
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.release_parts import (
    release_parts,
)

from testbed.hub import StandInHub
from testbed.specs import spec_for

PROJECT = Path(__file__).parents[2]
SHARD = "Q4/model-00002-of-00003.gguf"
GGUF = {
    "source": {"repository": "lab/tiny-GGUF", "files": "Q4/*.gguf"},
    "config_source": {"repository": "lab/tiny"},
}
UNNAMED_GGUF = GGUF | {"source": {"repository": "lab/tiny-GGUF", "files": "Q4/*"}}
SAFETENSORS = {"source": {"repository": "lab/plain"}}


def safetensors_model():
    config = {
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "hidden_size": 384,
        "max_position_embeddings": 4096,
    }
    names = {f"w{n}": f"model-0000{n}-of-00002.safetensors" for n in (1, 2)}
    random = np.random.default_rng(0)
    return {
        "config.json": json.dumps(config).encode(),
        "model.safetensors.index.json": json.dumps({"weight_map": names}).encode(),
        "vocab.txt": b"a\nb\n",
        "modeling.py": b"raise SystemExit",
        **{file: safetensors.numpy.save({w: random.random(1 << 19)}) for w, file in names.items()},
    }


@pytest.fixture
def hub(tiny_glm):
    hub = StandInHub()
    files = {path.name: path.read_bytes() for path in tiny_glm.iterdir()}
    shards = {f"Q4/{name}": data for name, data in files.items() if name.endswith(".gguf")}
    hub.publish("lab/tiny-GGUF", {**shards, "Q8/other.gguf": b"not wanted"})
    hub.publish("lab/tiny", {name: files[name] for name in files if not name.endswith(".gguf")})
    hub.publish("lab/plain", safetensors_model())
    yield hub
    hub.close()


@pytest.fixture(scope="module")
def whole(tiny_glm, tmp_path_factory):
    dest = tmp_path_factory.mktemp("whole") / "whole.gguf"
    return merge(min(tiny_glm.glob("*.gguf")), dest).path.read_bytes()


@pytest.fixture(scope="module")
def plan_once():
    """The real loader's plan takes seconds to start, so each answer is asked for only once."""
    real, plans = store_build.plan_gguf, {}

    def plan(folder, python, plugin_path, ranks):
        key = (ranks, (folder / "config.json").read_bytes())
        if key not in plans:
            plans[key] = real(folder, python, plugin_path, ranks)
        return dict(plans[key])

    return plan


@pytest.fixture
def store(tmp_path, hub, monkeypatch, plan_once):
    """Does what the module does, in this process. Returns the model's folder and `changed`."""
    monkeypatch.setattr(store_hub, "FIRST_WAIT_SECONDS", 0)
    monkeypatch.setattr(store_build, "plan_gguf", plan_once)
    (tmp_path / "models/.state").mkdir(parents=True)

    def run(profile, merge=True, token=None, gpu_bytes=None, flags=None):
        spec = spec_for(
            profile,
            model_store_path=str(tmp_path / "models"),
            model_store_merge=merge,
            vllm_service_flags=flags,
        )
        request = Request(spec.model, spec.layout.ranks, spec.service.flags, gpu_bytes)
        record = request.current() or store_build.build(
            request, store_hub.Hub(hub.url, token), lambda message: None
        )
        return Path(record["model"]["path"]), record.get("changed", False)

    return run


def visible(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


def weights_sent(hub):
    return sum(size for name, _, size in hub.transfers if name.endswith((".gguf", ".safetensors")))


def rewrite(path, flip):
    data, before = bytearray(path.read_bytes()), path.stat().st_mtime_ns
    data[-100] ^= flip
    path.write_bytes(data)
    os.utime(path, ns=(0, before + 10**9))


def test_hub_shards_become_one_file_beside_the_original_models_configuration(store, hub, whole):
    folder, changed = store(GGUF)
    assert changed
    assert (folder / "model.gguf").read_bytes() == whole
    assert {"config.json", "tokenizer.json", "chat_template.jinja"} < set(visible(folder))
    assert [path.name for path in folder.rglob("*.gguf")] == ["model.gguf"]
    assert json.loads((folder / "manifest.json").read_text())["format"] == 1
    hub.close()
    assert store(GGUF) == (folder, False)


def test_the_store_may_share_its_folder(store, tmp_path):
    (tmp_path / "models/theirs").mkdir()
    (tmp_path / "models/theirs/manifest.json").write_text("[]")
    mode = (tmp_path / "models").stat().st_mode
    folder, _ = store(SAFETENSORS)
    assert folder.stat().st_mode & 0o007 == 0
    assert folder.parent.stat().st_mode == mode


def test_a_release_is_told_how_to_deal_out_the_layers(tiny_glm):
    plan = store_build.plan_gguf(tiny_glm, sys.executable, None, 1)
    dense, sparse = plan["layer_bytes"]
    assert 0 < dense < sparse and plan["indexer_layers"] == [0, 1]
    spec = spec_for(GGUF, vllm_service_flags={"pp": 2})
    model = {"id": "a", "path": "/m", "format": "gguf", "architecture": "", "has_mtp": True}
    described = Request(spec.model, 1, spec.service.flags).described({"model": model, "plan": plan})
    others = {"python_env": "/e", "plugin": "/p", "link_settings": {}, "follower_reports": []}
    parts = release_parts(asdict(spec), model=described, **others)
    assert parts["environment"]["VLLM_PP_LAYER_PARTITION"] == "1,1"


def test_merging_can_be_switched_off(store, tiny_glm):
    folder, _ = store(GGUF, merge=False)
    assert visible(folder) == sorted([*visible(tiny_glm), "manifest.json"])


def test_safetensors_take_the_same_path_and_no_code_comes_with_them(store):
    folder, _ = store(SAFETENSORS)
    expected = safetensors_model()
    del expected["modeling.py"]
    assert {name: (folder / name).read_bytes() for name in expected} == expected
    assert len(visible(folder)) == len(expected) + 1


def test_a_moved_branch_changes_nothing_until_the_profile_names_the_commit(store, hub):
    folder, _ = store(SAFETENSORS)
    commit = hub.publish("lab/plain", {**safetensors_model(), "chat_template.jinja": b"<html>"})
    shutil.rmtree(folder)
    assert store(SAFETENSORS) == (folder, True)
    hub.transfers.clear()
    newer, _ = store({"source": {"repository": "lab/plain", "revision": commit}})
    assert (newer / "chat_template.jinja").exists()
    assert not (folder / "chat_template.jinja").exists()
    assert weights_sent(hub) == 0


def test_a_new_chat_template_shares_the_merged_weights(store, hub):
    folder, _ = store(GGUF)
    files = {**hub.commits[hub.branches["lab/tiny"]], "chat_template.jinja": b"{{ 1 }}"}
    source = {"repository": "lab/tiny", "revision": hub.publish("lab/tiny", files)}
    hub.transfers.clear()
    newer, changed = store({**GGUF, "config_source": source})
    assert changed
    assert newer != folder
    assert (newer / "model.gguf").samefile(folder / "model.gguf")
    assert weights_sent(hub) == 0
    assert store(GGUF) == (folder, False)


@pytest.mark.parametrize(
    ("profile", "options", "message"),
    [
        (GGUF, {"flags": {"tensor-parallel-size": 3}}, "The loader cannot serve"),
        (GGUF, {"gpu_bytes": 2 * GIB}, "does not fit"),
        (SAFETENSORS, {"flags": {"tensor_parallel_size": "4"}}, "6 attention heads"),
        (SAFETENSORS, {"gpu_bytes": 6 * GIB, "flags": {"max-model-len": "1M"}}, "Set max-model"),
        (UNNAMED_GGUF, {"flags": {"enable-lora": True}}, "does not work with `enable-lora"),
        ({"source": GGUF["source"]}, {}, "set config_source"),
        ({"source": {"repository": "lab/tiny-GGUF"}}, {}, r"It has: Q4/model-\*-of-00003.gguf, Q8"),
        ({"source": {"repository": "lab/tiny-GGUF", "files": "*/*"}}, {}, "more than one model"),
        ({"source": {"repository": "lab/absent"}}, {}, "HTTP 404 for lab/absent"),
    ],
)
def test_refusals_come_before_the_weights(store, hub, profile, options, message):
    with pytest.raises(Refusal, match=message):
        store(profile, **options)
    assert all(size <= store_build.FIRST_HEADER_BYTES for _, _, size in hub.transfers)


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 20000000\n"
CHATS = GGUF | {"gate": [{"name": "a", "chat": "Hello"}]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", None, "has no tokenizer"),
        ("tokenizer.json", POINTER, "tokenizer.json is a Git LFS pointer"),
        ("tokenizer.json", b'{"model": 1}', "tokenizer.json is damaged"),
        ("tokenizer.json", b"", "tokenizer.json is empty"),
        ("tokenizer_config.json", b"{", "tokenizer_config.json is not a JSON object"),
        ("chat_template.jinja", None, "no chat template"),
        ("chat_template.jinja", POINTER, "chat_template.jinja is a Git LFS pointer"),
        ("chat_template.jinja", b"\n{% for m in messages %}", "template is broken at line 2"),
    ],
)
def test_an_unusable_tokenizer_is_refused_before_the_weights(store, hub, name, content, message):
    files = hub.commits[hub.branches["lab/tiny"]] | {name: content}
    hub.publish("lab/tiny", {each: data for each, data in files.items() if data is not None})
    with pytest.raises(Refusal, match=message):
        store(CHATS)
    assert all(size <= store_build.FIRST_HEADER_BYTES for _, _, size in hub.transfers)


def test_a_template_is_needed_only_for_chats_and_may_use_transformers_tags(store, hub):
    files = hub.commits[hub.branches["lab/tiny"]]
    del files["chat_template.jinja"]
    assert store(GGUF) and store(CHATS, merge=False, flags={"chat-template": "/srv/own.jinja"})
    tags = b"{% for m in messages %}{%- generation -%}{% break %}{% endgeneration %}{% endfor %}"
    commit = hub.publish("lab/tiny", files | {"chat_template.jinja": tags})
    assert store(CHATS | {"config_source": {"repository": "lab/tiny", "revision": commit}})


def test_a_truncated_shard_on_the_hub_is_refused_from_its_header(store, hub):
    files = hub.commits[hub.branches["lab/tiny-GGUF"]]
    files[SHARD] = files[SHARD][:-4096]
    with pytest.raises(Refusal, match=r"model-00002-of-00003\.gguf is truncated"):
        store(GGUF)
    assert weights_sent(hub) < len(files[SHARD]) / 2


def test_too_little_disk_is_refused_before_the_weights(store, hub, whole, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=len(whole) + 100_000)  # no room for the merge
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(Refusal, match="Too little disk"):
        store(GGUF)
    assert weights_sent(hub) < len(whole) / 2


def test_a_header_longer_than_the_first_read_is_fetched_whole(store, whole, monkeypatch):
    monkeypatch.setattr(store_build, "FIRST_HEADER_BYTES", 16)
    assert (store(GGUF)[0] / "model.gguf").read_bytes() == whole


def test_passing_faults_are_retried_and_transfers_resume(store, hub, whole):
    hub.faults["revision"] = [503, 429]
    hub.faults[SHARD] = [502, "cut", None, 429, 500, "cut", 504, "cut", "no-range"]
    assert (store(GGUF)[0] / "model.gguf").read_bytes() == whole
    starts = [start for name, start, _ in hub.transfers if name == SHARD]
    assert 0 == starts[-3] < starts[-2] < starts[-1]


@pytest.mark.parametrize("faults", [[], [None, "cut", None, "no-range"]], ids=["sound", "faults"])
def test_a_file_comes_in_ranges_that_the_hub_accepts(hub, tmp_path, monkeypatch, faults):
    data = random.Random(0).randbytes(1_000_001)
    commit = hub.publish("lab/large", {"a.bin": data})
    hub.longest_range, hub.faults["a.bin"] = 200_000, faults
    monkeypatch.setattr(store_hub, "RANGE_BYTES", hub.longest_range)
    monkeypatch.setattr(store_hub, "FIRST_WAIT_SECONDS", 0)
    client = store_hub.Hub(hub.url, None)
    file = client.resolve("lab/large", commit)["files"]["a.bin"]
    client.download(
        file | {"repository": "lab/large", "commit": commit, "name": "a.bin"}, tmp_path / "a"
    )
    assert (tmp_path / "a").read_bytes() == data


def test_a_rate_limit_is_waited_out_for_as_long_as_the_hub_says(hub, monkeypatch):
    client, waits = store_hub.Hub(hub.url, None), []
    monkeypatch.setattr(client.stopping, "wait", waits.append)
    hub.faults["revision"] = ["rate-limit"]
    assert client.resolve("lab/tiny", "main")["files"]
    assert waits == [218]


def test_a_lasting_fault_stops_the_run_and_the_next_one_resumes(store, hub, whole):
    hub.faults[SHARD] = [None, "cut", *[503] * store_hub.ATTEMPTS]
    with pytest.raises(Refusal, match="HTTP 503"):
        store(GGUF)
    folder, _ = store(GGUF)
    assert [start for name, start, _ in hub.transfers if name == SHARD][-1] > 0
    assert (folder / "model.gguf").read_bytes() == whole


@pytest.mark.parametrize(
    ("name", "faults", "message"),
    [
        (SHARD, [None, "flip"], "checksum mismatch"),
        ("tokenizer.json", ["flip"], "checksum mismatch"),
        (SHARD, ["html"], "HTML page"),
        (SHARD, [None, "html"], "HTML page"),
    ],
)
def test_wrong_bytes_are_never_kept(store, hub, tmp_path, whole, name, faults, message):
    hub.faults[name] = list(faults)
    with pytest.raises(Refusal, match=message):
        store(GGUF)
    assert not list(tmp_path.glob("models/*/manifest.json"))
    assert (store(GGUF)[0] / "model.gguf").read_bytes() == whole


def test_a_gated_repository_needs_the_token(store, hub):
    hub.token = "hf_secret"
    with pytest.raises(Refusal, match="model_store_token"):
        store(SAFETENSORS)
    assert store(SAFETENSORS, token="hf_secret\n")[1]


@pytest.mark.parametrize(
    ("profile", "name"),
    [
        (GGUF, "model.gguf"),
        (GGUF, "tokenizer.json"),
        (SAFETENSORS, "model-00001-of-00002.safetensors"),
    ],
)
def test_a_stored_file_is_hashed_again_when_it_looks_different(store, hub, profile, name):
    folder, _ = store(profile)
    original = (folder / name).read_bytes()
    rewrite(folder / name, flip=0)
    assert store(profile) == (folder, False)
    for damage in (
        lambda path: rewrite(path, flip=1),
        lambda path: os.truncate(path, 9),
        os.unlink,
    ):
        damage(folder / name)
        assert store(profile) == (folder, True)
        assert (folder / name).read_bytes() == original


@pytest.fixture
def own(tiny_glm, tmp_path):
    return Path(shutil.copytree(tiny_glm, tmp_path / "my models/GLM tiny"))


def snapshot(folder):
    return {
        p.name: (p.read_bytes(), p.stat().st_mtime_ns, p.stat().st_mode) for p in folder.iterdir()
    }


@pytest.mark.parametrize("merging", [True, False])
def test_a_users_folder_is_never_changed(store, own, merging):
    before, profile = snapshot(own), {"source": {"path": str(own)}}
    folder, changed = store(profile, merge=merging)
    assert changed
    assert len(list(folder.glob("*.gguf"))) == (1 if merging else 3)
    assert snapshot(own) == before
    assert store(profile, merge=merging) == (folder, False)


def test_changed_weights_in_a_folder_are_a_new_model_and_touched_ones_are_not(store, own, whole):
    profile, shard = {"source": {"path": str(own)}}, own / Path(SHARD).name
    folder, _ = store(profile)
    rewrite(shard, flip=0)
    assert store(profile) == (folder, False)
    rewrite(shard, flip=1)
    assert store(profile)[0] != folder
    assert (folder / "model.gguf").read_bytes() == whole


def test_weights_that_the_service_could_not_read_are_copied(store, own):
    private, public = own / "model-00002-of-00003.gguf", own / "model-00003-of-00003.gguf"
    private.chmod(0o600)
    public.chmod(0o644)
    folder, _ = store({"source": {"path": str(own)}}, merge=False)
    assert not (folder / private.name).samefile(private)
    assert (folder / private.name).read_bytes() == private.read_bytes()
    assert (folder / public.name).samefile(public)


def test_a_hub_caches_links_are_followed_and_checked(store, own, whole):
    (blobs := own.parent / "blobs").mkdir()
    for path in list(own.iterdir()):
        blob = path.rename(blobs / hashlib.sha256(path.read_bytes()).hexdigest())
        path.symlink_to(f"../blobs/{blob.name}")
    profile, shard = {"source": {"path": str(own)}}, own / Path(SHARD).name
    assert (store(profile)[0] / "model.gguf").read_bytes() == whole
    rewrite(shard, flip=1)
    with pytest.raises(Refusal, match="checksum mismatch"):
        store(profile)
    shard.resolve().unlink()
    with pytest.raises(Refusal, match="link to a missing file"):
        store(profile)
    shard.unlink()
    with pytest.raises(Refusal, match=f"{shard.name} is missing"):
        store(profile)


@pytest.mark.parametrize("record", ["*/manifest.json", ".state/request-*", "*/.model.gguf.receipt"])
def test_an_emptied_record_is_made_again(store, tmp_path, whole, record):
    folder, _ = store(GGUF)
    (path,) = (tmp_path / "models").glob(record)
    path.write_text("")
    os.utime(folder / "config.json")  # or nothing would look at the receipt
    assert store(GGUF)[0] == folder
    assert json.loads(path.read_text())
    assert (folder / "model.gguf").read_bytes() == whole


@pytest.mark.parametrize("reply", ["tree", "model-00001-of-00002.safetensors"])
def test_the_token_goes_to_no_other_site_that_a_reply_names(store, hub, reply):
    other = StandInHub()
    other.commits, hub.token = hub.commits, "hf_secret"
    hub.faults[reply] = [other.url]
    store(SAFETENSORS, token="hf_secret")
    other.close()
    assert set(other.authorizations) == {None}
    assert set(hub.authorizations) == {"Bearer hf_secret"}


@pytest.fixture
def arguments(tmp_path, hub):
    return {
        "spec": asdict(spec_for(SAFETENSORS, model_store_path=str(tmp_path / "models"))),
        "python": sys.executable,
        "secrets": json.dumps({"model_store_endpoint": hub.url}),
    }


def test_the_task_stores_once_and_keeps_its_token_secret(play, hub, arguments, tmp_path):
    hub.token = "hf_secret"
    secrets = "{{ lookup('glmserve.deploy.secrets', 'model_store_endpoint', 'model_store_token') }}"
    task = {"glmserve.deploy.stored_model": {**arguments, "secrets": secrets}}
    tasks = [
        {**task, "check_mode": True, "register": "checked"},
        {**task, "register": "first"},
        {**task, "register": "second"},
        {"assert": {"that": ["checked is changed", "first is changed", "second is not changed"]}},
        {"assert": {"that": "second.model.architecture == 'LlamaForCausalLM'"}},
        {"import_role": {"name": "glmserve.deploy.model_store"}, "check_mode": True},
    ]
    variables = {"model_store_token": "hf_secret", "python_env_path": sys.prefix}
    variables["model_store_endpoint"] = hub.url
    assert "hf_secret" not in play({"tasks": tasks}, "-vvvv", variables=variables)
    stored = [path for path in (tmp_path / "models").rglob("*") if path.is_file()]
    assert not any(b"hf_secret" in path.read_bytes() for path in stored)


def test_the_task_goes_through_the_proxy_in_its_environment(play, hub, arguments):
    secrets = {
        "model_store_endpoint": "http://127.0.0.1:1",  # only the proxy can answer for it
        "glmserve_download_environment": {"http_proxy": hub.url, "no_proxy": "", "NO_PROXY": ""},
    }
    task = {**arguments, "secrets": json.dumps(secrets)}
    play({"tasks": [{"glmserve.deploy.stored_model": task}]})
    assert weights_sent(hub)


class StalledDownload:
    """The module, run as SSH would run it, up to a transfer that hangs half way."""

    NAME = "model-00001-of-00002.safetensors"

    def __init__(self, hub, arguments):
        self.arguments, self.root = arguments, Path(arguments["spec"]["model"]["store"])
        hub.faults[self.NAME] = [None, "stall"]
        self.session = self.start()
        assert hub.stalled.wait(120)
        deadline = time.monotonic() + 120
        while not any(p.stat().st_size for p in self.root.glob(f"*/.{self.NAME}.download")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        self.worker = json.loads((self.root / ".state/download.json").read_text())["pid"]

    def start(self, **changes):
        module = "ansible_collections.glmserve.deploy.plugins.modules.stored_model"
        return subprocess.Popen(
            [
                sys.executable,
                "-m",
                module,
                json.dumps({"ANSIBLE_MODULE_ARGS": self.arguments | changes}),
            ],
            cwd=PROJECT / "collections",
            env={**os.environ, "HF_HUB_DOWNLOAD_TIMEOUT": "600"},  # outlasts the stall
            stdout=subprocess.PIPE,
            start_new_session=True,
        )

    def finish(self, session, **changes):
        while "follow" in (result := json.loads(session.communicate()[0])):
            session = self.start(**changes, follow=result["follow"])
        return result

    def hang_up(self):
        os.killpg(self.session.pid, signal.SIGHUP)
        self.session.communicate()


def test_a_download_outlives_its_session(hub, arguments):
    download = StalledDownload(hub, arguments)
    download.hang_up()
    session = download.start()
    hub.release.set()
    assert download.finish(session)["model"]["format"] == "safetensors"
    assert [name for name, _, _ in hub.transfers].count(download.NAME) == 2  # header, file


def test_a_killed_download_says_so_and_resumes(hub, arguments):
    download = StalledDownload(hub, arguments)
    os.kill(download.worker, signal.SIGKILL)
    assert "The next run resumes" in download.finish(download.session)["msg"]
    assert download.finish(download.start())["changed"]
    assert [start for name, start, _ in hub.transfers if name == download.NAME][-1] > 0


def test_a_download_gives_way_to_another_model(hub, arguments):
    download = StalledDownload(hub, arguments)
    download.hang_up()
    hub.publish("lab/other", safetensors_model())
    profile = {"source": {"repository": "lab/other"}}
    other = {"spec": asdict(spec_for(profile, model_store_path=str(download.root)))}
    assert download.finish(download.start(**other), **other)["model"]["id"].startswith("other-")
