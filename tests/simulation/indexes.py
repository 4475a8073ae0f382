"""Corpus indexes with no audio behind them."""

import pyarrow as pa

WORDS = pa.list_(pa.struct([("word", pa.string()), ("start", pa.int64()), ("end", pa.int64())]))


def index(name, groups, clips_each=3, samples=64_000, official=lambda group: "", voices=True, words=()):
    keys = [(group, f"{name}{group}/{clip}") for group in range(groups) for clip in range(clips_each)]
    columns = {
        "key": [key for _, key in keys],
        "speaker": [f"{name}{group}" * voices for group, _ in keys],
        "digest": [key.replace("/", "-") for _, key in keys],
        "split": [official(group) for group, _ in keys],
        "group": [f"{name}{group}" for group, _ in keys],
        "words": pa.array([list(words)] * len(keys), WORDS),
    }
    same = {"samples": samples, "audio": "a", "video": "", "text": "whole text", "onset": 0, "offset": samples}
    return pa.table(columns | {column: [value] * len(keys) for column, value in same.items()})


def corpora():
    sounds = {role: index(role, 6, 1, voices=False) for role in ("noise", "events")}
    return {"target": index("face", 12), "speech": index("voice", 25, samples=100_000), **sounds}
