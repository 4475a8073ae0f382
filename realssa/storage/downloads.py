"""Downloading a file. It appears under its name only when it is whole, and an interrupted download goes on."""

import hashlib
import math
from http import HTTPStatus
from pathlib import Path

import filelock
import requests

from realssa import __version__
from realssa.errors import RealssaError
from realssa.storage.disk import require_space
from realssa.storage.folders import cache_folder
from realssa.terminal import progress

USER_AGENT = f"realssa/{__version__}"
"""Some hosts, Zenodo among them, refuse a client that names only its HTTP library."""

_CHUNK_BYTES = 1 << 16
_PATIENCE_S = 60


class DownloadError(RealssaError):
    """Names the address and the cause. The caller adds the way out."""


def download(url: str, file: Path, known_hash: str | None, label: str, room: float = 1) -> Path:
    """Fetch `url` into `file`, unless that is there already and has the checksum, such as `sha256:0a1b…`.

    `label` names the file in the progress bar. The disk must have `room` times the file's size free.
    """
    partial = file.with_name(f"{file.name}.partial")
    file.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache_folder("locks") / f"{file.name}.lock"):
        if file.exists() and _has_hash(file, known_hash):
            return file
        try:
            _fetch_rest(url, partial, label, room)
        except requests.RequestException as error:
            cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
            raise DownloadError(f"Could not download {url} ({cause}).") from None
        if not _has_hash(partial, known_hash):
            partial.unlink()
            raise DownloadError(f"Discarded {url}: it does not have the checksum {known_hash}.")
        return partial.replace(file)


def _has_hash(file: Path, known_hash: str | None) -> bool:
    if known_hash is None:
        return True
    algorithm, _, digits = known_hash.partition(":")
    with file.open("rb") as content:
        return hashlib.file_digest(content, algorithm).hexdigest() == digits


def _fetch_rest(url: str, partial: Path, label: str, room: float) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=_PATIENCE_S) as response:
        if have and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        response.raise_for_status()
        left = int(response.headers.get("Content-Length", 0))
        require_space(partial.parent, room * (have + left) - have)
        with partial.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as out:
            chunks, count = response.iter_content(_CHUNK_BYTES), math.ceil(left / _CHUNK_BYTES) or None
            out.writelines(progress(chunks, f"Downloading {label}", count))
