"""Merges shards so that no crash loses data or leaves a broken file under the final name.

The output grows under a hidden name. A receipt beside it records the layout and which shards are
durably in it; a shard is only ever removed after the receipt says so. The receipt stays after the
rename, and is how a later run knows the file as its own without reading it.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..common.records import (
    Record,
    hash_changed_files,
    locked,
    publish,
    read_record,
    require_space,
    sha256,
    stamp,
    sync,
    write_record,
)
from ..common.refusal import Refusal
from .copy import copy_runs, holds_runs
from .shards import Run, Shard, check_shards, sibling_paths, whole_header


class ShardsNeeded(Refusal):
    """The output is lost or damaged, and so are shards that it was made from."""


class ForeignDest(Refusal):
    """The final name is taken by a file that is not the output."""


class Outcome(NamedTuple):
    path: Path
    changed: bool


def receipt_path(dest: Path) -> Path:
    return dest.with_name(f".{dest.name}.receipt")


def merged_shards(dest: Path) -> set[str]:
    """The shards that a merge into `dest` no longer needs."""
    return {
        part["name"] for part in read_record(receipt_path(dest)).get("parts", []) if part["stamp"]
    }


def merge(
    src: Path,
    dest: Path,
    checksums: Mapping[str, str] | None = None,
    consume: bool = False,
    check_mode: bool = False,
    report: Callable[[str], None] = lambda message: None,
) -> Outcome:
    if not dest.parent.is_dir():
        raise Refusal(f"The folder of dest, {dest.parent}, does not exist. Create it.")
    with nullcontext() if check_mode else locked(dest.parent):
        return _Merge(src, dest, consume, check_mode, report).run(checksums or {})


class _Merge:
    def __init__(
        self, src: Path, dest: Path, consume: bool, check_mode: bool, report: Callable[[str], None]
    ) -> None:
        self.dest, self.consume, self.check_mode, self.report = dest, consume, check_mode, report
        self.partial = dest.with_name(f".{dest.name}.partial")
        self.receipt = read_record(receipt_path(dest))
        self.saved = read_record(receipt_path(dest))
        self.read = cache(Shard.read)
        # A whole file may have kept a shard's name.
        unknown = src.is_file() and src.name not in merged_shards(dest)
        whole = unknown and self.read(src).header.shard_count == 1
        self.paths = [src] if whole else sibling_paths(src)
        self.stamps = {path: stamp(path) for path in self.paths}
        self.header = b""

    def run(self, checksums: Mapping[str, str]) -> Outcome:
        if len(self.paths) == 1:
            check_shards([self.read(self.paths[0])])
            self._verify(checksums)
            if checksums:
                self._save()
            return Outcome(self.paths[0], False)
        self._check_dest()
        previous = self.receipt
        if not self._untouched():
            self._plan()
        self._verify(checksums)
        complete = self._dest_is_complete(previous)
        if not complete:
            self._build()
        freed = [self._free(path, part, self.dest) for path, part in self._parts()]
        self._save()
        return Outcome(self.dest, not complete or any(freed))

    def _parts(self) -> list[tuple[Path, Record]]:
        return [(self.paths[0].with_name(part["name"]), part) for part in self.receipt["parts"]]

    def _save(self) -> None:
        if not self.check_mode and self.receipt != self.saved:
            write_record(receipt_path(self.dest), self.receipt)
            self.saved = read_record(receipt_path(self.dest))

    def _check_dest(self) -> None:
        for path in self.paths:
            same_name = path.resolve() == self.dest.resolve()
            if same_name or (path.exists() and self.dest.exists() and path.samefile(self.dest)):
                raise Refusal(f"dest is one of the inputs, {path.name}. Choose another name.")
        if self.dest.is_symlink() or (self.dest.exists() and not self.dest.is_file()):
            raise Refusal(f"dest, {self.dest}, is a folder or a link. Give the new file's name.")

    def _untouched(self) -> bool:
        """Whether the receipt is for these shards, and each is as it was merged or is gone."""
        parts = self.receipt.get("parts", [])
        return (
            [part["name"] for part in parts] == [path.name for path in self.paths]
            and self.dest.exists()
            and stamp(self.dest) == self.receipt["stamp"]
            and all(self.stamps[path] in (None, part["stamp"]) for path, part in self._parts())
        )

    def _plan(self) -> None:
        """Lay the output out from the headers, or from the receipt where shards are gone."""
        gone = {path.name for path in self.paths if self.stamps[path] is None}
        if gone and gone <= merged_shards(self.dest):
            for path, part in self._parts():
                if path.name not in gone and _identity(self.read(path)) != part["identity"]:
                    raise Refusal(
                        f"{path.name} is truncated or foreign: it is not the shard that this "
                        "merge began with. Download it again."
                    )
            return
        shards = [self.read(path) for path in self.paths]
        shard_alignment, alignment = check_shards(shards), shards[0].header.alignment
        self.header = whole_header(shards)
        parts, position = [], len(self.header)
        for shard in shards:
            end = position + shard.data_bytes(alignment)
            runs = shard.runs(shard_alignment, alignment, position)
            parts.append(
                {
                    "name": shard.path.name,
                    "identity": _identity(shard),
                    "runs": [list(run) for run in runs],
                    "span": [position, end],
                    "stamp": None,  # the shard's, once it is durably in the output
                }
            )
            position = end
        header = [len(self.header), hashlib.sha256(self.header).hexdigest()]
        known = [[part["name"], part["identity"]] for part in self.receipt.get("parts", [])]
        if known != [[part["name"], part["identity"]] for part in parts]:
            self.receipt = {
                "header": header,
                "size": position,
                "parts": parts,
                "stamp": None,  # the finished output's
                "hashes": self.receipt.get("hashes", {}),
            }

    def _verify(self, checksums: Mapping[str, str]) -> None:
        if not checksums:
            return
        expected = {
            Path(name).name: str(digest).strip().lower().removeprefix("sha256:")
            for name, digest in checksums.items()
        }
        for path in self.paths:
            if path.name not in expected:
                raise Refusal(f"checksums has no entry for {path.name}. Add it.")
        hashes = self.receipt.setdefault("hashes", {})
        hash_changed_files([path for path in self.paths if self.stamps[path]], hashes)
        for path in self.paths:
            if path.name not in hashes:
                raise ShardsNeeded(
                    f"{path.name} was merged without a checksum and is gone, so it cannot be "
                    "checked now. Leave out checksums, or download the shards again."
                )
            if (found := hashes[path.name]["sha256"]) != expected[path.name]:
                raise Refusal(
                    f"{path.name} has a checksum mismatch: its SHA-256 is {found}, not "
                    f"{expected[path.name]}. Download it again."
                )

    def _has_header(self, output: Path) -> bool:
        size, digest = self.receipt["header"]
        return (
            output.is_file()
            and output.stat().st_size == self.receipt["size"]
            and sha256(output, 0, size) == digest
        )

    def _dest_is_complete(self, previous: Record) -> bool:
        """Whether dest already is the output. Refuses a dest that this module did not write."""
        found = stamp(self.dest)
        if found is None:
            return False
        if found == previous.get("replaces"):
            self.receipt["replaces"] = found
            return False
        unchanged = found == self.receipt["stamp"]
        same_layout = unchanged or self._has_header(self.dest)
        if same_layout and all(self._holds(path, part, unchanged) for path, part in self._parts()):
            self.receipt["stamp"] = found
            for path, part in self._parts():
                if self.stamps[path] not in (None, part["stamp"]):
                    part.update(stamp=self.stamps[path], sha256=None)
            return True
        damaged = same_layout and self.receipt["stamp"]
        if not damaged and found != previous.get("stamp"):
            raise ForeignDest(
                f"dest, {self.dest}, exists and is not a merge of these shards, so it is left "
                "alone. Remove it, or choose another name."
            )
        self.receipt["replaces"] = found
        return False

    def _holds(self, path: Path, part: Record, dest_unchanged: bool) -> bool:
        if dest_unchanged and self.stamps[path] in (None, part["stamp"]):
            return True
        self.report(f"Checking {self.dest.name} against {path.name}")
        if self.stamps[path]:
            return holds_runs(path, self.dest, [Run(*run) for run in part["runs"]])
        return bool(part.get("sha256")) and sha256(self.dest, *part["span"]) == part["sha256"]

    def _build(self) -> None:
        resuming = self._has_header(self.partial)
        pending = [
            (path, part)
            for path, part in self._parts()
            if not (resuming and self.stamps[path] in (None, part["stamp"]))
        ]
        gone = [path.name for path, _ in pending if not self.stamps[path]]
        if gone:
            raise ShardsNeeded(
                f"{self.dest} is missing or has changed since it was merged, and {gone[0]} is "
                "missing too. Download the shards again."
            )
        require_space(self.dest.parent, self._peak_bytes(pending), f"merging {self.dest.name}")
        if self.check_mode:
            return
        for _, part in pending:
            part.update(stamp=None, sha256=None)
        self.receipt["stamp"] = None
        self._save()
        if not resuming:
            self.partial.unlink(missing_ok=True)
            self.partial.write_bytes(self.header)
            os.truncate(self.partial, self.receipt["size"])  # a hole: it takes no disk yet
            sync(self.partial)
        for path, part in self._parts():
            if not part["stamp"]:
                self.report(f"Merging {path.name}")
                copy_runs(path, self.partial, [Run(*run) for run in part["runs"]])
                if stamp(path) != self.stamps[path]:
                    raise Refusal(f"{path.name} changed during the merge. Run again.")
                part["stamp"] = self.stamps[path]
                self._save()
            self._free(path, part, self.partial)
        if not self._has_header(self.partial):
            raise Refusal(f"{self.partial} does not read back as written. Check the disk.")
        self.receipt["stamp"] = stamp(self.partial)
        self._save()
        publish(self.partial, self.dest)
        self.receipt.pop("replaces", None)

    def _peak_bytes(self, pending: list[tuple[Path, Record]]) -> int:
        device = self.dest.parent.stat().st_dev
        peak = used = len(self.header)
        for path, part in pending:
            used += part["span"][1] - part["span"][0]
            peak = max(peak, used)
            status = path.lstat()  # removing a link frees nothing
            if self.consume and status.st_dev == device and status.st_nlink == 1:
                used -= status.st_size
        return peak

    def _free(self, path: Path, part: Record, output: Path) -> bool:
        """Remove a merged shard, keeping a digest that can vouch for its bytes from now on."""
        if not (self.consume and path.exists()):
            return False
        if not self.check_mode:
            with ThreadPoolExecutor(1) as pool:
                digest = pool.submit(sha256, output, *part["span"])
                intact = holds_runs(path, output, [Run(*run) for run in part["runs"]])
            if not intact:
                part["stamp"] = None
                self._save()
                raise Refusal(f"The copy of {path.name} reads back changed. Check the disk.")
            part["sha256"] = digest.result()
            sync(output)
            self._save()
            path.unlink()
        return True


def _identity(shard: Shard) -> str:
    return f"{shard.size}:{sha256(shard.path, 0, shard.header.end)}"
