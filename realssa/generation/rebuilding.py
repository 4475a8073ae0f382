"""Planning by reading the recipes of a manifest."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from realssa.corpora import Clip, Corpus
from realssa.datasets import manifest
from realssa.datasets.card import MANIFEST
from realssa.datasets.rows import Rows
from realssa.errors import RealssaError
from realssa.generation.plan import Faces, RecipePlan, screen
from realssa.simulation.pools import Piece
from realssa.simulation.recipe import Recipe
from realssa.simulation.splits import SPLITS

_NAMED = 20


class Rebuilding:
    """Making one reads the manifest once; `check` compares the corpora with it, and `plan` crops the faces."""

    def __init__(self, path: Path) -> None:
        self.path = path / MANIFEST if path.is_dir() else path
        self._rows = Rows(self.path)
        self._header = self._rows.header
        self._clips: set[tuple[str, Clip]] = set()
        self._counts, self._faces = Counter[str](), Faces(set)
        self.samples, hashes = 0, []
        for recipe in self._rows.recipes():
            if recipe.split not in SPLITS or not re.fullmatch(r"[\w-]{1,60}", recipe.id):
                raise RealssaError(
                    f"{self.path}: {recipe.id!r} needs a plain id and one of the splits {', '.join(SPLITS)}."
                )
            self._clips.update(recipe.clips())
            self._faces.need(recipe)
            self._counts[recipe.split] += 1
            self.samples += recipe.samples
            hashes.append(manifest.recipe_hash(recipe))
        if not hashes:
            raise RealssaError(f"{self.path} has no rows.")
        self.origin, self.count = self._header.origin, len(hashes)
        if (fingerprint := manifest.fingerprint(hashes)) != self._header.fingerprint:
            self.origin = self.origin.model_copy(update={"edited": fingerprint, "protocol": None})

    def check(self, corpora: Mapping[str, Corpus]) -> None:
        """Refuse, naming the files, unless every source is there with the content that the manifest records."""
        self._stores = {role: corpus.store for role, corpus in corpora.items()}
        present = {
            role: dict(zip(corpus.clips["key"].to_pylist(), corpus.clips["digest"].to_pylist(), strict=True))
            for role, corpus in corpora.items()
        }
        wrong = [
            f"  {role}: {clip.key} " + ("differs" if clip.key in present[role] else "is missing or unusable")
            for role, clip in sorted(self._clips)
            if present[role].get(clip.key) != clip.digest
        ]
        if wrong:
            heading = f"{len(wrong)} source files are not those of {self.path}. Restore them, or name other folders."
            rest = ["  and more"] if len(wrong) > _NAMED else []
            raise RealssaError("\n".join([heading, *wrong[:_NAMED], *rest]))

    def plan(self, shard: tuple[int, int]) -> RecipePlan:
        """Crop the faces that the manifest uses."""
        failed = screen(((role, Piece(clip, 0, clip.samples)) for role, clip in self._faces), self._stores, shard)
        if failed["target"]:
            raise RealssaError(f"No face is found in {', '.join(failed['target'])}, which {self.path} has as targets.")
        self._faces.forget("speech", failed["speech"])
        readers = {split: enumerate(self._rows.recipes(split)) for split in self._counts}

        def recipes(split: str, rows: range) -> list[Recipe]:
            wanted = (recipe for row, recipe in readers[split] if row in rows)
            return list(itertools.islice(wanted, len(rows)))

        counts: dict[str, int] = {split: self._counts[split] for split in SPLITS if split in self._counts}
        return RecipePlan(counts, recipes, self._faces, self._header.left_out)
