"""`realssa bench`: train each model or load it, score it on the test split, and write one result for each row."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
import torch

import realssa
from realssa import extraction, models
from realssa.benchmark import lips
from realssa.benchmark.profiler import profile
from realssa.benchmark.references import REFERENCES
from realssa.benchmark.results import RECORD_SUFFIX, SCORES_FILE, Run, ablation_column, read_result, write_result
from realssa.benchmark.scoring import Scores, Separate, score_dataset, select_for
from realssa.benchmark.statistics import charged
from realssa.benchmark.sweep import Sweep
from realssa.datasets import Dataset, Example, load
from realssa.errors import RealssaError
from realssa.metrics import Selection, choose_metrics
from realssa.simulation.scene import LONGEST_TARGET_S
from realssa.storage.atomic import sole_writer
from realssa.terminal import console, counted
from realssa.training import Plan, Request, TrainedRun, carry_out, lipcoder, plan
from realssa.training.devices import choose_devices
from realssa.training.planning import NothingToTrain, source_digest
from realssa.training.runs import folder_name, run_of
from realssa.units import SAMPLE_RATE, Audio, first_microphone


@dataclass
class Outcome:
    """`curves` is by the swept column, the model and the value. A model that could not be trained is in `failures`."""

    curves: dict[str, dict[str, dict[float, Scores]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Scoring:
    """The options `--metrics`, `--asr` and `--ablations`, as typed."""

    metrics: str | None = None
    asr: str | None = None
    ablations: str = "all"

    @property
    def options(self) -> list[str]:
        return [
            word
            for name, value in vars(self).items()
            if value != getattr(Scoring, name)
            for word in (f"--{name}", value)
        ]


@dataclass(frozen=True)
class _Entrant:
    model: Any
    trained: TrainedRun | None
    folder: Path
    command: list[str]


def bench(
    requests: Sequence[Request],
    out: Path,
    checkpoint: str | None = None,
    scoring: Scoring = Scoring(),
    sweeps: Sequence[Sweep] = (),
) -> Outcome:
    """Fill `out` with a folder for each row. The requests are for different models, and share their data and device.

    Everything is checked before the first model trains. Rows that are already complete are kept.
    """
    test = load(requests[0].data, "test")
    device = choose_devices(requests[0].device).first
    wanted = [request for request in requests if request.model not in REFERENCES]
    ablations = lips.ablations(test, scoring.ablations)
    if checkpoint and not models.is_released(checkpoint) and len(wanted) != 1:
        raise RealssaError("--checkpoint holds the weights of one model. Name exactly one --model with it.")
    for sweep in sweeps:
        sweep.check(test)
    prepared = [_prepare(request, checkpoint, test, out) for request in wanted]
    selection = select_for(test, scoring.metrics, scoring.asr, str(device))

    outcome = Outcome()
    with sole_writer(out):
        for name, separate in REFERENCES.items():
            if test.has_reference or name == "mixture":
                _score_reference(name, separate, test, selection, out)
        for request, ready in zip(wanted, prepared, strict=True):
            try:
                entrant = ready if isinstance(ready, _Entrant) else _trained(request, ready, out)
            except RealssaError as error:
                outcome.failures.append(f"{request.model}: {error}")
                continue
            _score_model(
                replace(entrant, command=entrant.command + scoring.options), test, selection, ablations, device
            )
            for sweep in sweeps:
                outcome.curves.setdefault(sweep.column, {})[request.model] = _swept(entrant.model, sweep, test, device)
            entrant.model.cpu()
    return outcome


def _prepare(request: Request, checkpoint: str | None, test: Dataset, out: Path) -> Plan | _Entrant:
    if request.model == lipcoder.NAME:
        raise RealssaError(f"{lipcoder.NAME} is a lip encoder. Use it with `realssa train`, or as --lip-encoder.")
    trained = None
    if checkpoint is None:
        try:
            return plan(request)
        except NothingToTrain as untrained:
            model = untrained.model
    elif request.budget or request.overrides or request.lip_encoder:
        raise RealssaError("--checkpoint is scored as it is. Leave out --budget, --lip-encoder and --set.")
    elif models.is_released(checkpoint):
        model = models.load(request.model, "released")
    else:
        path = models.checkpoint_file(checkpoint)
        model, trained = models.load(request.model, path), run_of(path)
    source = source_digest(model) if models.is_users(request.model) else ""
    folder = out / folder_name(request.model, f"{models.checksum(model)} {source} {test.fingerprint}")
    return _Entrant(model, trained, folder, _command(request, *(("--checkpoint", checkpoint) if checkpoint else ())))


def _trained(request: Request, planned: Plan, out: Path) -> _Entrant:
    run = carry_out(planned, out / planned.identity.folder_name)
    planned.objective.cpu()
    options = ["--budget", str(run.exact_budget), "--seed", str(request.seed), "--device", planned.devices.kind]
    if not models.is_users(request.model):
        options += ["--lip-encoder", run.identity.settings["lip_encoder"]]
    rounding = {"threads": run.progress.threads} if planned.devices.kind == "cpu" else {}
    request = replace(request, overrides={**request.overrides, **rounding, "devices": planned.devices.size})
    return _Entrant(models.load(request.model, run.checkpoint), run, run.folder, _command(request, *options))


def _command(request: Request, *options: str) -> list[str]:
    """The command that makes the row again."""
    settings = [f"--set={key}={tomlkit.item(value).as_string()}" for key, value in request.overrides.items()]
    return ["realssa", "bench", "--model", request.model, "--data", str(request.data), *options, *settings]


def separator(model: Any, device: torch.device, shown: lips.Lips = lips.own) -> Separate:
    """The model on one whole item at a time, in float32, looking at the `shown` lips.

    A recording that is longer than any generated clip runs as in `realssa extract`, which bounds the memory.
    """
    model.to(device).eval()
    run = models.accelerate(model) if device.type == "cpu" else model  # CUDA graphs need shapes that recur

    @torch.no_grad()
    def separate(example: Example) -> Audio | None:
        mouth = shown(example)
        if mouth is None:
            return None
        mixture = first_microphone(example.mixture)
        if len(mixture) > LONGEST_TARGET_S * SAMPLE_RATE:
            return np.concatenate(list(extraction.separate(model, extraction.in_seconds([mixture], [mouth]))))
        inputs = (torch.tensor(each, device=device)[None] for each in (mixture, mouth))
        return run(*inputs)[0].float().cpu().numpy()

    return separate


def _is_scored(
    path: Path, test: Dataset, selection: Selection, checksum: str | None, ablations: Iterable[str] = ()
) -> bool:
    """Whether `path` holds these metrics for these weights on these data, with no item left to try again."""
    if not (path.exists() and path.with_suffix(RECORD_SUFFIX).exists()):
        return False
    try:
        result = read_result(path)
    except RealssaError:
        return False
    record = result.record
    return (
        (record.data.fingerprint, record.run.checkpoint_sha256) == (test.fingerprint, checksum)
        and record.libraries["realssa"] == realssa.__version__
        and all(record.metrics.get(name, "").partition(", text ")[0] == v for name, v in selection.versions.items())
        and all(ablation_column(kind) in result.items for kind in ablations)
        and not result.items["failure"].any()
        and not result.items["notes"].str.contains("not scored").any()
    )


def _score_reference(name: str, separate: Separate, test: Dataset, selection: Selection, out: Path) -> None:
    path = out / folder_name(name, test.fingerprint) / SCORES_FILE
    if not _is_scored(path, test, selection, None):
        console.print(f"Scoring {name} on {counted(len(test), 'test item')}.")
        write_result(path, Run(model=name, kind="reference"), score_dataset(test, separate, selection, level=False))


def _score_model(
    entrant: _Entrant, test: Dataset, selection: Selection, ablations: Mapping[str, lips.Lips], device: torch.device
) -> None:
    model, path = entrant.model, entrant.folder / SCORES_FILE
    name, checksum = model.blueprint.name, models.checksum(model)
    if _is_scored(path, test, selection, checksum, ablations):
        return
    console.print(f"Scoring {name} on {counted(len(test), 'test item')}.")
    scores = score_dataset(test, separator(model, device), selection)
    ablated = {
        ablation_column(kind): charged(
            score_dataset(test, separator(model, device, shown), choose_metrics("si_snri")).items, "si_snri"
        )
        for kind, shown in ablations.items()
    }
    untrained: dict[str, Any] = {"device": str(device), "settings": {"model": model.blueprint.settings}}
    run = Run(
        model=name,
        lip_encoder=model.lip_encoder.name if isinstance(model, models.Extractor) else None,
        checkpoint_sha256=checksum,
        command=shlex.join(entrant.command),
        profile=_cost(model, device),
        **untrained | _provenance(entrant.trained),
    )
    write_result(path, run, scores, ablated)


def _provenance(trained: TrainedRun | None) -> dict[str, Any]:
    if trained is None:
        return {}
    identity, progress = trained.identity, trained.progress
    return {
        "budget": identity.budget if progress.finished else f"{identity.budget}, unfinished",
        "trained_s": round(progress.seconds, 1),
        "steps": progress.steps,
        "trained_on": identity.data,
        "seed": identity.seed,
        "device": progress.device,
        "settings": {
            "model": identity.settings,
            "training": identity.recipe,
            "exact_budget": str(trained.exact_budget),
            "selected_step": progress.best_step or progress.steps,
            "threads": progress.threads,
            "cpu_s": round(progress.cpu_seconds, 1),
        },
    }


def _cost(model: Any, device: torch.device) -> dict[str, Any] | None:
    try:
        return profile(model, device=str(device), quick=True).model_dump()
    except Exception as error:  # a user's model may raise anything, and its scores still stand
        console.print(f"{model.blueprint.name} has no cost figures, and is not ranked as causal: {error}")
        return None


def _swept(model: Any, sweep: Sweep, test: Dataset, device: torch.device) -> dict[float, Scores]:
    console.print(f"Sweeping {sweep.column} for {model.blueprint.name}.")
    return {
        value: score_dataset(data, separator(model, device, shown), choose_metrics("si_snri"))
        for value, data, shown in sweep.conditions(test)
    }
