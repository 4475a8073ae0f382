"""What an indexed corpus is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

if TYPE_CHECKING:
    import pyarrow

    from realssa.corpora.store import Store

Role = Literal["target", "speech", "noise", "events", "music"]
ROLES: tuple[Role, ...] = get_args(Role)
VOICE_ROLES = ("target", "speech")
BACKGROUND_ROLES = ("noise", "music")

DEMO = "demo"
"""The location that stands for the corpus inside the package."""


class Clip(NamedTuple):
    """One usable recording. With a video, `samples` is a whole number of frames."""

    key: str  # the same wherever the corpus lies
    speaker: str  # "" outside the voice roles
    digest: str  # 16 hex digits of the content
    samples: int
    audio: str  # locators, for `Store`
    video: str  # "" if there is none


@dataclass(frozen=True)
class Corpus:
    """A screened corpus.

    `clips` is sorted by key. After `Clip`'s fields, its columns are `split` (the corpus's own: "train", "val",
    "test" or ""), `group` (what must not cross a split), `text`, `label`, `words` (word, start, end) and the span that
    is not silence, `onset` to `offset`. Times are in samples. `rejected` holds (key, reason) for each file left out.
    """

    layout: str
    redistributable: bool
    store: Store
    clips: pyarrow.Table
    rejected: list[tuple[str, str]]
