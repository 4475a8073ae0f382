"""Downloading a corpus. Every step can be interrupted, and a rerun goes on from where it stopped."""

import hashlib
import math
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

import filelock
import requests

from realssa.corpora.config import CONFIG, configured_corpora, record_corpus
from realssa.corpora.offers import OFFERS, Offer
from realssa.corpora.unpacking import DamagedError, unpack
from realssa.errors import RealssaError
from realssa.storage.atomic import sole_writer
from realssa.storage.disk import require_space
from realssa.storage.folders import cache_folder
from realssa.terminal import console, progress

_CHUNK_BYTES = 1 << 16
_PATIENCE_S = 60


def download_corpus(name: str, parent: Path, parts: Sequence[str] = (), mirror: str | None = None) -> Path:
    """Put the corpus `name` in `parent/name`, and record that folder in `realssa.toml`."""
    name = name.lower().replace("-", "").rstrip("!")
    if name not in OFFERS:
        raise RealssaError(f"There is no download of {name}. Choose from {', '.join(OFFERS)}.")
    offer, folder = OFFERS[name], (parent.expanduser() / name).absolute()
    archives, before = _chosen(offer, parts), configured_corpora({}).get(offer.role)
    console.print(f"{offer.title}\nLicence: {offer.licence}\nCredit: {offer.credit}")
    with sole_writer(folder):
        for archive in archives:
            _install(f"{(mirror or offer.address).rstrip('/')}/{archive}", offer.archives[archive], folder)
    with filelock.FileLock(cache_folder("locks") / CONFIG.name):  # another corpus may finish at the same moment
        record_corpus(offer.role, folder)
    replaced = f", in place of {before}" if before not in (None, str(folder)) else ""
    console.print(f"{CONFIG} now names {folder} as the {offer.role} corpus{replaced}.")
    return folder


def _chosen(offer: Offer, parts: Sequence[str]) -> list[str]:
    archives = {archive.partition(".")[0]: archive for archive in offer.archives}
    if unknown := [part for part in parts if part.lower() not in archives]:
        raise RealssaError(f"{offer.title} has no part {unknown[0]}. Choose from {', '.join(archives)}.")
    return [archives[part.lower()] for part in parts] or [each for each in offer.archives if each not in offer.optional]


def _install(url: str, md5: str | None, folder: Path) -> None:
    name = url.rpartition("/")[2]
    archive, receipt = folder / f".{name}", folder / f".{name}.done"
    if not receipt.exists():
        _fetch(url, archive)
        try:
            with archive.open("rb") as file:
                if md5 and (found := hashlib.file_digest(file, "md5").hexdigest()) != md5:
                    raise DamagedError(f"its MD5 checksum is {found}, not {md5}")
            unpack(archive, folder)
        except DamagedError as error:
            archive.unlink()
            raise RealssaError(f"Discarded {url}: {error}. Run the command again, or try a --mirror.") from None
        receipt.touch()
    archive.unlink(missing_ok=True)
    console.print(f"{name} is unpacked.")


def _fetch(url: str, path: Path) -> None:
    """Download the part of `url` that `path` does not have yet."""
    have = path.stat().st_size if path.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_PATIENCE_S) as response:
            if have and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return
            response.raise_for_status()
            left = int(response.headers.get("Content-Length", 0))
            require_space(path.parent, 2 * left + have)  # the archive, and its content beside it
            with path.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
                chunks, count = response.iter_content(_CHUNK_BYTES), math.ceil(left / _CHUNK_BYTES) or None
                file.writelines(progress(chunks, f"Downloading {path.name[1:]}", count))
    except requests.RequestException as error:
        cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        raise RealssaError(
            f"Could not download {url} ({cause}). Run the command again to go on from here, or try a --mirror."
        ) from None
