"""The JSON records of the RealSSA sets. Their data cards leave key names open, so values are found by meaning."""

import json
from collections.abc import Iterator
from typing import Any

from realssa.media.containers import UnusableError

TEXT_KEYS = ("transcript", "transcription", "text")


def parse_object(content: str | bytes, origin: object) -> dict[str, Any]:
    try:
        record = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UnusableError(origin, f"is not valid JSON ({error})") from None
    if not isinstance(record, dict):
        raise UnusableError(origin, "is not a JSON object")
    return record


def flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined by `_`, in lower case. Outer keys come first."""
    flat = {prefix + key.strip().lower(): value for key, value in record.items()}
    for key, value in list(flat.items()):
        if isinstance(value, dict):
            flat |= flattened(flat.pop(key), f"{key}_")
    return flat


def strings(flat: dict[str, Any]) -> Iterator[str]:
    for value in flat.values():
        yield from (each.strip() for each in (value if isinstance(value, list) else [value]) if isinstance(each, str))


def named(flat: dict[str, Any], *names: str) -> str:
    """The first filled value whose key is one of `names`, or else ends in `_` and one of them."""
    keys = (*names, *(key for name in names for key in flat if key.endswith(f"_{name}")))
    texts = (" ".join(str(flat[key]).split()) for key in keys if isinstance(flat.get(key), str | int))
    return next(filter(None, texts), "")
