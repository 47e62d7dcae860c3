"""An inventory of containers that serve the tiny model, and the playbooks run against it."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from .container import PROJECT, STATE, Container

PLUGIN = PROJECT / "files/sparse_backend"
MODEL_ON_HOST = "/srv/models/tiny"
OLDEST_ANSIBLE = PROJECT / ".tools/oldest-ansible/bin"


@dataclass(frozen=True)
class Site:
    name: str
    project: Path = PROJECT  # whose playbooks run
    ansible: Path = Path(sys.executable).parent

    @property
    def folder(self) -> Path:
        return STATE / self.name

    @property
    def inventory(self) -> Path:
        return self.folder / "hosts.yml"

    @property
    def containers(self) -> list[Container]:
        return [Container(name) for name in self._group()["hosts"]]

    @property
    def expected(self) -> list[dict[str, Any]]:
        """transformers' answers from the tiny model."""
        return json.loads((self.folder / "tiny/expected.json").read_text())["answers"]

    @property
    def expected_scores(self) -> dict[str, Any]:
        """The `tokens` of a prompt beyond top-k, and transformers' `logprobs` for them."""
        return json.loads((self.folder / "tiny/expected.json").read_text())["scores"]

    def create(self, *suites: str, converted: str | None = None) -> Site:
        """Boot a container of each Debian suite, with the tiny model on its disk.

        With `converted`, llama.cpp's own tools make the model, in that form.
        """
        self.remove()
        (self.folder / "models").mkdir(parents=True)
        generate = [sys.executable, "-m", "devtools.tiny_model", str(self.folder / "tiny")]
        generate += ["--converted", converted] if converted else []
        subprocess.check_call(generate, env=os.environ | {"PYTHONPATH": str(PLUGIN)})
        (self.folder / "models/tiny.yml").write_text(yaml.safe_dump(self._profile()))
        hosts = {}
        for number, suite in enumerate(suites or ["bookworm"], 1):
            container = Container(f"{self.name}{number}").create(suite)
            container.put(self.folder / "tiny/model", MODEL_ON_HOST)
            hosts[container.name] = container.host_variables()
        variables = {
            "glmserve_device": "cpu",
            "glmserve_model": "tiny",
            "gateway_address": "0.0.0.0",
        }
        self._write_group({"hosts": hosts, "vars": variables})
        return self

    def remove(self) -> None:
        if self.inventory.exists():
            for container in self.containers:
                container.remove()
        shutil.rmtree(self.folder, ignore_errors=True)

    def configure(self, **variables: Any) -> None:
        """Change the inventory's variables, as its owner would."""
        group = self._group()
        group["vars"].update(variables)
        for own in group["hosts"].values():  # which would hide the group's
            own.update({name: variables[name] for name in own.keys() & variables.keys()})
        self._write_group(group)

    def start(
        self, playbook: str = "site.yml", *options: str, **variables: Any
    ) -> subprocess.Popen[str]:
        """Start a playbook in a process group of its own, with `variables` for this run only."""
        return subprocess.Popen(
            [*self.command(playbook), f"--extra-vars={json.dumps(variables)}", *options],
            cwd=self.project,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},  # Ansible does not flush to a pipe
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def play(
        self, playbook: str = "site.yml", *options: str, fails: bool = False, **variables: Any
    ) -> str:
        """Run a playbook, and return its output."""
        process = self.start(playbook, *options, **variables)
        output = process.communicate()[0]
        if bool(process.returncode) != fails:
            raise AssertionError(f"{playbook} exited with {process.returncode}:\n{output}")
        return output

    def changes_nothing(self) -> bool:
        """Run site.yml, and read its recap for every host."""
        counts = re.findall(r" changed=(\d+) ", self.play())
        return set(counts) == {"0"} and len(counts) == 1 + len(self.containers)

    def command(self, playbook: str) -> list[str]:
        return [str(self.ansible / "ansible-playbook"), "-i", str(self.inventory), playbook]

    def _group(self) -> dict[str, Any]:
        return yaml.safe_load(self.inventory.read_text())["gpu"]

    def _write_group(self, group: dict[str, Any]) -> None:
        self.inventory.write_text(yaml.safe_dump({"gpu": group}))

    def _profile(self) -> dict[str, Any]:
        questions = [
            {"name": f"transformers' answer {number}", "equals": answer["text"]}
            | {key: answer[key] for key in ("prompt", "max_tokens", "token_ids")}
            for number, answer in enumerate(self.expected, 1)
        ]
        questions.append(
            questions[0] | {"name": "streams at once", "stream": True, "concurrency": 4}
        )
        return {
            "source": {"path": MODEL_ON_HOST},
            "serve": {"max-model-len": 1024},
            "gate": questions,
        }
