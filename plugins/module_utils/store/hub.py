"""Lists and downloads a Hub repository's files, through huggingface_hub's client.

hf_hub_download is not used for the transfer: it drops a partial file when its process ends, does
not retry a 5xx on the file itself, refuses a file over 50 GB without Xet, and checks no digest.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from ..common.records import BLOCK_BYTES, Record, blocks, publish, stamp
from ..common.refusal import Refusal
from ..gguf.header import refuse_stand_in

ATTEMPTS = 10
FIRST_WAIT_SECONDS = 1.0
MAX_WAIT_SECONDS = 60.0
MAX_RETRY_AFTER_SECONDS = 600
RANGE_BYTES = 4 << 30  # the Hub answers 400 to a request for most of a very large file

Result = TypeVar("Result")


class Interrupted(Exception):
    """A transfer ended early."""


def partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.download")


class Hub:
    """huggingface_hub is imported on use: only a download needs the serving environment."""

    def __init__(self, endpoint: str | None, token: str | None) -> None:
        self.endpoint = endpoint.rstrip("/") if endpoint else None
        self.token = token.strip() if token else None
        self.stopping = threading.Event()

    def resolve(self, repository: str, revision: str) -> Record:
        """The commit that `revision` names now, and its files."""
        from huggingface_hub import HfApi, RepoFile, constants

        self._guard_credentials()
        api = HfApi(endpoint=self.endpoint, token=self.token)

        def fetch() -> Record:
            timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
            commit = api.model_info(repository, revision=revision, timeout=timeout).sha
            files = {
                entry.path: {
                    "size": entry.size,
                    "sha256": entry.lfs.sha256 if entry.lfs else None,
                    "blob": entry.blob_id,
                }
                for entry in api.list_repo_tree(repository, revision=commit, recursive=True)
                if isinstance(entry, RepoFile)
            }
            return {"commit": commit, "files": files}

        return self._retry(fetch, f"{repository} at revision {revision}")

    def read_start(self, file: Record, size: int) -> bytes:
        def fetch() -> bytes:
            data = bytearray()
            with self._stream(file, 0, size) as chunks:
                for chunk in chunks:
                    data += chunk
                    if len(data) >= size:
                        return bytes(data[:size])
            refuse_stand_in(bytes(data[:256]), file["name"])
            raise Interrupted(f"{len(data)} of {size} bytes arrived")

        return self._retry(fetch, file["name"])

    def download(self, file: Record, path: Path) -> Record:
        """Fetch `file` to `path`, continuing a partial copy. Returns its stamp and SHA-256."""
        partial = partial_path(path)
        partial.touch()
        digest = hashlib.sha256()
        for block in blocks(partial):
            digest.update(block)

        def fetch() -> None:
            with partial.open("ab") as output:
                while (start := output.tell()) < file["size"]:
                    end = min(start + RANGE_BYTES, file["size"])
                    with self._stream(file, start, end) as chunks:
                        for chunk in chunks:
                            if not output.tell():
                                refuse_stand_in(chunk[:256], file["name"])
                            output.write(chunk)
                            digest.update(chunk)
                            if output.tell() > file["size"]:
                                return
                    if output.tell() < end:
                        raise Interrupted(f"{output.tell()} of {file['size']} bytes arrived")

        self._retry(fetch, file["name"], progress=lambda: partial.stat().st_size)
        if not is_genuine(file, partial, digest.hexdigest()):
            partial.unlink()
            raise Refusal(
                f"{file['name']} arrived with a checksum mismatch, and was discarded. Run again; "
                "if it happens again, a proxy or mirror is serving other bytes than the Hub lists."
            )
        publish(partial, path)
        return {"stamp": stamp(path), "sha256": digest.hexdigest()}

    @contextmanager
    def _stream(self, file: Record, start: int, end: int) -> Iterator[Iterator[bytes]]:
        from huggingface_hub import constants, get_session, hf_hub_url, hf_raise_for_status
        from huggingface_hub.utils import build_hf_headers

        self._guard_credentials()
        url = hf_hub_url(
            file["repository"], file["name"], revision=file["commit"], endpoint=self.endpoint
        )
        headers = build_hf_headers(token=self.token)
        headers.update({"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"})
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        with get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
            hf_raise_for_status(response)

            def chunks() -> Iterator[bytes]:
                unwanted = 0 if response.status_code == 206 else start  # Range was ignored
                for chunk in response.iter_bytes(BLOCK_BYTES):
                    if self.stopping.is_set():
                        raise Refusal("The download was stopped.")
                    if len(chunk) > unwanted:
                        yield chunk[unwanted:]
                    unwanted = max(0, unwanted - len(chunk))

            yield chunks()

    def _guard_credentials(self) -> None:
        """A reply may name another site, as a redirect or as the next page of a listing."""
        import httpx2
        from huggingface_hub import constants, get_session

        home = httpx2.URL(self.endpoint or constants.ENDPOINT)

        def keep_at_home(request: httpx2.Request) -> None:
            url = request.url
            if (url.scheme, url.host, url.port) != (home.scheme, home.host, home.port):
                request.headers.pop("Authorization", None)

        hooks = get_session().event_hooks["request"]
        hooks[:] = [*(each for each in hooks if each.__module__ != __name__), keep_at_home]

    def _retry(
        self, action: Callable[[], Result], what: str, progress: Callable[[], int] = int
    ) -> Result:
        """Retry passing faults. Only attempts that bring no new bytes count as failures."""
        import httpx2
        from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

        failures = 0
        while True:
            before, asked_wait = progress(), None
            try:
                return action()
            except OfflineModeIsEnabled as error:
                raise Refusal(f"{what} must be downloaded, and HF_HUB_OFFLINE is set.") from error
            except HfHubHTTPError as error:
                status = error.response.status_code
                if status < 500 and status not in (408, 429):
                    raise Refusal(_denied(what, status)) from error
                cause, asked_wait = f"HTTP {status}", _asked_wait(status, error.response.headers)
            except (httpx2.TransportError, Interrupted) as error:
                cause = str(error) or type(error).__name__
            failures = 1 if progress() > before else failures + 1
            if failures >= ATTEMPTS or "CERTIFICATE_VERIFY_FAILED" in cause:
                raise Refusal(
                    f"Could not fetch {what}: {cause}. Check the route to the Hub, and the proxy "
                    "and CA bundle in glmserve_download_environment. The next run resumes."
                )
            wait = min(FIRST_WAIT_SECONDS * 2 ** (failures - 1), MAX_WAIT_SECONDS)
            if asked_wait is not None:
                wait = min(asked_wait, MAX_RETRY_AFTER_SECONDS)
            if self.stopping.wait(wait):
                raise Refusal("The download was stopped.")


def _asked_wait(status: int, headers: Mapping[str, str]) -> int | None:
    """Every reply of the Hub names the end of its rate limit's window. Only a 429 waits for it."""
    from huggingface_hub.utils import parse_ratelimit_headers

    if (seconds := headers.get("Retry-After", "")).isdigit():
        return int(seconds)
    limit = parse_ratelimit_headers(headers) if status == 429 else None
    return limit.reset_in_seconds + 1 if limit else None


def is_genuine(file: Record, path: Path, sha256: str) -> bool:
    """The Hub lists a SHA-256 for large files, and Git's blob id for the rest."""
    if file["sha256"]:
        return bool(sha256 == file["sha256"])
    blob = hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False)
    for block in blocks(path):
        blob.update(block)
    return bool(blob.hexdigest() == file["blob"])


def _denied(what: str, status: int) -> str:
    return (
        f"The Hub answered HTTP {status} for {what}. Check the repository and revision in the "
        "model's profile. A private or gated repository needs model_store_token, from an account "
        "that has accepted its terms."
    )
