"""A failure at each call of a deployment and of its rollback never lets an unproved process answer.

The agent's own code runs, with the unit's hooks, on real files and links. systemd and vLLM are
stand-ins: a process is a file where its socket would be, which says how it answers.
"""

import json
import os
import subprocess
from itertools import count
from pathlib import Path

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.agent import (
    cutover,
    door,
    proof,
    release,
    service,
    staging,
)
from ansible_collections.glmserve.deploy.plugins.module_utils.common import client, paths
from ansible_collections.glmserve.deploy.plugins.module_utils.common.records import stamp
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import Refusal
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.gate import checked_gate

GATE = checked_gate([{"name": "sum", "prompt": "2 + 2", "equals": "right"}])
SETTINGS = {"drain_timeout": 0, "gate_timeout": 1, "spare_releases": 0}


class Killed(BaseException):
    """The job's process is gone. Whatever it tries from here on fails too."""


class Host:
    def __init__(self, folder, patch):
        for name, path in vars(paths).items():
            if isinstance(path, Path):
                patch.setattr(paths, name, folder / path.relative_to("/"))
        for path in (paths.RUN, paths.SOCKET.parent, paths.CACHE, paths.RECORDS, paths.ETC):
            path.mkdir(parents=True)
        paths.COMMAND.parent.mkdir(parents=True)
        paths.SETTINGS.write_text(json.dumps(SETTINGS))
        self.folder, self.behaviour, self.pids = folder, {}, count(1)
        self.unit = self.process = self.fault = None
        self.gated, self.calls, self.record = set(), 0, {}

        for name in ("replace", "link", "unlink", "symlink"):
            patch.setattr(os, name, self.fallible(getattr(os, name)))
        patch.setattr(os, "fsync", lambda descriptor: None)
        patch.setattr(subprocess, "run", self.fallible(self.run))
        patch.setattr(client, "engine", lambda timeout=0, path=paths.SOCKET: Engine(self, path))
        patch.setattr(service, "running", self.fallible(lambda: self.process))
        patch.setattr(staging.page_cache, "warm", lambda folder: None)
        patch.setattr(staging, "require_space", lambda *_: None)
        patch.setattr(service, "wait_until", lambda *_: None)  # keeps the order of calls fixed

    def fallible(self, function):
        def call(*arguments, **options):
            self.assert_the_rule()
            self.calls += 1
            if error := self.fault and self.fault(self.calls):
                raise error
            return function(*arguments, **options)

        return call

    def clients_get(self):
        """As nginx finds it: a link to a dead process's socket leads nowhere."""
        way = paths.SOCKET.with_name(door.DOOR)
        if self.process and way.exists() and way.read_text() == self.socket:
            return self.socket.split()[0]
        return None

    def assert_the_rule(self):
        if answer := self.clients_get():
            assert answer == "right" and self.socket in self.gated

    def write_release(self, behaviour):
        model, build = self.folder / "model", self.folder / "build"
        if not model.exists():
            model.mkdir(), build.mkdir()
            (model / "weights").write_text("weights")
            files = {"weights": {"stamp": stamp(model / "weights")}}
            (model / "manifest.json").write_text(json.dumps({"files": files}))
            (build / ".complete").touch()
            (build / "glmserve").touch()
        manifest = dict.fromkeys(("python_env", "plugin", "agent"), str(build))
        manifest |= {"gate": GATE, "gpus": 0, "start_timeout": 60, "model": {"path": str(model)}}
        made, files = release.compose(
            manifest, str(len(self.behaviour)), {}, "[Service]\n@RELEASE@"
        )
        made.write(files)
        self.behaviour[made] = behaviour
        return made

    def deploy(self, target):
        return cutover.CutOver(target).work(self)

    def enter(self, phase):
        pass

    def update(self, **fields):
        self.record |= fields

    # systemd

    def run(self, command, **_options):
        output, status = "", 0
        match command:
            case ["systemctl", "show", _, "--property=ActiveState", _]:
                output = "active" if self.process else "inactive"
            case ["systemctl", "show", _, "--property=UnitFileState", _]:
                output = "enabled"
            case ["systemctl", "daemon-reload" | "enable", *_]:
                self.reload()
            case ["systemctl", "stop", _]:
                self.kill()
            case ["systemctl", "start", *_]:
                status = 0 if self.process else self.start()
        return subprocess.CompletedProcess(command, status, output, "")

    def reload(self):
        units = [path for path in (paths.TRIAL_UNIT, paths.PROVED_UNIT) if path.exists()]
        self.unit = release.Release(units[0].read_text().split()[-1]) if units else None

    def kill(self):
        """Leaves the links behind, which systemd would not."""
        self.process = None

    def start(self):
        try:
            if not self.unit:
                return 1
            proof.begin(self.unit)
            if self.behaviour[self.unit] == "crashes":
                return 1
            self.socket = f"{self.behaviour[self.unit]} {next(self.pids)}"
            paths.SOCKET.with_suffix(".new").write_text(self.socket)
            paths.SOCKET.with_suffix(".new").rename(paths.SOCKET)
            self.process = self.unit
            proof.admit(self.unit)
        except OSError, Refusal:
            self.kill()
            return 1
        return 0

    def reboot(self):
        self.kill()
        paths.TRIAL_UNIT.unlink(missing_ok=True)
        self.reload()
        self.start()


class Engine:
    def __init__(self, host, path):
        self.host, self.path = host, path
        self.request = host.fallible(self.answer)

    def answer(self, route, body=None):
        if not body:
            return json.dumps({"data": [{"id": "model"}]})
        socket = self.path.read_text()
        self.host.gated.add(socket)
        return json.dumps({"choices": [{"text": socket.split()[0]}]})


FAULTS = {
    "once": lambda at: lambda call: call == at and OSError(5, "Input/output error"),
    "from then on": lambda at: lambda call: call >= at and OSError(28, "No space left on device"),
    "killed": lambda at: lambda call: call >= at and Killed(),
}
# How the proved release answers when it is started again, how the new one does, and the outcome
# if nothing else fails.
SCENARIOS = [
    ("right", "right", "deployed"),
    ("right", "wrong", "rolled_back"),
    ("right", "crashes", "rolled_back"),
    ("wrong", "wrong", "failed"),
    (None, "right", "deployed"),
    (None, "wrong", "failed"),
]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("old", "new", "undisturbed"), SCENARIOS)
def test_the_rule_holds_whichever_call_fails(tmp_path, old, new, undisturbed, fault):
    for at in count(1):
        with pytest.MonkeyPatch.context() as patch:
            host = Host(tmp_path / str(at), patch)
            if old:
                proved = host.write_release("right")
                assert host.deploy(proved)["outcome"] == "deployed"
                host.behaviour[proved] = old
            target = host.write_release(new)

            host.calls, host.fault = 0, FAULTS[fault](at)
            try:
                ending = host.deploy(target)
            except Killed, OSError, Refusal:
                ending = {"outcome": None, "message": ""}
            was_disturbed, host.fault = host.calls >= at, None

            host.assert_the_rule()
            answers, message = bool(host.clients_get()), ending["message"]
            if ending["outcome"] in ("deployed", "rolled_back"):
                assert answers and (host.process == target) == (ending["outcome"] == "deployed")
            elif ending["outcome"] == "rejected":
                assert answers == bool(old)
            elif ending["outcome"]:
                assert answers == ("answers clients" in message) != ("get 503" in message)

            for restart in (host.start, host.reboot):
                host.kill()
                assert not host.clients_get()
                restart()
                host.assert_the_rule()
            rerun = host.deploy(host.write_release("right"))
            assert rerun["outcome"] == "deployed", rerun
            assert host.clients_get()
        if not was_disturbed:
            break
    assert at > 20
    assert ending["outcome"] == undisturbed
