"""Opening the corpora that a job needs."""

import hashlib
from collections.abc import Collection, Mapping

from realssa.corpora import DEMO, Corpus
from realssa.datasets.card import CorpusRecord
from realssa.datasets.origins import missing_roles, open_role
from realssa.errors import RealssaError
from realssa.simulation.recipe import is_responses_role
from realssa.terminal import console

_NAMED = 8


def open_corpora(needed: Collection[str], locations: Mapping[str, str]) -> dict[str, Corpus]:
    if missing := missing_roles(needed, locations):
        flags = " ".join(
            "--set responses=FOLDER" if is_responses_role(role) else f"--{role} FOLDER" for role in missing
        )
        raise RealssaError(
            f"No corpus is named for: {', '.join(missing)}. Add {flags}, or name them in realssa.toml; "
            f"`{DEMO}` in place of a folder takes the demo corpus."
        )
    return {role: open_role(role, locations[role]) for role in sorted(needed)}


def describe(corpus: Corpus, location: str) -> CorpusRecord:
    digest = hashlib.sha256()
    for batch in corpus.clips.select(["key", "speaker", "digest", "split", "text"]).to_batches(10_000):
        for row in zip(*batch.to_pydict().values(), strict=True):
            digest.update("\0".join(row).encode())
    return CorpusRecord(
        layout=corpus.layout,
        demo=location == DEMO,
        redistributable=corpus.redistributable,
        clips=len(corpus.clips),
        digest=digest.hexdigest()[:16],
    )


def report_left_out(role: str, reasons: Mapping[str, str]) -> None:
    if reasons:
        console.print(f"Left out of the {role} corpus: {len(reasons)} unusable.")
        for key in list(reasons)[:_NAMED]:
            console.print(f"  {key} {reasons[key]}")
        if len(reasons) > _NAMED:
            console.print("  The card lists the rest.")
