"""What `realssa bench` is asked for: its options, or the same in one TOML file."""

import itertools
import math
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from realssa.errors import RealssaError
from realssa.storage.folders import bundled
from realssa.storage.settings import Strict, parse_overrides, read_toml, validated

MOST_RUNS = 2000


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _dotted(table: Any) -> Any:
    """TOML reads `model.depth = 3` as a table in a table, where `--set` has one key."""
    if not isinstance(table, dict):
        return table
    flat = {}
    for key, value in table.items():
        if key.lower() in ("model", "training") and isinstance(value, dict):
            flat.update({f"{key}.{inner}".lower(): each for inner, each in value.items()})
        else:
            flat[key.lower()] = value
    return flat


_Words = Annotated[tuple[str, ...], BeforeValidator(_listed)]
_Folders = Annotated[tuple[Path, ...], BeforeValidator(_listed)]
_CommaList = Annotated[str | None, BeforeValidator(_joined)]
_Values = Annotated[tuple[Any, ...], BeforeValidator(_listed), Field(min_length=1)]
_Seed = Annotated[StrictInt, Field(ge=0, lt=2**63)]


class ModelChoices(Strict):
    """The options that choose models and their training. Each `[[rows]]` table of an experiment holds some."""

    model: _Words = ()
    name: str | None = Field(default=None, pattern=r"\S")
    checkpoint: str | None = None
    init: str | None = None
    budget: str | None = None
    lip_encoder: str | None = None
    set: Annotated[dict[str, Any], BeforeValidator(_dotted)] = Field(default_factory=dict)
    grid: Annotated[dict[str, _Values], BeforeValidator(_dotted)] = Field(default_factory=dict)

    def points(self) -> list[dict[str, Any]]:
        """Every combination of the grid's values.

        >>> ModelChoices(grid={"depth": [3, 4], "loss": ["snr"]}).points()
        [{'depth': 3, 'loss': 'snr'}, {'depth': 4, 'loss': 'snr'}]
        """
        check_run_count(math.prod(map(len, self.grid.values())))
        return [dict(zip(self.grid, values, strict=True)) for values in itertools.product(*self.grid.values())]


class Experiment(ModelChoices):
    """The options of `realssa bench` that decide its results, under the same names."""

    description: str = ""
    data: _Folders = ()
    test: _Folders = ()
    scene: _Words = ()
    seed: Annotated[tuple[_Seed, ...], BeforeValidator(_listed)] = ()
    metrics: _CommaList = None
    asr: str | None = None
    ablations: _CommaList = None
    sweep: _Words = ()
    save_estimates: bool = False
    rows: tuple[ModelChoices, ...] = ()

    def all_rows(self) -> list[ModelChoices]:
        """Each `[[rows]]` table with what it leaves out filled in from the top; without any, the top alone."""
        shared = self.model_dump(include=ModelChoices.model_fields.keys() & self.model_fields_set)
        return [_updated(ModelChoices, shared, row.model_dump(exclude_unset=True)) for row in self.rows] or [self]

    def with_options(self, options: Mapping[str, Any]) -> "Experiment":
        """This experiment with `options` in place of its own values, in every row. `set` and `grid` are added to."""
        for_rows = {key: value for key, value in options.items() if key in ModelChoices.model_fields}
        rows = [_updated(ModelChoices, row.model_dump(exclude_unset=True), for_rows) for row in self.rows]
        return _updated(Experiment, self.model_dump(exclude_unset=True), {**options, "rows": rows})


def _updated(kind: type[Any], values: Mapping[str, Any], changes: Mapping[str, Any]) -> Any:
    tables = {key: {**values[key], **changes[key]} for key in ("set", "grid") if key in values and key in changes}
    return validated(kind, {**values, **changes, **tables}, "realssa bench")


def check_run_count(count: int) -> None:
    """Refuse an experiment that is too large to check."""
    if count > MOST_RUNS:
        raise RealssaError(f"That makes {count:,} runs, and one command takes {MOST_RUNS:,}. Split the experiment.")


def read_experiment(name: str | Path) -> Experiment:
    """A TOML file, or one of `eval/experiments/` by name.

    >>> read_experiment("dolphin-fusion").model
    ('dolphin',)
    """
    shipped = {path.stem: path for path in sorted((bundled("eval") / "experiments").glob("*.toml"))}
    path = Path(name).expanduser()
    if not path.is_file():
        spelled = str(name).strip().lower().replace("_", "-").removesuffix(".toml")
        if spelled not in shipped:
            raise RealssaError(f"--experiment {name} is not a file. Give a TOML file, or one of {', '.join(shipped)}.")
        path = shipped[spelled]
    table = {key.replace("-", "_"): value for key, value in read_toml(path).items()}
    if isinstance(rows := table.get("rows"), list) and all(isinstance(row, dict) for row in rows):
        table["rows"] = [{key.lower().replace("-", "_"): value for key, value in row.items()} for row in rows]
    return validated(Experiment, table, str(path))


def parse_grid(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """The values of each `--grid KEY=A,B`. Each is read as `--set` reads one.

    >>> parse_grid(["depth=3, 4", "loss=snr,si_snr", "levels=[0],[1,2]"])
    {'depth': [3, 4], 'loss': ['snr', 'si_snr'], 'levels': [[0], [1, 2]]}
    """
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, _, text = (part.strip() for part in assignment.partition("="))
        try:
            values = tomllib.loads(f"values = [{text}]")["values"]
        except tomllib.TOMLDecodeError:
            values = [parse_overrides([f"value={word}"])["value"] for word in text.split(",") if word.strip()]
        if not (key and values):
            raise RealssaError(f"--grid {assignment!r} is not of the form KEY=A,B.")
        grid.setdefault(key.lower(), []).extend(values)
    return grid
