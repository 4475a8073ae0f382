"""`realssa bench`: plan, train, separate, score, record.

`Benchmark.check` plans. Then, for each task, `Contender` trains, `separate_all` separates, the scorers score, and
`Draft` records.
"""

import functools
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from realssa.benchmark import lips, planning
from realssa.benchmark.contenders import Contender
from realssa.benchmark.drafts import Draft, drafting
from realssa.benchmark.experiment import Experiment
from realssa.benchmark.passes import Pass, estimate_all, separate_all, unsaved
from realssa.benchmark.planning import Entrant, TestSet
from realssa.benchmark.record import Run
from realssa.benchmark.references import REFERENCES
from realssa.benchmark.results import ablation_column, sweep_column
from realssa.benchmark.scoring import Scorer, expected_seconds, model_level
from realssa.benchmark.seen import seen_in
from realssa.benchmark.separating import Separator
from realssa.benchmark.statistics import charged
from realssa.benchmark.sweep import Sweep
from realssa.errors import RealssaError
from realssa.metrics import choose_metrics
from realssa.provenance import code_digests
from realssa.terminal import console, counted, spoken
from realssa.training.devices import choose_devices
from realssa.training.runs import folder_name

type Task = Entrant | Path
"""One model, on all its test sets; or the reference rows of the test set in a folder."""


@dataclass(frozen=True)
class Benchmark:
    """An experiment's tasks, in an order that depends on the experiment alone, and what they share."""

    experiment: Experiment
    out: Path
    device: str = "auto"
    profiles: bool = True
    """Whether each model's cost and look-ahead are measured too."""
    split: str | None = None
    """The only split to score. By default a set's test split is, and its unseen split if it has one."""

    @functools.cached_property
    def entrants(self) -> list[Entrant]:
        """The models to train or load."""
        return planning.entrants_of(self.experiment)

    @functools.cached_property
    def tasks(self) -> list[Task]:
        """The models, then the reference rows."""
        return [*self.entrants, *planning.test_folders(self.experiment, self.entrants)]

    @functools.cached_property
    def tests(self) -> Mapping[Path, list[TestSet]]:
        """By folder."""
        return {
            folder: [
                planning.open_test_set(folder, split, self.experiment, self._scoring_device)
                for split in ([self.split] if self.split else planning.tested_splits(folder))
            ]
            for folder in planning.test_folders(self.experiment, self.entrants)
        }

    def check(self) -> None:
        """Refuse any mistake before anything is written, and say what lies ahead."""
        planning.check(self.experiment, self.entrants, self.tests, self.device)
        tests = [test for tests in self.tests.values() for test in tests]
        rows = [sum(test.folder in each.tests for each in self.entrants) + len(_references_for(test)) for test in tests]
        seconds = sum(n * expected_seconds(test.data, test.selection) for n, test in zip(rows, tests, strict=True))
        console.print(
            f"{counted(sum(rows), 'row')} on {counted(len(tests), 'test set')}. Their metrics take up to about "
            f"{_roughly(seconds)}. Training and separating are timed as they start."
        )

    def carry_out(self, task: Task) -> str | None:
        """Do what is still missing of a task. If its model cannot be trained, the reason is returned."""
        if isinstance(task, Path):
            for test in self.tests[task]:
                _score_references(test, self.out)
            return None
        try:
            contender = Contender(task, self.out, self.device)
        except RealssaError as error:
            return f"{task}: {error}"
        separator = Separator(contender.model, self._scoring_device)
        for test in (test for folder in task.tests for test in self.tests[folder]):
            with drafting(contender.result_path(test), contender.described(test), test, separator) as draft:
                _separate_and_score(draft, separator)
                seen_columns, seen_fields = seen_in(test, contender.training_set)
                draft.add_columns(seen_columns, **seen_fields)
                if self.profiles and not draft.run.profile:
                    draft.run = draft.run.model_copy(update={"profile": contender.cost})
                draft.save()
                for sweep in test.sweeps:
                    _sweep(sweep, draft, separator)
        return None

    @functools.cached_property
    def _scoring_device(self) -> torch.device:
        return choose_devices(self.device).first


def _separate_and_score(draft: Draft, separator: Separator) -> None:
    """Separate the test items with the target's lips and with each ablation's, and score what `draft` lacks."""
    test, missing = draft.test, draft.missing_metrics
    folder = draft.path.with_name(f"estimates-{draft.key}") if test.save_estimates else None
    ablations = {ablation_column(kind): shown for kind, shown in test.ablations.items()}
    ablations = {column: shown for column, shown in ablations.items() if draft.lacks(column)}
    main: list[Pass] = []
    if missing or (folder and unsaved(test.data, folder)):
        level = model_level(test.data, separator)
        main = [Pass(Scorer(test.data, missing or test.selection, level, draft.journal()), lips.own, folder)]
    ablated = {
        column: Pass(Scorer(test.data, choose_metrics("si_snri"), "as given", draft.journal(column)), shown)
        for column, shown in ablations.items()
    }

    def announce(separating_s: float) -> None:
        seconds = separating_s + (expected_seconds(test.data, missing) if missing else 0)
        console.print(f"Scoring {draft.run.label} on {_items(test)}: about {_roughly(seconds)}.")

    separate_all(test.data, [*main, *ablated.values()], separator, announce)
    scores = [each.scorer.finish(separator) for each in main]
    if missing:
        draft.add_scores(scores[0])
    draft.add_columns({name: charged(each.scorer.finish(separator).items, "si_snri") for name, each in ablated.items()})
    if folder:
        console.print(f"Estimates: {folder}")


def _sweep(sweep: Sweep, draft: Draft, separator: Separator) -> None:
    """Score and record each point that `draft` lacks. Suppression gets one level along the whole curve."""
    values = [value for value in sweep.values if draft.lacks(sweep_column("si_snri", sweep.condition, value))]
    if not values:
        return
    console.print(f"Sweeping {sweep.condition} for {draft.run.label}.")
    level = model_level(draft.test.data, separator, always=True) if "suppression" in sweep.metrics else "as given"
    for value in values:
        data, shown = sweep.at(value, draft.test.data)
        scorer = Scorer(data, choose_metrics(sweep.metrics), level, draft.journal(f"{sweep.condition}={value}"))
        separate_all(data, [Pass(scorer, shown)], separator)
        items = scorer.finish(separator).items
        draft.add_sweep_point(sweep.condition, value, {name: charged(items, name) for name in sweep.metrics})
        draft.save()


def _score_references(test: TestSet, out: Path) -> None:
    """All of them in one reading of the set. Each is scored once, for every model under `out`."""
    code = code_digests(*REFERENCES.values(), within=("benchmark",))
    with ExitStack() as stack:
        drafts, scorers = {}, {}
        for name in _references_for(test):
            path, estimate = out / folder_name(name, test.data.fingerprint) / test.file_name(), REFERENCES[name]
            run = Run(model=name, kind="reference", code=code)
            drafts[estimate] = draft = stack.enter_context(drafting(path, run, test, estimate))
            if draft.missing_metrics:
                scorers[estimate] = Scorer(test.data, draft.missing_metrics, "as given", draft.journal())
        if scorers:
            seconds = sum(expected_seconds(test.data, scorer.selection) for scorer in scorers.values())
            console.print(f"Scoring the reference rows on {_items(test)}: up to about {_roughly(seconds)}.")
        estimate_all(test.data, scorers)
        for estimate, draft in drafts.items():
            if estimate in scorers:
                draft.add_scores(scorers[estimate].finish(estimate))
            draft.save()


def _roughly(seconds: float) -> str:
    return spoken(max(1, round(seconds)))


def _references_for(test: TestSet) -> list[str]:
    return list(REFERENCES) if test.data.has_reference else ["mixture"]


def _items(test: TestSet) -> str:
    label = f" ({test.data.split_label})" if test.data.split_label else ""
    return f"{counted(len(test.data), 'test item')} of {test.data.name}{label}"
