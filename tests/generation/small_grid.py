"""A few synthetic clips in GRID's layout, and a protocol that lists them."""

from tests.media.making import write_clip

CODES = ("bbaf1n", "bbaf2s", "lgaz3p", "sgaa4a", "srab5n", "swac6s")
CLIPS = {
    "train": {f"{speaker}/{code}" for speaker in ("s1", "s2") for code in CODES[:3]},
    "val": {"s1/sgaa4a", "s2/sgaa4a", "s5/bbaf1n"},
    "test": {f"{speaker}/{code}" for speaker in ("s1", "s2") for code in CODES[4:]},
    "unseen": {"s30/bbaf1n", "s30/bbaf2s", "s33/bbaf1n", "s33/bbaf2s"},
}
MIXTURES = {"train": 12, "val": 3, "test": 6, "unseen": 5}
PROTOCOL = """
description = "Small"
scenes = ["small_meeting"]
seed = 1
metrics = ["si_snri"]
download = "realssa download grid --speakers 1,2,5,30,33"
settings = { "near.source" = "target", "near.count" = 1, "near.sir_db" = [-5, 5] }
layouts = { target = "grid", noise = "demo", events = "demo" }

[splits]
unseen = { mixtures = 5, clips = ["s30/bbaf1n", "s30/bbaf2s", "s33/bbaf1n", "s33/bbaf2s"] }
train = { mixtures = 12, clips = ["s1/*", "s2/*"], clip_count = 6 }
val = { mixtures = 3, clips = ["s[12]/sg*", "s5/bbaf1n"] }
test = { mixtures = 6, clips = ["s[12]/s[rw]*"] }
"""


def write_grid(folder, names):
    """A clip's content follows from its name."""
    for name in names:
        speaker, code = name.split("/")
        write_clip(folder / f"{name}.mp4", 10 * int(speaker[1:]) + CODES.index(code), seconds=0.8)
    return folder


def write_small_grid(folder):
    """The protocol's file, and a corpus of its clips and one more."""
    (folder / "small.toml").write_text(PROTOCOL)
    return folder / "small.toml", write_grid(folder / "grid", {"s33/sgaa4a"}.union(*CLIPS.values()))
