import struct
from contextlib import suppress

import gguf
import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import Refusal
from ansible_collections.glmserve.deploy.plugins.module_utils.gguf.header import (
    BLOCKS,
    CutShort,
    parse_header,
    read_header,
)
from ansible_collections.glmserve.deploy.plugins.module_utils.gguf.merge import merge
from hypothesis import given, settings
from hypothesis import strategies as st

from testbed.gguf_files import random_tensors, write_gguf


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("header") / "a.gguf", random_tensors(4))[0]


def test_block_sizes_are_the_gguf_packages():
    assert {int(kind): sizes for kind, sizes in gguf.GGML_QUANT_SIZES.items()} == BLOCKS


@pytest.mark.parametrize("seed", range(5))
def test_reads_what_the_gguf_package_reads(tmp_path, seed):
    (path,) = write_gguf(tmp_path / "a.gguf", random_tensors(30, seed), alignment=8 << seed)
    header, reader = read_header(path), gguf.GGUFReader(path)
    assert header.alignment == reader.alignment
    assert [key.decode() for key in header.entries] == list(reader.fields)[3:]
    assert [(t.name.decode(), t.offset + reader.data_offset, t.size) for t in header.tensors] == [
        (t.name, t.data_offset, t.n_bytes) for t in reader.tensors
    ]


def test_arrays_of_arrays_and_long_keys_are_merged_as_they_are(tmp_path):
    tensors = random_tensors(6)
    (whole,) = write_gguf(tmp_path / "whole.gguf", tensors, nested=True)
    first, *_ = write_gguf(tmp_path / "split/a.gguf", tensors, per_shard=2, nested=True)
    assert merge(first, tmp_path / "merged.gguf").path.read_bytes() == whole.read_bytes()


def test_every_prefix_of_a_header_is_cut_short(sample):
    data = sample.read_bytes()
    for size in range(read_header(sample).end):
        with pytest.raises(CutShort):
            parse_header(data[:size], "a.gguf")


def key(kind, value):
    return struct.pack("<4sIQQQcI", b"GGUF", 3, 0, 1, 1, b"k", kind) + value


@pytest.mark.parametrize(
    "data",
    [
        struct.pack("<4sIQQ", b"GGUF", 3, 2**60, 0),
        struct.pack("<4sIQQ", b"GGUF", 3, 0, 2**60),
        struct.pack("<4sIQQQ", b"GGUF", 3, 0, 1, 2**60),
        key(8, struct.pack("<Q", 2**60)),
        key(9, struct.pack("<IQ", 8, 2**60)),
        key(9, struct.pack("<IQ", 6, 2**60)),
        key(9, struct.pack("<IQ", 9, 2**60)),
        key(9, struct.pack("<IQ", 9, 1) * 2000),
        struct.pack("<4sIQQQcI", b"GGUF", 3, 1, 0, 1, b"t", 2**30),
        struct.pack("<4sIQQQcIQQIQ", b"GGUF", 3, 1, 0, 1, b"t", 2, 2**40, 2**40, 0, 0),
    ],
)
def test_absurd_sizes_are_refused(data):
    with pytest.raises(Refusal, match=r"a\.gguf .*absurd"):
        parse_header(data, "a.gguf")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(edits=st.lists(st.tuples(st.integers(0, 450), st.binary(min_size=1, max_size=8))))
def test_any_damage_is_read_or_refused(sample, edits):
    data = bytearray(sample.read_bytes())
    for position, replacement in edits:
        data[position : position + len(replacement)] = replacement
    with suppress(Refusal):
        assert parse_header(bytes(data), "a.gguf").end <= len(data)
