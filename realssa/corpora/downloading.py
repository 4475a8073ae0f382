"""Downloading a corpus. Every step can be interrupted, and a rerun goes on from where it stopped."""

import re
from collections.abc import Sequence
from pathlib import Path

import filelock

from realssa.corpora.config import CONFIG, configured_corpora, record_corpus
from realssa.corpora.offers import OFFERS, Offer
from realssa.corpora.unpacking import DamagedError, unpack
from realssa.errors import RealssaError
from realssa.storage.atomic import sole_writer
from realssa.storage.downloads import DownloadError, download
from realssa.storage.folders import cache_folder
from realssa.terminal import console

_GRID_SPEAKERS = 34


def download_corpus(
    name: str, parent: Path, parts: Sequence[str] = (), mirror: str | None = None, speakers: Sequence[str] = ()
) -> Path:
    """Put the corpus `name` in `parent/name`, and record that folder in `realssa.toml`."""
    name = name.lower().replace("-", "").rstrip("!")
    if name not in OFFERS:
        raise RealssaError(f"There is no download of {name}. Choose from {', '.join(OFFERS)}.")
    offer, folder = OFFERS[name], (parent.expanduser() / name).absolute()
    archives, before = _chosen(offer, [*parts, *_speakers(offer, speakers)]), configured_corpora({}).get(offer.role)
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


def _speakers(offer: Offer, lists: Sequence[str]) -> list[str]:
    """GRID's archives for speakers given as in `1,2,s30-s34`, with the alignments. A range passes over s21."""
    if lists and offer is not OFFERS["grid"]:
        raise RealssaError(f"{offer.title} is not published by speaker. Leave out --speakers, or use --part.")
    parts = []
    for choice in re.findall(r"[^\s,;]+", re.sub(r"\s*[-\u2013]\s*", "-", ",".join(lists).lower())):
        span = re.fullmatch(r"s?(\d{1,2})(?:-s?(\d{1,2}))?", choice)
        numbers = range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0)
        filmed = [f"s{number}" for number in numbers if f"s{number}.zip" in offer.archives]
        if not (filmed and numbers[0] >= 1 and numbers[-1] <= _GRID_SPEAKERS):
            raise RealssaError(
                f"--speakers {choice}: GRID has video of s1 to s34, except s21. Give a list like 1,2,30-34."
            )
        parts += filmed
    if lists and not parts:
        raise RealssaError("--speakers is empty. Give a list like 1,2,30-34.")
    return ["alignments", *parts] if parts else []


def _install(url: str, md5: str | None, folder: Path) -> None:
    name = url.rpartition("/")[2]
    archive, receipt = folder / f".{name}", folder / f".{name}.done"
    if not receipt.exists():
        try:
            download(url, archive, md5 and f"md5:{md5}", name, room=2)  # the archive, and its content beside it
        except DownloadError as error:
            raise RealssaError(f"{error} Run the command again to go on, or try a --mirror.") from None
        try:
            unpack(archive, folder)
        except DamagedError as error:
            archive.unlink()
            raise RealssaError(f"Discarded {url}: {error}. Run the command again, or try a --mirror.") from None
        receipt.touch()
    archive.unlink(missing_ok=True)
    console.print(f"{name} is unpacked.")
