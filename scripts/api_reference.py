"""Write docs/api.md from the docstrings: python scripts/api_reference.py"""

import ast
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs" / "api.md"
SECTIONS = {
    "Data": ["realssa.load", "realssa.datasets.Dataset", "realssa.Example", "realssa.Crops"],
    "Models": [
        "realssa.models.create",
        "realssa.models.load",
        "realssa.models.save",
        "realssa.models.start_from",
        "realssa.models.lip_encoder",
        "realssa.models.accelerate",
        "realssa.models.Extractor",
        "realssa.models.Outputs",
        "realssa.Stream",
        "realssa.extraction.extract_voice",
    ],
    "Scores": ["realssa.score", "realssa.read_results", "realssa.compare"],
    "Rooms": ["realssa.acoustics.impulse_responses"],
    "Errors": ["realssa.RealssaError"],
}
OPENING = """# Python reference

Sound is float32 at 16 kHz, with time on the last axis. Mouths are uint8 frames of 96 × 96 pixels, 25 a second, so one
frame lasts 640 samples. The examples are tested, in a folder where `realssa generate` has made `realssa-data`.
`scripts/api_reference.py` writes this page from the docstrings. The examples take these names as imported:

```python
import numpy as np, torch
from realssa import Crops, Stream
from realssa.acoustics import impulse_responses
from realssa.extraction import extract_voice
from realssa.models import Extractor, ModelSettings, Outputs, checksum, create, lip_encoder, load, save, start_from
```
"""


def signature(name, definition):
    """A function's name and parameters, without annotations."""
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{name}({re.sub(r'^self(, )?', '', ast.unparse(definition.args))})"


def prose(docstring):
    """Markdown, with each example in a code block."""
    return re.sub(r"(?m)^>>> .*(\n.+)*", lambda example: f"```pycon\n{example[0]}\n```", docstring)


def members(definition):
    """(name or signature, first paragraph) of each public method and attribute that has a docstring."""
    for node, following in zip(definition.body, [*definition.body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef):
            is_attribute = any("property" in ast.unparse(each) for each in node.decorator_list)
            name, text = node.name if is_attribute else signature(node.name, node), ast.get_docstring(node)
        elif isinstance(node, ast.AnnAssign | ast.Assign) and isinstance(following, ast.Expr):
            name = ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])
            text = following.value.value
        elif isinstance(node, ast.Assign) and ast.unparse(node.value).startswith("_stem("):
            name, text = (argument.value for argument in node.value.args)
        else:
            continue
        if text and not name.startswith("_"):
            yield name, " ".join(text.split("\n\n")[0].split())


def entry(name):
    subject = pkgutil.resolve_name(name)
    definition = ast.parse(textwrap.dedent(inspect.getsource(subject))).body[0]
    if isinstance(definition, ast.FunctionDef):
        return f"### `{signature(name, definition)}`\n\n{prose(inspect.getdoc(subject))}\n"
    inits = [each for each in definition.body if getattr(each, "name", "") == "__init__"]
    listed = "".join(f"- `{member}`: {text}\n" for member, text in members(definition))
    heading = signature(name, inits[0]) if inits else name
    return f"### `{heading}`\n\n{prose(inspect.getdoc(subject))}\n" + (listed and f"\n{listed}")


def page():
    sections = (f"## {title}\n\n" + "\n".join(map(entry, names)) for title, names in SECTIONS.items())
    return "\n".join([OPENING, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
