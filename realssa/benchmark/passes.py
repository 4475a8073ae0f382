"""Passes over a test set: each item is read once, separated with every kind of lips, and handed to the scorers."""

import collections
import io
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import soundfile

from realssa.benchmark import lips
from realssa.benchmark.scoring import Scorer
from realssa.benchmark.separating import ModelInput, Separator
from realssa.datasets import Dataset, Example
from realssa.errors import RealssaError
from realssa.storage.atomic import write_atomically
from realssa.terminal import progress
from realssa.units import SAMPLE_RATE, Audio

_LONGEST_READ_S = 240


class Pass(NamedTuple):
    """The model with one kind of `lips`. Its estimates go to `scorer`, and as files to the folder `kept_in`."""

    scorer: Scorer
    lips: lips.Lips
    kept_in: Path | None = None


class _Loaded(NamedTuple):
    """An item, with what each pass that still needs it is to show, or why that cannot be read."""

    place: int
    example: Example
    shown: dict[int, lips.Shown | RealssaError | None]


def separate_all(
    data: Dataset, passes: Sequence[Pass], separator: Separator, announce: Callable[[float], None] | None = None
) -> None:
    """Give every pass's scorer the estimates that it lacks. `announce` soon gets the seconds that separating takes."""
    wanted = collections.defaultdict[int, list[int]](list)
    for number, each in enumerate(passes):
        for index in {*each.scorer.pending, *(unsaved(data, each.kept_in) if each.kept_in else ())}:
            wanted[index].append(number)
    if not wanted:
        return
    stems = _stems(data)

    def load(index: int) -> _Loaded:
        example = data[index]
        shown = {number: _attempt(passes[number].lips, example, stems) for number in wanted[index]}
        return _Loaded(index, example, shown)

    lengths = data.table["samples"].to_numpy()
    batches = list(_batches(wanted, lengths, separator.batch_samples))
    for batch in progress(_read_ahead(load, batches), "Separating and scoring", len(batches)):
        jobs = []
        for number, each in enumerate(passes):
            for item in (item for item in batch if number in item.shown):
                if isinstance(shown := item.shown[number], lips.Shown):
                    jobs.append((each, item, ModelInput(item.example.mixture, shown)))
                else:
                    each.scorer.skip(item.place, str(shown or "does not apply"))
        start = time.perf_counter()
        estimates = separator.estimates([given for _, _, given in jobs])
        if announce and jobs:
            share = lengths[[item.place for item in batch]].sum() / lengths[list(wanted)].sum()
            announce((time.perf_counter() - start) / share)
            announce = None
        for (each, item, _), estimate in zip(jobs, estimates, strict=True):
            as_scored = each.scorer.add(item.place, item.example, estimate)
            if each.kept_in and as_scored is not None:
                _keep(as_scored, estimate_file(each.kept_in, item.example.id))


def estimate_all(data: Dataset, scorers: Mapping[Callable[[Example], Audio], Scorer]) -> None:
    """The same for rows that need no model: each scorer gets the estimates of its function."""
    pending = {function: set(scorer.pending) for function, scorer in scorers.items()}
    stems = _stems(data)

    def load(index: int) -> list[tuple[Scorer, int, Example, Audio | RealssaError]]:
        example = data[index]
        wanting = (function for function in scorers if index in pending[function])
        return [(scorers[function], index, example, _attempt(function, example, stems)) for function in wanting]

    lengths = data.table["samples"].to_numpy()
    batches = list(_batches(set().union(*pending.values()), lengths, _LONGEST_READ_S * SAMPLE_RATE))
    for batch in progress(_read_ahead(load, batches), "Scoring", len(batches)):
        for scorer, index, example, estimate in itertools.chain(*batch):
            if isinstance(estimate, RealssaError):
                scorer.skip(index, str(estimate))
            else:
                scorer.add(index, example, estimate)


def unsaved(data: Dataset, folder: Path) -> list[int]:
    """The items that have no estimate in `folder`."""
    return [index for index, item in enumerate(data.table["id"]) if not estimate_file(folder, item).exists()]


def estimate_file(folder: Path, item: str) -> Path:
    """Where an item's estimate is saved. An id's slashes make folders, but no id leads out of `folder`."""
    parts = [part if part.strip(". ") else quote(part).replace(".", "%2E") or "_" for part in item.split("/")]
    return folder.joinpath(*parts[:-1], f"{parts[-1]}.wav")


def _keep(samples: Audio, path: Path) -> None:
    soundfile.write(file := io.BytesIO(), samples, SAMPLE_RATE, "FLOAT", format="WAV")
    write_atomically(path, file.getvalue())


def _stems(data: Dataset) -> list[str]:
    """What a scorer may ask an example for."""
    if not data.has_reference:
        return ["mixture", "enrolment"]
    return ["mixture", "target", "near"] if data.has_near else ["mixture", "target"]


def _attempt[Read](function: Callable[[Example], Read], example: Example, stems: Iterable[str]) -> Read | RealssaError:
    """`function(example)`, with `stems` read as well; or the fault in the data that prevents it."""
    try:
        for stem in stems:
            getattr(example, stem)
        return function(example)
    except RealssaError as error:
        return error


def _batches(indices: Iterable[int], lengths: np.ndarray, most_samples: int) -> Iterator[list[int]]:
    """Items of equal length. The longest come first, so that a lack of memory shows at once."""
    ordered = sorted(indices, key=lambda index: (-lengths[index], index))
    for samples, group in itertools.groupby(ordered, lengths.__getitem__):
        alike, size = list(group), max(1, most_samples // max(1, samples))
        yield from (alike[first : first + size] for first in range(0, len(alike), size))


def _read_ahead[Read](load: Callable[[int], Read], batches: Sequence[list[int]]) -> Iterator[list[Read]]:
    """Each batch, loaded by one thread while the batch before it is in use."""
    with ThreadPoolExecutor(1) as reader:
        coming = (reader.submit(lambda batch: list(map(load, batch)), batch) for batch in batches)
        started = collections.deque(itertools.islice(coming, 1))
        while started:
            started.extend(itertools.islice(coming, 1))
            yield started.popleft().result()
