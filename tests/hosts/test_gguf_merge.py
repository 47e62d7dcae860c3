import errno
import hashlib
import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import gguf
import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import Refusal
from ansible_collections.glmserve.deploy.plugins.module_utils.gguf.merge import merge, receipt_path
from hypothesis import given, settings
from hypothesis import strategies as st

from testbed.gguf_files import random_tensors, write_gguf


class Model:
    """A model written twice: whole, and in shards."""

    def __init__(self, folder, tensors=None, per_shard=2, empty_first=False, **options):
        tensors = tensors or random_tensors(6)
        (self.whole,) = write_gguf(folder / "whole.gguf", tensors, **options)
        self.shards = write_gguf(
            folder / "my shards/m.gguf", tensors, per_shard, empty_first=empty_first, **options
        )
        self.dest = folder / "my shards/merged.gguf"
        self.checksums = {s.name: hashlib.sha256(s.read_bytes()).hexdigest() for s in self.shards}

    def merge(self, **options):
        return merge(self.shards[0], self.dest, **options).changed

    def is_merged(self):
        return self.dest.read_bytes() == self.whole.read_bytes()

    def files(self):
        return {p.name: (p.read_bytes(), p.stat().st_mtime_ns) for p in self.dest.parent.iterdir()}


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path)


def touch(path):
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))


def flip_data(path):
    data, before = bytearray(path.read_bytes()), path.stat().st_mtime_ns
    data[gguf.GGUFReader(path).tensors[-1].data_offset] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(0, before + 10**9))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    count=st.integers(2, 9),
    seed=st.integers(0, 1000),
    alignment=st.sampled_from([None, 1, 8, 16, 32, 64, 128, 4096, 65536]),
    empty_first=st.booleans(),
    consume=st.booleans(),
    rows=st.sampled_from([5, 100]),
    data=st.data(),
)
def test_output_is_the_unsplit_original(
    tmp_path_factory, count, seed, alignment, empty_first, consume, rows, data
):
    per_shard, tensors = data.draw(st.integers(1, count - 1)), random_tensors(count, seed, rows)
    model = Model(
        tmp_path_factory.mktemp("m"), tensors, per_shard, empty_first, alignment=alignment
    )
    assert model.merge(consume=consume)
    assert model.is_merged()
    assert [shard.exists() for shard in model.shards] == [not consume] * len(model.shards)
    assert not model.merge(consume=consume)


@pytest.mark.parametrize("alignment", [None, 8, 64, 4096])
@pytest.mark.parametrize("first", [[], ["--no-tensor-first-split"]])
def test_merges_what_llama_cpp_split(tmp_path, llama, alignment, first):
    (whole,) = write_gguf(tmp_path / "whole.gguf", random_tensors(7), alignment=alignment)
    llama("llama-gguf-split", "--split-max-tensors", "3", *first, whole, tmp_path / "m")
    merge(min(tmp_path.glob("m-*")), tmp_path / "merged.gguf")
    assert (tmp_path / "merged.gguf").read_bytes() == whole.read_bytes()


def test_llama_cpp_runs_a_merged_glm(tmp_path, llama, tiny_glm):
    dest = tmp_path / "merged.gguf"
    assert merge(min(tiny_glm.glob("*.gguf")), dest).changed
    result = llama(
        "llama-bench", "-m", dest, "-p", "4", "-n", "0", "-r", "1", "-t", "1", "-o", "json"
    )
    assert json.loads(result.stdout)[0]["n_prompt"] == 4


@pytest.mark.parametrize("count", [None, 0, 1])
def test_a_whole_file_needs_no_merge(tmp_path, count):
    source = tmp_path / "m-00001-of-00003.gguf"
    writer = gguf.GGUFWriter(source, "glm-dsa")
    if count is not None:
        writer.add_uint16("split.count", count)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert merge(source, tmp_path / "merged.gguf", consume=True) == (source, False)
    assert list(tmp_path.iterdir()) == [source]


def test_a_truncated_whole_file_is_refused(model):
    os.truncate(model.whole, model.whole.stat().st_size - 40)
    with pytest.raises(Refusal, match=r"whole\.gguf is truncated"):
        merge(model.whole, model.dest)


def other_model(model, count, index):
    return Model(model.whole.parent / "other", random_tensors(count, seed=1)).shards[index]


FAULTS = {
    "is missing": lambda m: m.shards[1].unlink(),
    "is truncated: it has": lambda m: os.truncate(m.shards[1], m.shards[1].stat().st_size - 1),
    "is truncated inside its header": lambda m: os.truncate(m.shards[1], 50),
    "is truncated: it is empty": lambda m: os.truncate(m.shards[1], 0),
    "is too long": lambda m: os.truncate(m.shards[1], 1 << 20),
    "is a repeated": lambda m: shutil.copy(m.shards[2], m.shards[1]),
    "belongs to another .* one of 4 files": lambda m: shutil.copy(
        other_model(m, 8, 1), m.shards[1]
    ),
    "belongs to another .*tensors.count": lambda m: shutil.copy(other_model(m, 5, 1), m.shards[1]),
    "belongs to another .* repeats tensor": lambda m: m.shards[1].write_bytes(
        m.shards[1].read_bytes().replace(b"blk.2.", b"blk.0.")
    ),
    "has a checksum mismatch": lambda m: flip_data(m.shards[1]),
    "has a checksum mismatch:": lambda m: shutil.copy(other_model(m, 6, 1), m.shards[1]),
    "is an HTML page": lambda m: m.shards[1].write_text("\n<!DOCTYPE html><p>Sign in"),
    "is a Git LFS pointer": lambda m: m.shards[1].write_text("version https://git-lfs.example/v1"),
    "is not a GGUF file": lambda m: m.shards[1].write_bytes(bytes(100)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_shard_is_named_and_nothing_is_touched(model, cause):
    FAULTS[cause](model)
    before = model.files()
    with pytest.raises(Refusal, match=f"m-00002-of-00003.gguf {cause}"):
        model.merge(checksums=model.checksums, consume=True)
    assert model.files() == before


def test_a_shard_under_a_plain_name_is_refused(model):
    renamed = model.shards[0].rename(model.dest.with_name("model.gguf"))
    with pytest.raises(Refusal, match="one of 3 shards"):
        merge(renamed, model.dest)


def test_checksums_must_cover_every_shard_and_may_be_spelled_freely(model):
    spelled = {f"Q4/{name}": f"SHA256:{digest.upper()}" for name, digest in model.checksums.items()}
    with pytest.raises(Refusal, match="no entry for m-00003"):
        model.merge(checksums=dict(list(spelled.items())[:2]))
    assert model.merge(checksums=spelled)


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_dest_may_not_be_an_input(model, link):
    if link:
        link(model.shards[1], model.dest)
    with pytest.raises(Refusal, match="one of the inputs, m-00002"):
        merge(model.shards[0], model.dest if link else model.shards[1])


@pytest.mark.parametrize("merged_before", [False, True])
def test_someone_elses_file_is_left_alone(model, merged_before):
    if merged_before:
        model.merge()
    model.dest.write_text("my notes")
    with pytest.raises(Refusal, match="not a merge of these shards"):
        model.merge()
    assert model.dest.read_text() == "my notes"


def test_another_model_of_the_same_layout_is_left_alone(model):
    shutil.copy(model.whole, model.dest)
    flip_data(model.dest)
    with pytest.raises(Refusal, match="not a merge of these shards"):
        model.merge()


def test_an_identical_file_is_adopted(model):
    shutil.copy(model.whole, model.dest)
    assert not model.merge()
    assert model.merge(consume=True)
    assert model.is_merged()


def test_too_little_disk_is_refused_and_consume_needs_only_one_more_shard(tmp_path, monkeypatch):
    model = Model(tmp_path, random_tensors(20, rows=500))
    free = max(shard.stat().st_size for shard in model.shards) + 4096
    usage = shutil.disk_usage(tmp_path)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(Refusal, match="Too little disk"):
        model.merge()

    peaks = []

    def measure(number):
        peaks.append(sum(path.stat().st_blocks * 512 for path in model.dest.parent.iterdir()))

    monkeypatch.setattr(os, "fdatasync", measure)
    assert model.merge(consume=True)
    assert max(peaks) <= model.whole.stat().st_size + 2 * free


def test_check_mode_tells_the_truth_and_writes_nothing(model):
    for expected in (True, False):
        before = model.files()
        assert model.merge(check_mode=True, checksums=model.checksums) == expected
        assert model.merge(check_mode=True, consume=True)
        assert model.files() == before
        model.merge()


def test_an_unchanged_rerun_reads_no_tensor_data(tmp_path):
    def bytes_read():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    model = Model(tmp_path, random_tensors(6, rows=20000))
    model.merge(checksums=model.checksums)
    assert model.is_merged()
    for path in [*model.shards, model.dest]:  # what is read now could only be found wrong
        status = path.stat()
        path.write_bytes(bytes(status.st_size))
        os.utime(path, ns=(0, status.st_mtime_ns))
    before = bytes_read()
    assert not model.merge(checksums=model.checksums)
    assert bytes_read() - before < 20_000


@pytest.mark.parametrize("consume", [False, True])
def test_touched_files_are_checked_and_kept(model, consume):
    model.merge(consume=consume, checksums=model.checksums)
    for path in model.dest.parent.glob("*.gguf"):
        touch(path)
    inode = model.dest.stat().st_ino
    assert not model.merge(consume=consume, checksums=model.checksums)
    assert model.dest.stat().st_ino == inode


def test_a_damaged_output_is_merged_again(model):
    model.merge()
    flip_data(model.dest)
    assert model.merge()
    assert model.is_merged()


def test_a_damaged_output_whose_shards_are_consumed_is_refused(model):
    model.merge(consume=True)
    flip_data(model.dest)
    with pytest.raises(Refusal, match="has changed since it was merged"):
        model.merge(consume=True)


def test_changed_shards_replace_the_earlier_output(tmp_path):
    Model(tmp_path).merge()
    model = Model(tmp_path, random_tensors(6, seed=5))
    assert model.merge()
    assert model.is_merged()
    flip_data(model.shards[2])
    flip_data(model.whole)
    assert model.merge()
    assert model.is_merged()


def test_a_receipt_from_a_newer_release_is_refused(model):
    receipt_path(model.dest).write_text('{"format": 2}')
    with pytest.raises(Refusal, match="newer release"):
        model.merge()


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def merge_until(step, fault, model, **options):
    """Merge in a child that meets `fault` at its nth write to disk. True if it finished first."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    steps = itertools.count()

    def guard(function):
        return lambda *args, **named: fault() if next(steps) == step else function(*args, **named)

    try:
        for name in ("pwrite", "fsync", "fdatasync", "truncate", "replace", "unlink"):
            setattr(os, name, guard(getattr(os, name)))
        model.merge(**options)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("fault", [kill, fill_disk])
@pytest.mark.parametrize("consume", [False, True])
@pytest.mark.parametrize("replacing", [False, True])
def test_a_crash_at_any_step_loses_nothing(tmp_path, monkeypatch, fault, consume, replacing):
    for name in ("fsync", "fdatasync"):  # a kill loses no page cache, and these are the test's time
        monkeypatch.setattr(os, name, lambda number: None)
    for step in itertools.count():
        folder, whole_files = tmp_path / str(step), []
        if replacing:
            old = Model(folder, random_tensors(6, seed=9))
            old.merge()
            whole_files.append(old.whole.read_bytes())
        model = Model(folder)
        whole_files.append(model.whole.read_bytes())
        options = {"consume": consume, "checksums": model.checksums}
        shards = {name: file for name, file in model.files().items() if name.startswith("m-")}
        finished = merge_until(step, fault, model, **options)
        assert not model.dest.exists() or model.dest.read_bytes() in whole_files
        assert consume or shards.items() <= model.files().items()
        model.merge(**options)
        assert model.is_merged()
        assert not model.merge(**options)
        assert not list(model.dest.parent.glob(".*.partial"))
        if finished:
            break
    assert step > 15


def test_a_rerun_copies_only_what_is_left(model):
    def stop_at_third(message):
        if "m-00003" in message:
            fill_disk()

    with pytest.raises(OSError, match="No space"):
        model.merge(report=stop_at_third)
    messages = []
    model.merge(report=messages.append)
    assert messages == ["Merging m-00003-of-00003.gguf"]
    assert model.is_merged()


def test_the_module_reports_changes_truthfully(model, play):
    task = {"glmserve.deploy.gguf_merge": {"src": str(model.shards[0]), "dest": str(model.dest)}}
    tasks = [
        {**task, "check_mode": True, "register": "checked"},
        {**task, "register": "first"},
        {**task, "register": "second"},
        {"assert": {"that": ["checked is changed", "first is changed", "second is not changed"]}},
    ]
    play({"tasks": tasks})
    assert model.is_merged()
