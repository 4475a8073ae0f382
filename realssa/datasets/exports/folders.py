"""A folder for each stem, with one file for each item."""

import csv
import io
import json
from pathlib import Path

from realssa.datasets.exports.items import ExportedItem, ExportFormat, Facts, NamedContents, as_loose_files
from realssa.storage.text import as_text_cell


def sound_path(facts: Facts, stem: str, suffix: str) -> str:
    """Where an item's stem lies in the export."""
    return f"{facts['split']}/{stem}/{facts['key']}.{suffix}"


def mouth_path(facts: Facts) -> str:
    """Where an item's mouth frames lie in the export."""
    return f"{facts['split']}/mouth/{facts['key']}.npy"


def _item_files(item: ExportedItem) -> NamedContents:
    yield from ((sound_path(item.facts, stem, suffix), content) for stem, suffix, content in item.sound_files())
    yield mouth_path(item.facts), item.mouth_file()


def _split_lists(out: Path, split: str, items: list[Facts]) -> NamedContents:
    table = io.StringIO()
    writer = csv.DictWriter(table, list(dict.fromkeys(column for facts in items for column in facts)))
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in facts.items()} for facts in items)
    yield f"{split}/items.csv", table.getvalue().encode()
    if lines := [f"{facts['key']} {' '.join(facts['text'].split())}\n" for facts in items if facts["text"]]:
        yield f"{split}/transcripts.txt", "".join(lines).encode()


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else as_text_cell(value)


FORMAT = ExportFormat(_item_files, _split_lists, as_loose_files)
