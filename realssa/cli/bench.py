"""`realssa bench`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from realssa.cli.options import (
    DEFAULT_DATA,
    DEFAULT_RUNS,
    Budget,
    DataSets,
    Device,
    Init,
    Jobs,
    LipEncoder,
    MoreModels,
    Overrides,
    Scenes,
    Scheduler,
    Seeds,
    parse_shard,
)
from realssa.errors import RealssaError


def _option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


def bench(
    model: Annotated[
        list[str] | None,
        _option("NAME", "A name from `realssa models`, FILE.toml, MODULE:FACTORY or `all`. May be repeated."),
    ] = None,
    more: MoreModels = None,
    data: DataSets = None,
    test: Annotated[
        list[Path] | None, _option("DIR", "Test on this set, and not on the training set's split. May be repeated.")
    ] = None,
    scene: Scenes = None,
    budget: Budget = None,
    lip_encoder: LipEncoder = None,
    init: Init = None,
    overrides: Overrides = None,
    grid: Annotated[
        list[str] | None, _option("KEY=A,B", "Run each value of a setting. Repeated, every combination runs.")
    ] = None,
    seed: Seeds = None,
    name: Annotated[str | None, _option("TEXT", "The row's name. Default: the model's.")] = None,
    checkpoint: Annotated[
        str | None, _option("C", "Do not train: score this file, run folder, hf://owner/repo/file or `released`.")
    ] = None,
    experiment: Annotated[
        str | None, _option("FILE|NAME", "Take the options from a TOML file. Those given here replace its own.")
    ] = None,
    metrics: Annotated[
        str | None, _option("LIST", "Such as si_snri,pesq,mine:my_metric. Default: the protocol's, or all that apply.")
    ] = None,
    asr: Annotated[str | None, _option("MODEL", "The speech recogniser for WER.")] = None,
    ablations: Annotated[
        str | None, _option("LIST", "Wrong lips to score with too: frozen, blank, swapped, other; none. Default: all.")
    ] = None,
    sweep: Annotated[
        list[str] | None,
        _option(
            "WHAT[=VALUES]",
            "Also plot SI-SNRi against sir, rt60, talkers, overlap, absent, speed, near_speed, occlusion, resolution, "
            "dropped or offset. May be repeated.",
        ),
    ] = None,
    save_estimates: Annotated[bool, typer.Option("--save-estimates", help="Write the separated audio.")] = False,
    device: Device = "auto",
    jobs: Jobs = None,
    shard: Annotated[str, _option("I/N", "Do part I, from 1, of the runs in N parts.")] = "1/1",
    scheduler: Scheduler = None,
    out: Annotated[Path, _option("DIR", "Runs, results and the leaderboard.")] = DEFAULT_RUNS,
) -> None:
    """Train models, score them on the test and unseen splits, and publish the leaderboard. Run it again to resume."""
    from realssa.benchmark.drafts import results_at_rest
    from realssa.benchmark.experiment import Experiment, parse_grid, read_experiment
    from realssa.benchmark.results import result_paths
    from realssa.benchmark.spreading import run_experiment
    from realssa.report import publish
    from realssa.storage.settings import parse_overrides

    options = {
        "model": [*(model or ()), *(more or ())],
        "name": name,
        "checkpoint": checkpoint,
        "init": init,
        "budget": budget,
        "lip_encoder": lip_encoder,
        "set": parse_overrides(overrides or ()),
        "grid": parse_grid(grid or ()),
        "data": data,
        "test": test,
        "scene": scene,
        "seed": seed,
        "metrics": metrics,
        "asr": asr,
        "ablations": ablations,
        "sweep": sweep,
        "save_estimates": save_estimates,
    }
    given = {key: value for key, value in options.items() if value or value == ""}
    asked = (read_experiment(experiment) if experiment else Experiment()).with_options(given)
    if not (asked.data or (asked.test and all(row.checkpoint for row in asked.all_rows()))):
        asked = asked.with_options({"data": [DEFAULT_DATA]})

    failures = run_experiment(asked, out, device, parse_shard(shard), jobs, scheduler)
    if result_paths(out):
        with results_at_rest(out):
            typer.echo(f"Report: {publish([out], out)[-1]}")
    if failures:
        raise RealssaError("\n".join(failures))
