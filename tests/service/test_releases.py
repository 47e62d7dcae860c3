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
    damaged_files,
    ensure_built,
    is_built,
)
from ansible_collections.glmserve.deploy.plugins.module_utils.common.sandbox import environment_file
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.fixture
def base(tmp_path, monkeypatch):
    for name in ("RELEASES", "CURRENT", "PREVIOUS", "SERVICE_HOME"):
        monkeypatch.setattr(paths, name, tmp_path / name.lower())
    return tmp_path


def write_release(base, age, env, proved=True):
    manifest = {"python_env": str(base / env), "plugin": str(base / f"plugin{age}")}
    manifest["agent"] = str(base / env)
    made, files = release.compose(manifest, "", {}, "")
    made.write(files)
    for build in made.builds:
        build.mkdir(exist_ok=True)
    if proved:
        (made.path / release.PROVED_MARK).touch()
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


def test_releases_that_failed_take_no_spare_slot(base):
    current = write_release(base, 0, "a")
    paths.CURRENT.symlink_to(current.path)
    for age in (1, 2):
        write_release(base, age, "b", proved=False)
    older = write_release(base, 3, "a")
    release.prune(spare=1)
    assert release.stored() == [current, older]
    assert not (base / "b").exists()


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text("a é\n\t\"'\\$`%#{}="), st.sampled_from(release.FILES), st.floats(0, 0.9))
def test_a_release_knows_when_one_of_its_files_was_cut_short(tmp_path_factory, value, name, share):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "RELEASES", tmp_path_factory.mktemp("releases"))
        made, files = release.compose({"gate": [value]}, f"{value}\n", {"A": value}, "@RELEASE@")
        made.write(files)
        assert not made.is_damaged()
        (made.path / name).write_text(files[name][: int(len(files[name]) * share)])
        assert made.is_damaged() and made.differs_from(files)
        made.write(files)
        assert not made.is_damaged()


def test_a_build_is_made_again_when_a_file_is_gone_or_changed_and_kept_if_that_fails(tmp_path):
    folder = tmp_path / "build"

    def build(path):
        (path / "a package").mkdir(parents=True)
        for name in ("one.py", "two.py"):
            (path / "a package" / name).write_text("code")

    assert ensure_built(folder, build)
    (folder / "added").touch()
    assert not ensure_built(folder, build)
    (folder / "a package/one.py").unlink()
    assert damaged_files(folder) == [folder / "a package/one.py"]
    with pytest.raises(ZeroDivisionError):
        ensure_built(folder, lambda path: 1 / 0)
    assert (folder / "a package/two.py").exists()
    assert ensure_built(folder, build) and not damaged_files(folder)
    (folder / "a package/two.py").write_text("")
    assert ensure_built(folder, build, check_mode=True) and damaged_files(folder)


def test_every_part_decides_the_id():
    parts = [{"model": "a"}, "flags", {"A": "1"}, "unit"]
    others = [{"model": "b"}, "other flags", {"A": "2"}, "other unit"]
    ids = {release.compose(*parts[:at], others[at], *parts[at + 1 :])[0].id for at in range(4)}
    assert len(ids | {release.compose(*parts)[0].id}) == 5


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text("a é\n\t\"'\\$`%#{}"))
def test_environment_values_survive_shell_quoting_which_systemd_follows(value):
    script = environment_file({"VALUE": value}) + 'printf %s "$VALUE"'
    assert subprocess.check_output(["sh", "-c", script]).decode() == value


def test_a_failed_or_killed_build_is_made_again(tmp_path):
    folder = tmp_path / "build"
    with pytest.raises(ZeroDivisionError):
        ensure_built(folder, lambda path: (path.mkdir(), 1 / 0))
    assert not folder.exists()
    (folder / "left by a kill").mkdir(parents=True)
    ensure_built(folder, lambda path: path.mkdir())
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
