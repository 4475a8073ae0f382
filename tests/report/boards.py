"""Results with given per-item scores, written without scoring anything."""

import hashlib

import numpy as np
import pandas as pd

from realssa.benchmark.record import Record, Run
from realssa.benchmark.results import SCORES_FILE, Result, store
from realssa.benchmark.scoring import Data
from realssa.metrics import METRICS
from realssa.report import publish

AT = np.arange(24)
"""The items' numbers. Each of twelve speakers has two items."""

HOSTILE = "=1+1 <img src=x onerror=alert(1)> $\\frac$ | *a* _b_ [c](d) [/red] 100% #&{}~^ 模型 é"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def add(folder, model, scores, *, test="toy", data=None, items=None, record=None, described=None, place=None, **run):
    """Write a result. `scores` is each item's SI-SNRi, or metric → that. `items` holds further columns."""
    scores = scores if isinstance(scores, dict) else {"si_snri": scores}
    about = {"failure": "", "notes": "", "target_speaker": [f"{at // 2:03}" for at in AT]}
    table = pd.DataFrame({"id": [f"item{at:02}" for at in AT], **scores, **about, **(items or {})})
    fields = {
        "run": Run(model=model, **run),
        "data": Data(**{"name": test, "fingerprint": digest(test), "split": "test"} | (data or {})),
        "metrics": dict.fromkeys(scores, "1"),
        "descriptions": {name: (METRICS | (described or {}))[name] for name in scores},
        "level": "mixture",
        "libraries": {"realssa": "0"},
        "scores_sha256": "",
    }
    place = place or f"result-{len(list(folder.rglob(SCORES_FILE))):02}"
    return store(Result(folder / place / SCORES_FILE, Record(**fields | (record or {})), table), None)


def trained(on="toy", seed=0, series="", **run):
    """The fields of a run that was trained on the set `on`."""
    weights = digest(repr((on, seed, series, run)))
    usual = {"trained_on": digest(on), "trained_on_name": on, "budget": "2m", "steps": 100}
    return usual | {"seed": seed, "series": series or None, "checkpoint_sha256": weights} | run


def failing(which):
    """The column that says that these items failed."""
    return {"failure": np.where(which, "the estimate is silent", "")}


def published(*places, **options):
    """`leaderboard.csv` by model, as it is written to the first place."""
    publish(places, places[0], **{"html": False} | options)
    return pd.read_csv(places[0] / "leaderboard.csv").set_index("model")
