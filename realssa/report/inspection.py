"""`realssa inspect`: the summary of a data set, and one item's WAVs and picture."""

import difflib
from pathlib import Path
from typing import TYPE_CHECKING

from realssa.errors import RealssaError
from realssa.media.audio import write_audio
from realssa.report import overview
from realssa.report.names import printable, safe_name
from realssa.report.plain import print_rows
from realssa.storage.atomic import write_atomically
from realssa.terminal import console
from realssa.units import Audio, first_microphone

if TYPE_CHECKING:
    from realssa.datasets import Dataset, Example

_MOST_TYPICAL = 6


def print_summary(dataset: "Dataset") -> None:
    """Sizes by split and by scene, and the spread of each condition."""
    print(*map(printable, [dataset.name, *overview.remarks(dataset)]), sep="\n")
    for headings, rows in (*overview.sizes(dataset.table), overview.spread(dataset.table)):
        print()
        print_rows(headings, rows)
    print(f"\nTo see one item, add its id, such as {printable(str(dataset.table['id'].iloc[0]))}.")


def print_item(dataset: "Dataset", index: int) -> None:
    """One item's conditions and text."""
    example = dataset[index]
    facts = overview.facts(dataset.table, index) | ({"Text": example.text} if example.text else {})
    print_rows(["Item", printable(example.id)], list(facts.items()), left=2)


def index_of(dataset: "Dataset", item: str) -> int:
    """The place of the item with this id."""
    ids = dataset.table["id"].astype(str).tolist()
    if item in ids:
        return ids.index(item)
    nearest = difflib.get_close_matches(item.lower(), ids[:5000], n=1, cutoff=0)[0]
    raise RealssaError(f"{dataset.name} has no item {item}. Its ids look like {nearest}.")


def typical_items(dataset: "Dataset") -> list[int]:
    """The first items of each scene, in turn."""
    turn = dataset.table.reset_index(drop=True).groupby("scene").cumcount()
    return turn.sort_values(kind="stable").index[:_MOST_TYPICAL].tolist()


def stems(example: "Example", dataset: "Dataset") -> dict[str, Audio]:
    """The item's signals that are not silent. Those that are not stored and cannot be rendered are named."""
    found = {"mixture": example.mixture}
    offered = {"target": dataset.has_reference, "near": dataset.has_near}
    offered |= dict.fromkeys(("far", "noise", "events"), example.recipe is not None)
    for name in filter(offered.get, offered):
        try:
            signal = getattr(example, name)
        except RealssaError as error:
            console.print(f"Leaving out {name} of {example.id}. {error}")
            continue
        found |= {f"near-{at}": row for at, row in enumerate(signal, 1)} if name == "near" else {name: signal}
    return {name: signal for name, signal in found.items() if name == "mixture" or signal.any()}


def mono(signals: dict[str, Audio]) -> dict[str, Audio]:
    """The signals at the first microphone."""
    return {name: first_microphone(signal) for name, signal in signals.items()}


def write_item(dataset: "Dataset", index: int, out: Path) -> list[Path]:
    """A folder in `out` with a WAV for each stem, and a picture."""
    from realssa.report.item_picture import item_picture

    example = dataset[index]
    folder = out / safe_name(f"{dataset.name}-{example.id}")
    signals = stems(example, dataset)
    for name, signal in signals.items():
        write_audio(folder / f"{name}.wav", signal)
    write_atomically(folder / "picture.png", item_picture(example, mono(signals)))
    return [*(folder / f"{name}.wav" for name in signals), folder / "picture.png"]
