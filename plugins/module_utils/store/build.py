"""Fills one model's folder: small files and headers, the plan, then the weights.

Every step finds what an earlier run left and goes on from there. The manifest is written last.
"""

from __future__ import annotations

import os
import shutil
import stat
import sys
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from ..common.records import (
    DamagedRecord,
    Record,
    hash_changed_files,
    publish,
    read_or_forget,
    require_space,
    stamp,
    write_record,
)
from ..common.refusal import gib
from ..gguf.header import CutShort
from ..gguf.merge import ForeignDest, ShardsNeeded, merge, merged_shards, receipt_path
from ..gguf.shards import Shard, check_shards
from .hub import Hub, is_genuine, partial_path
from .plan import header_bytes, plan_gguf, plan_safetensors, read_json
from .request import ANY_KEY, Request
from .sources import MANIFEST, is_weights
from .tokenizer import check_tokenizer

MERGED = "model.gguf"
DOWNLOAD_THREADS = 8
REPORT_SECONDS = 2
FIRST_HEADER_BYTES = 1 << 20
# The service's sandbox hides these, so a link into them would dangle.
HIDDEN_FROM_SERVICE = ("/tmp", "/var/tmp")

Report = Callable[[str], None]


def build(request: Request, hub: Hub, report: Report) -> Record:
    report(f"Listing and checking the files of {request.origin}")
    inputs = request.input_stamps()
    before = read_or_forget(request.record_path).get("model")
    model = _Model(request, request.files(hub), hub, report)
    plan = model.complete()
    description = {
        "id": model.folder.name,
        "path": str(model.folder),
        "format": plan["format"],
        "architecture": plan["architecture"],
        "has_mtp": plan["has_mtp"],
        "bytes": sum(file["size"] for file in model.weights.values()),
    }
    record = {"model": description, "plan": plan, "plan_key": request.plan_key, "inputs": inputs}
    write_record(request.record_path, record)
    return {**record, "changed": model.changed or before != description}


class _Model:
    def __init__(
        self, request: Request, files: dict[str, Record], hub: Hub, report: Report
    ) -> None:
        self.request, self.hub, self.report = request, hub, report
        self.weights = {name: files[name] for name in sorted(files) if is_weights(name)}
        self.support = {name: files[name] for name in files if name not in self.weights}
        self.folder = request.root / request.model_id(files)
        self.work = self.folder / ".work"
        self.merged = self.folder / MERGED
        self.merges = request.merges(files)
        self.is_gguf = next(iter(self.weights)).endswith(".gguf")
        self.from_hub = "repository" in request.source
        self.hashes = {
            **read_or_forget(self.folder / MANIFEST).get("files", {}),
            **read_or_forget(self.work / "hashes.json").get("hashes", {}),
        }
        self.changed = False

    def complete(self) -> Record:
        self.folder.mkdir(0o750, exist_ok=True)
        if self.request.group:
            shutil.chown(self.folder, group=self.request.group)
        self.work.mkdir(exist_ok=True)
        weights_key = self.request.content_key(self.weights)
        self._place(self.support, self.folder)
        self._share_weights(weights_key)
        plan = self._plan()
        self.request.check(plan)
        check_tokenizer(self.folder, self.request.flags, self.request.model.chats)
        if self.merges:
            self._merge()
        else:
            self._place(self.weights, self.folder)
        names = [*self.support, *([] if self.merges else self.weights)]
        files = {name: self.hashes[name] for name in names}
        if self.merges:
            files[MERGED] = {"stamp": stamp(self.merged)}  # its digests are in its receipt
        sources = {**self.support, **self.weights}
        manifest = {"weights_key": weights_key, "files": files, "sources": sources}
        write_record(self.folder / MANIFEST, manifest)
        shutil.rmtree(self.work)
        return plan

    def _share_weights(self, weights_key: str) -> None:
        """Hard-link weights that another model already has: a new chat template costs nothing."""
        names = [receipt_path(self.merged).name, MERGED] if self.merges else list(self.weights)
        if any((self.folder / name).exists() for name in names):
            return
        for path in self.request.root.glob(f"*-{ANY_KEY}/{MANIFEST}"):
            manifest, other = read_or_forget(path), path.parent
            if manifest.get("weights_key") == weights_key and all(
                (other / name).exists() for name in names
            ):
                for name in names:
                    os.link(other / name, self.folder / name, follow_symlinks=False)
                self.hashes = {**manifest["files"], **self.hashes}
                return

    def _plan(self) -> Record:
        """Plan on a stand-in folder, whose weights files are headers followed by holes."""
        self.report("Reading the headers and checking the loader's plan")
        stand_in = self.work / "headers"
        shutil.rmtree(stand_in, ignore_errors=True)
        stand_in.mkdir()
        for name in self.support:
            (stand_in / name).symlink_to(self.folder / name)
        if self.merges and self._is_as_recorded(MERGED):
            (stand_in / MERGED).symlink_to(self.merged)
        else:
            with ThreadPoolExecutor(DOWNLOAD_THREADS) as pool:
                list(pool.map(self._copy_header, [stand_in / name for name in self.weights]))
            if self.is_gguf:
                check_shards([Shard.read(stand_in / name) for name in self.weights])
        config = read_json(self.folder / "config.json")
        if self.is_gguf:
            plan = plan_gguf(stand_in, sys.executable, self.request.plugin_path, self.request.ranks)
        else:
            plan = plan_safetensors(stand_in, list(self.weights), self.request.ranks)
        plan["architecture"] = (config.get("architectures") or [""])[0]
        plan["format"] = "gguf" if self.is_gguf else "safetensors"
        plan["context"] = config.get("max_position_embeddings")
        return plan

    def _is_as_recorded(self, name: str) -> bool:
        return name in self.hashes and stamp(self.folder / name) == self.hashes[name]["stamp"]

    def _copy_header(self, target: Path) -> None:
        file = self.weights[target.name]
        local = self.folder / target.name if self._is_as_recorded(target.name) else file.get("path")
        size = FIRST_HEADER_BYTES
        while True:
            size = min(size, file["size"])
            if local:
                with Path(local).open("rb") as source:
                    start = source.read(size)
            else:
                start = self.hub.read_start(file, size) if size else b""
            try:
                target.write_bytes(start[: header_bytes(start, target.name)])
                os.truncate(target, file["size"])
                return
            except CutShort:
                if size == file["size"]:
                    raise
                size *= 4

    def _merge(self) -> None:
        try:
            self._merge_shards()
        except (ShardsNeeded, ForeignDest, DamagedRecord):  # in the store, each means damage
            self.report(f"{self.merged} is damaged; fetching it again")
            self.merged.unlink(missing_ok=True)
            receipt_path(self.merged).unlink(missing_ok=True)
            self._merge_shards()

    def _merge_shards(self) -> None:
        name, first = next(iter(self.weights.items()))
        if self.from_hub:
            done = merged_shards(self.merged)
            needed = {name: file for name, file in self.weights.items() if name not in done}
            spare = max((file["size"] for file in needed.values()), default=0)
            self._place(needed, self.work, spare)
        source = self.work / name if self.from_hub else Path(first["path"])
        outcome = merge(source, self.merged, consume=self.from_hub, report=self.report)
        self.changed |= outcome.changed

    def _place(self, files: dict[str, Record], folder: Path, spare: int = 0) -> None:
        """Make each file stand in `folder` with the listed digest."""
        present = [folder / name for name in files if (folder / name).exists()]
        hash_changed_files(present, self.hashes)
        intact = {
            path.name
            for path in present
            if is_genuine(files[path.name], path, self.hashes[path.name]["sha256"])
        }
        missing = {folder / name: file for name, file in files.items() if name not in intact}
        self.changed |= bool(missing)
        for path in missing:
            path.unlink(missing_ok=True)
        downloads = {path: file for path, file in missing.items() if "repository" in file}
        copies = {
            path: file
            for path, file in missing.items()
            if "path" in file and not (is_weights(path.name) and _link(Path(file["path"]), path))
        }
        needed = sum(file["size"] for file in [*downloads.values(), *copies.values()])
        require_space(folder, needed - sum(map(_arrived, downloads)) + spare, "the model")
        for path, file in copies.items():
            self.report(f"Copying {file['path']}")
            shutil.copyfile(file["path"], partial_path(path))
            publish(partial_path(path), path)
        for path, file in missing.items():
            if "path" in file:
                self.hashes[path.name] = {"stamp": stamp(path), "sha256": file["sha256"]}
        self._download(downloads)

    def _download(self, files: dict[Path, Record]) -> None:
        total = sum(file["size"] for file in files.values())
        started, resumed = time.monotonic(), sum(map(_arrived, files))
        with ThreadPoolExecutor(DOWNLOAD_THREADS) as pool:
            pending = {pool.submit(self.hub.download, files[path], path): path for path in files}
            try:
                while pending:
                    for future in wait(pending, REPORT_SECONDS, FIRST_EXCEPTION).done:
                        self.hashes[pending.pop(future).name] = future.result()
                        write_record(self.work / "hashes.json", {"hashes": self.hashes})
                    arrived = sum(map(_arrived, files))
                    rate = (arrived - resumed) / (time.monotonic() - started)
                    left = f", {(total - arrived) / rate / 60:.0f} min left" if rate > 0 else ""
                    self.report(
                        f"Downloaded {gib(arrived)} of {gib(total)} at {rate / 1e6:.0f} MB/s{left}"
                    )
            except Exception:
                self.hub.stopping.set()
                pool.shutdown(cancel_futures=True)
                raise


def _arrived(path: Path) -> int:
    return (stamp(partial_path(path)) or stamp(path) or [0])[0]


def _link(source: Path, target: Path) -> bool:
    """Link to a user's file where the service could read it; it must be copied otherwise."""
    source = source.resolve()
    if not source.stat().st_mode & stat.S_IROTH:
        return False
    with suppress(OSError):
        os.link(source, target)
        return True
    if all(
        parent.stat().st_mode & stat.S_IXOTH and str(parent) not in HIDDEN_FROM_SERVICE
        for parent in source.parents
    ):
        target.symlink_to(source)
        return True
    return False
