"""What a profile asks the store for, and what that came to on this host."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ..common.records import (
    Record,
    hash_changed_files,
    read_or_forget,
    read_record,
    sha256,
    short_hash,
    stamp,
    write_record,
)
from ..common.refusal import GIB, Refusal
from ..spec import Model
from .fit import check_fit
from .hub import Hub
from .sources import MANIFEST, cache_digest, choose_support, choose_weights, is_weights, list_folder
from .stages import balanced, can_balance

STATE = ".state"
PLAN_VERSION = 3  # a plan of another version is made again, from the headers
PLANNER = ("gguf/*.py", "weights/*.py", "support.*")  # in the plugin
ANY_KEY = "[0-9a-f]" * 12  # the store may share its folder with other people's files
LARGEST_SHARD_BYTES = 50 * 10**9  # where publishers split


@dataclass
class Request:
    model: Model
    ranks: int = 1
    flags: Record = field(default_factory=dict)
    gpu_bytes: int | None = None
    plugin_path: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        self.root = Path(self.model.store)
        self.source, self.config_source = self.model.source, self.model.config_source
        self.merge = self.model.merge

    def check(self, plan: Record) -> None:
        """Refuse a model that these flags cannot serve, or that does not fit."""
        kinds = (plan["format"], plan["architecture"])
        if found := [line for kind in kinds for line in self.model.conflicts.get(kind, [])]:
            raise Refusal("\n".join(found))
        check_fit(plan, self.flags, self.gpu_bytes, self.model.partition)

    def described(self, record: Record) -> Record:
        """The model for a release, with the number of layers that each pipeline stage gets."""
        plan = record["plan"]
        partition = balanced(plan, self.flags) if can_balance(plan, self.flags) else None
        return record["model"] | {"partition": partition}

    @property
    def origin(self) -> str:
        return str(self.source.get("repository") or self.source["path"])

    @property
    def name(self) -> str:
        name = re.sub(r"[^a-z0-9.]+", "-", PurePosixPath(self.origin).name.lower())
        return name.strip(".-")[:40] or "model"

    @property
    def plan_key(self) -> str:
        """A plugin that has changed only elsewhere would make the same plan."""
        package = Path(self.plugin_path or "/nonexistent", "sparse_backend")
        planner = [sha256(path) for pattern in PLANNER for path in sorted(package.glob(pattern))]
        return short_hash([PLAN_VERSION, planner, sys.executable, self.ranks])

    @property
    def record_path(self) -> Path:
        """Where the store remembers which model this request came to, and its plan."""
        key = short_hash([_essence(self.source), _essence(self.config_source), self.merge])
        return self.root / STATE / f"request-{key}.json"

    def current(self) -> Record | None:
        """The request's record, if no size or modification time has changed since it was met."""
        record = read_or_forget(self.record_path)
        if record.get("plan_key") != self.plan_key or record["inputs"] != self.input_stamps():
            return None
        folder = self.root / record["model"]["id"]
        files = read_or_forget(folder / MANIFEST).get("files", {})
        intact = files and all(stamp(folder / name) == files[name]["stamp"] for name in files)
        return record if intact else None

    def bytes_to_store(self) -> int:
        """The disk still needed, as far as can be told without asking the Hub."""
        if "path" in self.source:
            shards = [each for name, each in self.input_stamps().items() if name.endswith(".gguf")]
            merging = self.merge and len(shards) > 1
            size = sum(each[0] for each in shards if each) if merging else 0
        else:
            size = int(self.source.get("size_gib", 0) * GIB)
            if self.merge and any(name.endswith(".gguf") for name in self.source.get("files", [])):
                size += min(size // 2, LARGEST_SHARD_BYTES)
        if self.record_path.exists():
            return 0
        stored = (
            path.lstat().st_blocks * 512 for path in self.root.glob(f"{self.name}-{ANY_KEY}/**/*")
        )
        return max(0, size - sum(stored))

    def input_stamps(self) -> Record:
        folders = [each for each in (self.source, self.config_source) if each and "path" in each]
        paths = [
            Path(folder["path"], name)
            for folder in folders
            for name in self._choose(folder, list_folder(Path(folder["path"]), folder.get("files")))
        ]
        return {str(path): stamp(path) for path in paths}

    def files(self, hub: Hub) -> dict[str, Record]:
        """Each file of the model by its name in the store: where it is, its size and digest."""
        files = self._list(self.source, hub)
        if self.config_source:
            extra = self._list(self.config_source, hub)
            # An index describes the other repository's weights, not these.
            files.update({name: extra[name] for name in extra if not name.endswith(".index.json")})
        if "config.json" not in files:
            raise Refusal(
                f"No config.json was found for {self.origin}. In the model's profile, set "
                "config_source to the repository or folder of the original model."
            )
        return files

    def model_id(self, files: dict[str, Record]) -> str:
        return f"{self.name}-{self.content_key(files)}"

    def content_key(self, files: dict[str, Record]) -> str:
        digests = {name: file["sha256"] or file["blob"] for name, file in files.items()}
        return short_hash([digests, self.merges(files)])

    def merges(self, files: dict[str, Record]) -> bool:
        return self.merge and sum(name.endswith(".gguf") for name in files) > 1

    def _choose(self, source: Record, names: list[str]) -> list[str]:
        if source is not self.source:
            return choose_support(names, [])
        weights = choose_weights(names, source.get("files"), self.origin)
        return choose_support(names, weights) + weights

    def _list(self, source: Record, hub: Hub) -> dict[str, Record]:
        files = self._list_folder(source) if "path" in source else self._list_hub(source, hub)
        return {PurePosixPath(file["name"]).name: file for file in files}

    def _list_hub(self, source: Record, hub: Hub) -> list[Record]:
        """A revision is resolved once on a host, so that no rerun changes the weights."""
        repository, revision = source["repository"], source.get("revision", "main")
        path = self.root / STATE / f"revision-{short_hash([repository, revision])}.json"
        if not (pin := read_record(path)):
            pin = {"repository": repository, "revision": revision}
            pin.update(hub.resolve(repository, revision))
            self._choose(source, list(pin["files"]))  # do not pin a commit that lacks the model
            write_record(path, pin)
        return [
            {"name": name, "repository": repository, "commit": pin["commit"], **pin["files"][name]}
            for name in self._choose(source, list(pin["files"]))
        ]

    def _list_folder(self, source: Record) -> list[Record]:
        folder = Path(source["path"])
        names = self._choose(source, list_folder(folder, source.get("files")))
        paths = list({path.name: path for path in (folder / name for name in names)}.values())
        for path in paths:
            if not path.is_file():
                raise Refusal(f"{path} is a link to a missing file. Download it again.")
        ledger_path = self.root / STATE / f"folder-{short_hash(_essence(source))}.json"
        hashes = read_or_forget(ledger_path).get("hashes", {})
        hash_changed_files(paths, hashes)
        write_record(ledger_path, {"path": str(folder), "hashes": hashes})
        for path in filter(lambda path: is_weights(path.name), paths):
            if cache_digest(path) not in (None, hashes[path.name]["sha256"]):
                raise Refusal(
                    f"{path} has a checksum mismatch: it is not the file that the Hub cache "
                    "downloaded. Download it again."
                )
        return [
            {
                "name": path.name,
                "path": str(path),
                "size": path.stat().st_size,
                "sha256": hashes[path.name]["sha256"],
            }
            for path in paths
        ]


def _essence(source: Record | None) -> list[object]:
    return [(source or {}).get(key) for key in ("repository", "revision", "path", "files")]
