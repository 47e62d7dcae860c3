import base64
import io
import os
import shutil
import subprocess
import tarfile

import pytest
from ansible_collections.glmserve.deploy.plugins.filter.release import source_archive
from ansible_collections.glmserve.deploy.plugins.module_utils.agent import release, service
from ansible_collections.glmserve.deploy.plugins.module_utils.common import paths
from ansible_collections.glmserve.deploy.plugins.module_utils.common.builds import (
    build_once,
    is_built,
)
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.fixture
def base(tmp_path, monkeypatch):
    for name in ("RELEASES", "CURRENT", "PREVIOUS", "SERVICE_HOME"):
        monkeypatch.setattr(layout, name, tmp_path / name.lower())
    return tmp_path


def write_release(base, age, env):
    manifest = {"python_env": str(base / env), "plugin": str(base / f"plugin{age}")}
    made, files = release.compose(manifest, "", {}, "")
    made.write(files)
    for build in made.builds:
        build.mkdir(exist_ok=True)
    os.utime(made.path, (1000 - age, 1000 - age))
    return made


def test_pruning_spares_current_and_previous_however_old_and_all_that_they_use(base):
    newest, dropped, sharing, current, previous = (
        write_release(base, age, env) for age, env in enumerate(["a", "b", "c", "c", "d"])
    )
    paths.CURRENT.symlink_to(current.path)
    paths.PREVIOUS.symlink_to(previous.path)
    (base / "being-built").mkdir()
    release.prune(spare=1)
    assert release.stored() == [newest, current, previous]
    assert not dropped.path.exists() and not sharing.path.exists()
    folders = {path.name for path in base.iterdir()} - {"releases", "current", "previous"}
    assert folders == {"a", "c", "d", "plugin0", "plugin3", "plugin4", "being-built"}


def test_every_part_decides_the_id():
    parts = [{"model": "a"}, "flags", {"A": "1"}, "unit"]
    others = [{"model": "b"}, "other flags", {"A": "2"}, "other unit"]
    ids = {release.compose(*parts[:at], others[at], *parts[at + 1 :])[0].id for at in range(4)}
    assert len(ids | {release.compose(*parts)[0].id}) == 5


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text("a é\n\t\"'\\$`%#{}"))
def test_environment_values_survive_shell_quoting_which_systemd_follows(value):
    script = release.environment_file({"VALUE": value}) + 'printf %s "$VALUE"'
    assert subprocess.check_output(["sh", "-c", script]).decode() == value


def test_a_failed_or_killed_build_is_made_again(tmp_path):
    folder = tmp_path / "build"
    with pytest.raises(ZeroDivisionError):
        build_once(folder, lambda path: (path.mkdir(), 1 / 0))
    assert not folder.exists()
    (folder / "left by a kill").mkdir(parents=True)
    build_once(folder, lambda path: path.mkdir())
    assert is_built(folder) and not (folder / "left by a kill").exists()


def test_only_the_plugins_source_decides_its_archive(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second copy"
    (first / "src/package").mkdir(parents=True)
    (first / "pyproject.toml").write_text("project")
    (first / "src/package/code.py").write_text("code")
    shutil.copytree(first, second, copy_function=shutil.copy)
    for litter in ("src/package/__pycache__/code.pyc", "src/x.egg-info/PKG-INFO", "tests/test.py"):
        (second / litter).parent.mkdir()
        (second / litter).touch()
    assert source_archive(str(first)) == source_archive(str(second))
    (second / "src/package/code.py").write_text("edit")
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(source_archive(str(second))))) as archive:
        assert archive.extractfile("source/src/package/code.py").read() == b"edit"


def test_the_journal_excerpt_keeps_a_cause_far_above_the_end():
    lines = ["noise"] * 100 + ["(Worker) torch.OutOfMemoryError: no room"] + ["traceback"] * 100
    excerpt = service.relevant_lines([*lines, "the end"]).splitlines()
    assert (excerpt[0].strip(), excerpt[-1].strip()) == (lines[100], "the end")
    assert len(excerpt) < 40
