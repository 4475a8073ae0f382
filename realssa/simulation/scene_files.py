"""Scenes by name or from TOML files, with `--set` applied."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from realssa.errors import RealssaError
from realssa.simulation.scene import RoomSettings, Scene
from realssa.storage.folders import bundled
from realssa.storage.settings import overridden, read_toml, validated

_ALIASES = {"meeting": "small_meeting", "cafe": "medium_indoor", "mall": "large_public", "street": "outdoor"}
DEFAULT_SCENES = tuple(_ALIASES.values())


def load_scenes(choices: Sequence[str] = (), overrides: Mapping[str, Any] | None = None) -> dict[str, Scene]:
    """The chosen scenes by name, in order of name. No choice means the paper's four."""
    # `rt60_s=…` is short for `room.rt60_s=…`.
    changes = {f"room.{k}" if k in RoomSettings.model_fields else k: v for k, v in _dotted(overrides or {}).items()}
    scenes: dict[str, Scene] = {}
    for choice in choices or DEFAULT_SCENES:
        path = _locate(choice)
        origin = f"Scene {choice}" + (" with --set" if changes else "")
        scene = validated(Scene, _with_responses(overridden(_table(path), changes), changes, Path.cwd()), origin)
        if scenes.setdefault(path.stem, scene) != scene:
            raise RealssaError(f"Two different scenes are called {path.stem}. Rename one of the files.")
    return dict(sorted(scenes.items()))


def _dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Tables within `settings` as dotted keys, so that they change single values and replace no whole table.

    >>> _dotted({"near": {"count": 1}, "far.count": 0})
    {'near.count': 1, 'far.count': 0}
    """
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= {f"{key}.{inner}": each for inner, each in value.items()} if isinstance(value, dict) else {key: value}
    return flat


def scene_name(choice: str) -> str:
    """The name in a manifest of the scene that `--scene` takes as `choice`.

    >>> scene_name("Café"), scene_name("mine/lecture.toml")
    ('medium_indoor', 'lecture')
    """
    path = _builtin(choice) or Path(choice)
    return path.stem if path.suffix.lower() == ".toml" or path.is_file() else choice


def builtin_scenes() -> dict[str, Path]:
    """Name → file."""
    return {path.stem: path for path in sorted(bundled("scenes").glob("*.toml"))}


def _builtin(choice: str) -> Path | None:
    name = choice.strip().lower().replace("-", "_").replace(" ", "_").replace("é", "e")
    return builtin_scenes().get(_ALIASES.get(name, name))


def _locate(choice: str) -> Path:
    path = _builtin(choice) or Path(choice).expanduser()
    if not path.is_file():
        names = ", ".join([*builtin_scenes(), *_ALIASES])
        raise RealssaError(f"There is no scene {choice!r}. Give a TOML file, or one of {names}.")
    return path


def _table(path: Path) -> dict[str, Any]:
    """A scene file's settings, on top of those of the built-in scene that it names as its `base`."""
    table = read_toml(path)
    if not table:
        raise RealssaError(f'{path} has no settings. Start it with, for example, base = "cafe".')
    if "base" not in table:
        return _with_responses(table, table, path.parent)
    base = _builtin(str(name := table.pop("base")))
    if base is None:
        raise RealssaError(f"{path}: base = {name!r} is not a built-in scene. Use one such as {DEFAULT_SCENES[0]}.")
    merged = _table(base)
    for key, value in table.items():
        merged[key] = merged[key] | value if isinstance(value, dict) and isinstance(merged.get(key), dict) else value
    return _with_responses(merged, table, path.parent)


def _with_responses(table: dict[str, Any], latest: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """If the `latest` settings name measured responses, those replace an inherited room. They lie under `folder`."""
    if isinstance(latest.get("responses"), str):
        table["responses"] = str((folder / Path(latest["responses"]).expanduser()).absolute())
        if "room" not in latest:
            table.pop("room", None)
    return table
