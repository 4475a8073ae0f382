"""Measuring many items, a round at a time: in the workers, and here with the networks that run in batches."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import joblib
import threadpoolctl

from realssa.metrics import Selection, Trial
from realssa.metrics.measuring import Findings, applicable, measure
from realssa.metrics.trial import LONGEST_SAMPLES, is_absent
from realssa.storage.atomic import write_atomically
from realssa.storage.folders import cache_folder
from realssa.units import Audio
from realssa.workers import start_map, torch_threads

_ROUND_SAMPLES = 2 * LONGEST_SAMPLES
_ITEMS_FOR_A_WORKER, _LEAST_ITEMS, _GPU_ITEMS = 8, 32, 256


def batched_families(selection: Selection) -> list[str]:
    """Those that the scoring process runs itself: Whisper, which is large, and every network if there is a GPU."""
    networks = [name for name, family in selection.families.items() if family.kind == "network"]
    return [name for name in networks if name == "wer" or selection.device != "cpu"]


class Rounds:
    """Takes trials one by one, and calls `done(index, findings)` as each is measured.

    The workers go on with one round while the caller makes the estimates of the next.
    """

    def __init__(self, selection: Selection, done: Callable[[int, Findings], None]) -> None:
        self._selection, self._done = selection, done
        self._batched = batched_families(selection)
        self._all_cheap = all(family.cheap for family in selection.families.values())
        least = _LEAST_ITEMS if selection.device == "cpu" else _GPU_ITEMS
        self._size = max(least, _ITEMS_FOR_A_WORKER * joblib.effective_n_jobs(None))
        self._waiting: list[tuple[int, Trial, Findings, list[str]]] = []
        self._running: Iterator[tuple[tuple[int, Findings], Findings]] = iter(())

    @property
    def waits(self) -> bool:
        """Whether a trial may be measured later than it is added."""
        return not self._all_cheap

    def add(self, index: int, trial: Trial, findings: Findings, transcribe: bool) -> None:
        """What the metrics find is added to `findings`. Without `transcribe`, Whisper is spared the trial."""
        families = applicable(self._selection, is_absent(trial.reference))
        families = [name for name in families if transcribe or name != "wer"]
        if self._all_cheap:
            for name in families:
                findings.add(_measure_on_one_thread(self._selection, name, [trial])[0])
            self._done(index, findings)
            return
        self._waiting.append((index, trial, findings, families))
        samples = sum(len(waiting[1].estimate) for waiting in self._waiting)
        if len(self._waiting) >= self._size or samples >= _ROUND_SAMPLES:
            self._start()

    def finish(self) -> None:
        """Measure all that is left."""
        if self._waiting:
            self._start()
        self._collect()

    def _start(self) -> None:
        self._collect()
        selection, saved = self._selection, cache_folder("scores")
        indices, trials, findings, families = zip(*self._waiting, strict=True)
        self._waiting = []
        for_workers = [[name for name in each if name not in self._batched] for each in families]
        tasks = [(selection, names, trial, saved) for names, trial in zip(for_workers, trials, strict=True)]
        results = start_map(_measure_alone, tasks) if any(for_workers) else (Findings() for _ in tasks)
        for_here = [[name for name in each if name in self._batched] for each in families]
        batched = _measure_unsaved(measure, selection, for_here, trials, saved / "batched")
        for own, more in zip(findings, batched, strict=True):
            own.add(more)
        self._running = zip(zip(indices, findings, strict=True), results, strict=True)

    def _collect(self) -> None:
        for (index, findings), more in self._running:
            findings.add(more)
            self._done(index, findings)


def digest(*signals: Audio | None) -> str:
    """Equal for equal samples."""
    hashed = hashlib.sha256()
    for signal in signals:
        hashed.update(b"none" if signal is None else repr(signal.shape).encode() + signal.tobytes())
    return hashed.hexdigest()[:32]


def _measure_alone(selection: Selection, families: list[str], trial: Trial, saved: Path) -> Findings:
    """A worker's task."""
    return _measure_unsaved(_measure_on_one_thread, selection, [families], [trial], saved)[0]


def _measure_on_one_thread(selection: Selection, name: str, trials: Sequence[Trial]) -> list[Findings]:
    """Sums depend on how they are split, and scores must not depend on the number of workers."""
    network = selection.known[name].kind == "network"
    with torch_threads(1) if network else _thread_pools().limit(limits=1, user_api="blas"):
        return measure(selection, name, trials)


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    """Looking for NumPy's BLAS takes milliseconds, so once."""
    return threadpoolctl.ThreadpoolController()


def _measure_unsaved(
    run: Callable[..., list[Findings]],
    selection: Selection,
    families: Sequence[list[str]],
    trials: Sequence[Trial],
    saved: Path,
) -> list[Findings]:
    """Each trial's `families`. Values are kept in `saved`, under the samples' hash and the family's version.

    A function from outside is always called, as it may read files that its version does not cover.
    """
    findings = [Findings() for _ in trials]
    keys = {index: digest(*vars(trials[index]).values()) for index, names in enumerate(families) if names}
    files = {index: saved / key[:2] / f"{key}.json" for index, key in keys.items()}
    known, changed = {index: _read_saved(file) for index, file in files.items()}, set()
    for name, family in selection.families.items():
        entry = f"{name} {selection.version_of(name)}"
        wanted = [index for index in files if name in families[index]]
        for index in wanted:
            findings[index].values |= known[index].get(entry, {})
        new = [index for index in wanted if entry not in known[index]]
        measured = run(selection, name, [trials[index] for index in new]) if new else []
        for index, found in zip(new, measured, strict=True):
            findings[index].add(found)
            if found.values and family.kind != "arrays":
                known[index][entry] = found.values
                changed.add(index)
    for index in changed:
        write_atomically(files[index], json.dumps(known[index]))
    return findings


def _read_saved(file: Path) -> dict[str, dict[str, object]]:
    try:
        return json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):  # a damaged entry is measured again
        return {}
