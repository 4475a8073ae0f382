"""TOML files, `--set KEY=VALUE` overrides and their validation."""

import copy
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import pydantic

from realssa.errors import RealssaError
from realssa.storage.text import read_text

_LARGEST_MB = 1


class Strict(pydantic.BaseModel):
    """Frozen settings in which an unknown field is an error."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Growing(Strict):
    """A stored record whose `later_fields` are written only when in use, so that earlier versions read the others."""

    later_fields: ClassVar[tuple[str, ...]] = ()

    @pydantic.model_serializer(mode="wrap")
    def _without_unused(self, write: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in write(self).items() if value or name not in self.later_fields}


def read_toml(path: Path) -> dict[str, Any]:
    """A TOML file, with its keys in lower case."""
    try:
        return _lower_keys(tomllib.loads(read_text(path, _LARGEST_MB)))
    except tomllib.TOMLDecodeError as error:
        raise RealssaError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, a Windows path single ones, "
            "and decimals a point."
        ) from None


def _lower_keys(table: Any) -> Any:
    return {key.lower(): _lower_keys(value) for key, value in table.items()} if isinstance(table, dict) else table


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """`["a.b=3", "c=x"]` → `{"a.b": 3, "c": "x"}`. A value is TOML where it parses as such, else text."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise RealssaError(f"--set {assignment!r} is not of the form KEY=VALUE.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        if repr(overrides.setdefault(key.lower(), value)) != repr(value):
            raise RealssaError(f"--set {key} is given twice, as {overrides[key.lower()]!r} and {value!r}. Keep one.")
    return overrides


def overridden(table: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a nested table with the values of dotted keys replaced."""
    result = copy.deepcopy(dict(table))
    for key, value in overrides.items():
        *parents, leaf = key.split(".")
        branch = result
        for parent in parents:
            branch = branch.setdefault(parent, {})
            if not isinstance(branch, dict):
                raise RealssaError(f"--set {key}: {parent} is a value, not a group of settings.")
        branch[leaf] = value
    return result


def validated[Settings: pydantic.BaseModel](kind: type[Settings], table: Mapping[str, Any], origin: str) -> Settings:
    """Check `table` against `kind`. The error names `origin` (a file or an option) and each bad field."""
    try:
        return kind.model_validate(table)
    except pydantic.ValidationError as error:
        problems = "; ".join(_describe(kind, problem) for problem in error.errors())
        raise RealssaError(f"{origin}: {problems}.") from None


def _describe(kind: Any, problem: Mapping[str, Any]) -> str:
    field = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        for parent in problem["loc"][:-1]:
            kind = kind.model_fields[parent].annotation if parent in getattr(kind, "model_fields", ()) else None
        known = ", ".join(getattr(kind, "model_fields", ()))
        return f"{field} is not a setting" + (f" (choose from {known})" if known else "")
    if problem["type"] == "missing":
        return f"{field} is missing"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{field} = {problem['input']!r}: {message}" if field else message
