"""WebDataset shards in which each sample is complete, with its mouth frames."""

import json
from collections.abc import Iterable
from pathlib import Path

from realssa.datasets.exports.items import ExportedItem, ExportFormat, NamedContents
from realssa.datasets.shards import ShardWriter


def _item_files(item: ExportedItem) -> NamedContents:
    yield f"{item.key}.json", json.dumps(item.facts).encode()
    yield from ((f"{item.key}.{stem}.{suffix}", content) for stem, suffix, content in item.sound_files())
    yield f"{item.key}.mouth.npy", item.mouth_file()


def _as_shard(folder: Path, part: str, files: Iterable[tuple[str, bytes]]) -> None:
    path = folder / part.partition("-")[0] / f"{part}.tar"
    path.parent.mkdir(parents=True, exist_ok=True)
    with ShardWriter(path, "w") as tar:
        for name, content in files:
            key, _, suffix = name.partition(".")
            tar.put(key, suffix, content)


FORMAT = ExportFormat(_item_files, lambda out, split, items: iter(()), _as_shard)
