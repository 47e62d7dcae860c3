"""The reference that users read is the one that the roles act on."""

import json
import re
import subprocess
import sys

import jinja2
import pytest
import yaml

from scripts.variables import PAGE, PROJECT, declared, render


def test_the_page_is_current():
    assert PAGE.read_text() == render(), "Run: python scripts/variables.py"


ROLES = pytest.mark.parametrize("role", declared.entry_points())
# Ansible's own, and the loop's.
PROVIDED = re.compile(r"ansible_\w+|inventory_hostname|hostvars|item|omit|lookup|query|range|dict")


def role_files(role, pattern):
    return sorted((PROJECT / "roles" / role).glob(pattern))


def strings(node, key=None):
    """Each text in a task file, as a template."""
    if isinstance(node, dict | list):
        for name, each in node.items() if isinstance(node, dict) else ((key, x) for x in node):
            yield from strings(each, name)
    elif isinstance(node, str):
        yield "{{ " + node + " }}" if key in ("when", "that", "var") else node


@ROLES
def test_every_default_is_documented_as_it_is(role):
    options = declared.inputs(role)
    for path in role_files(role, "defaults/main.yml"):
        defaults = yaml.safe_load(path.read_text())
        assert defaults.keys() <= options.keys()
        documented = {name: options[name].get("default", value) for name, value in defaults.items()}
        assert documented == defaults


@ROLES
def test_a_role_declares_all_that_it_reads_and_sets(role):
    tasks = [yaml.safe_load(path.read_text()) for path in role_files(role, "tasks/*.yml")]
    texts = [*strings(tasks), *(path.read_text() for path in role_files(role, "templates/*"))]
    read = set()
    for tree in map(jinja2.Environment().parse, texts):
        names = list(tree.find_all(jinja2.nodes.Name))
        local = {name.name for name in names if name.ctx != "load"} | {"loop"}
        local |= {macro.name for macro in tree.find_all(jinja2.nodes.Macro)}
        read |= {name.name for name in names} - local
    foreign = {name for name in read if not name.startswith(f"_{role}")}
    assert {name for name in foreign if not PROVIDED.fullmatch(name)} <= {
        *declared.inputs(role),
        *declared.outputs(role),
    }
    # An argument spec's default is only documentation.
    defaults = [yaml.safe_load(path.read_text()) for path in role_files(role, "defaults/*")]
    optional = {name for name, option in declared.inputs(role).items() if "default" in option}
    assert read & optional <= {name for each in defaults for name in each}

    def facts(task):
        yield from task.get("ansible.builtin.set_fact", {})
        for inner in task.get("block", []):
            yield from facts(inner)

    assert {fact for file in tasks for task in file for fact in facts(task)} == declared.outputs(
        role
    )


def test_every_number_has_a_range():
    options = declared.settings().items()
    numbers = {name for name, each in options if "int" in (each["type"], each.get("elements"))}
    assert numbers == declared.RANGES.keys()


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [("role", "roles/*"), ("module", "plugins/modules/*.py"), ("lookup", "plugins/lookup/*.py")],
)
def test_ansible_doc_shows_everything(kind, pattern):
    names = {f"glmserve.deploy.{path.stem}" for path in PROJECT.glob(pattern)}
    result = subprocess.run(
        [sys.executable, "-m", "ansible", "doc", "--json", "--type", kind, *names],
        cwd=PROJECT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout).keys() == names
