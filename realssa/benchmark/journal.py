"""What an interrupted scoring run leaves for the next: its finished items, and estimates that wait to be measured."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np

from realssa.metrics.measuring import Findings
from realssa.storage.atomic import atomic_path, write_atomically, writing_to
from realssa.units import Audio


class Journal:
    """A file of JSON lines that begins with `terms`, and beside it a folder of estimates. Other terms start it anew."""

    def __init__(self, path: Path, terms: object) -> None:
        self._path, self._folder = path, path.with_name(f"{path.name}.estimates")
        heading = json.dumps(terms).encode()
        first, *lines = path.read_bytes().split(b"\n") if path.exists() else [b""]
        if first != heading:
            lines = []
            self.discard_estimates()
        self.finished: dict[int, Findings] = {}
        whole = [heading]
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):  # cut short by a kill, so that item is done again
                index, fields = json.loads(line)
                self.finished[index] = Findings(**fields)
                whole.append(line)
        write_atomically(path, b"\n".join([*whole, b""]))

    def waiting(self) -> dict[int, Audio]:
        """The estimates that were made and not yet measured."""
        estimates = {}
        for file in self._folder.glob("[0-9]*.npy"):
            with contextlib.suppress(ValueError, EOFError):
                estimates[int(file.stem)] = np.load(file)
        return {index: estimates[index] for index in sorted(estimates) if index not in self.finished}

    def keep(self, index: int, estimate: Audio) -> None:
        """Hold the estimate until its item is finished."""
        with atomic_path(self._folder / f"{index}.npy") as file:
            np.save(file, estimate)

    def finish(self, index: int, findings: Findings) -> None:
        """Record the item, and let its estimate go."""
        with writing_to(self._path), self._path.open("a") as file:
            file.write(f"{json.dumps([index, vars(findings)])}\n")
        (self._folder / f"{index}.npy").unlink(missing_ok=True)

    def discard_estimates(self) -> None:
        """Remove the folder of estimates."""
        shutil.rmtree(self._folder, ignore_errors=True)
