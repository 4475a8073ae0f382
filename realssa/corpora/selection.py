"""From a layout's entries to the clips that can serve a role, and the reasons why the rest cannot."""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from realssa.corpora.corpus import BACKGROUND_ROLES, VOICE_ROLES, Clip, Role
from realssa.corpora.layouts.base import Entry
from realssa.corpora.locators import locator
from realssa.corpora.screening_cache import as_table, screenings
from realssa.corpora.store import Store
from realssa.units import SAMPLE_RATE, SAMPLES_PER_FRAME

COLUMNS = [*Clip._fields, "split", "group", "text", "label", "words", "onset", "offset"]

_ENTRIES = pa.schema([(name, pa.string()) for name in Entry._fields])
_UNSORTED = "unsorted"  # files outside any speaker's folder could all be one person
_SHORTEST_VOICE_S = 0.4  # one block of BS.1770 loudness
_DITHER_SWING = 2.5 / 32768
_ZERO_SWING = 1e-12


def select(entries: Iterable[Entry], role: Role, store: Store) -> tuple[pa.Table, list[tuple[str, str]]]:
    """`Corpus.clips` and `Corpus.rejected`."""
    rejected: list[tuple[str, str]] = []

    def without(table: pa.Table, reasons: pa.ChunkedArray) -> pa.Table:
        bad = pc.not_equal(reasons, "")
        rejected.extend(zip(table["key"].filter(bad).to_pylist(), reasons.filter(bad).to_pylist(), strict=True))
        return table.filter(pc.invert(bad)) if pc.any(bad).as_py() else table

    table = as_table((_for_role(entry, role) for entry in entries), _ENTRIES)
    table = without(table, table["reason"]).sort_by([("key", "ascending"), ("audio", "ascending")])
    pa.default_memory_pool().release_unused()
    kind = "voices" if role in VOICE_ROLES else role
    name = hashlib.sha256(repr((store.files, kind)).encode()).hexdigest()[:24]
    found = screenings(store.files, table, store.cache / "index" / name, f"Indexing the {role} corpus")
    table = _in_whole_frames(pa.table(_columns(table) | _columns(found)))
    table = without(table, _faults(table, role))
    table = without(table, _repeats(table, "sound_digest", "is a copy of "))
    table = without(table, _repeats(table, "key", "is a second file named "))
    text = pc.if_else(pc.equal(table["text"], ""), table["transcribed"], table["text"])
    clips = pa.table(_columns(table) | {"text": text, "group": _groups(table)})
    return clips.select(COLUMNS), sorted(rejected)


def _for_role(entry: Entry, role: Role) -> Entry:
    names = entry.key + entry.audio + entry.video
    if not names.isascii():
        if names != names.encode(errors="replace").decode():
            return Entry(entry.key.encode(errors="replace").decode(), reason="has a name that is not UTF-8")
        entry = entry._replace(**{name: _composed(getattr(entry, name)) for name in ("key", "speaker", "group")})
    if role in BACKGROUND_ROLES:  # averaging spaced microphones would colour the spectrum
        entry = entry._replace(audio=locator(entry.audio, channel="first"))
    if role not in VOICE_ROLES:
        return entry._replace(speaker="", video="", transcript="", text="")
    speaker = entry.speaker or _UNSORTED
    reason = entry.reason or ("has no picture" if role == "target" and not entry.video else "")
    return entry._replace(speaker=speaker, group=speaker.casefold(), label="", reason=reason)


def _composed(name: str) -> str:
    """macOS stores accents apart from their letters. A name must not depend on that."""
    return unicodedata.normalize("NFC", name)


def _columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def _in_whole_frames(table: pa.Table) -> pa.Table:
    """Cut clips with a picture to the frames that have both, and forget pictures that are unusable."""
    frames, samples = table["frames"].to_numpy(), table["samples"].to_numpy()
    samples = np.where(frames > 0, np.minimum(frames, samples // SAMPLES_PER_FRAME) * SAMPLES_PER_FRAME, samples)
    offset, video = np.minimum(table["offset"].to_numpy(), samples), pc.if_else(frames > 0, table["video"], "")
    return pa.table(_columns(table) | {"samples": samples, "offset": offset, "video": video})


def _faults(table: pa.Table, role: Role) -> pa.ChunkedArray:
    """The first reason against each clip. An event may be as short or as quiet as it likes."""
    shortest = _SHORTEST_VOICE_S * SAMPLE_RATE if role in VOICE_ROLES else 0
    faint = pc.less(table["swing"], _ZERO_SWING if role == "events" else _DITHER_SWING)
    silent = "is silent (in its first channel)" if role in BACKGROUND_ROLES else "is silent"
    reasons = table["fault"]
    for reason in (
        table["picture_fault"] if role == "target" else "",
        pc.if_else(pc.less(table["samples"], shortest), f"is shorter than {_SHORTEST_VOICE_S} s", ""),
        pc.if_else(pc.or_(faint, pc.greater_equal(table["onset"], table["offset"])), silent, ""),
    ):
        reasons = pc.if_else(pc.equal(reasons, ""), reason, reasons)
    return reasons


def _repeats(table: pa.Table, column: str, reason: str) -> pa.ChunkedArray:
    """`reason` and the first such row's key, for each row whose `column` an earlier row has."""
    first = pc.index_in(table[column], table[column])
    named = pc.binary_join_element_wise(reason, table["key"].take(first), "")
    return pc.if_else(first.to_numpy() != np.arange(len(table)), named, "")


def _groups(table: pa.Table) -> pa.ChunkedArray:
    """A sound that its layout puts in no group is known by its content, in whatever role and folder it occurs.

    Files that differ only in their suffix count as one sound.
    """
    names = pc.replace_substring_regex(table["key"], r"\.\w+$", "")
    content = table["sound_digest"].take(pc.index_in(names, names))
    return pc.if_else(pc.equal(table["group"], ""), content, table["group"])
