"""Templates → one self-contained page."""

import base64
import hashlib
from importlib import resources
from typing import Any

import jinja2

import realssa


def render(template: str, **values: Any) -> str:
    """Everything is escaped. The page's policy also lets it load nothing, and run no script but its own."""
    folder = resources.files("realssa.report") / "templates"
    script, style = ((folder / name).read_text("utf-8") for name in ("page.js", "page.css"))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("realssa.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template).render(
        script=script, script_hash=script_hash, style=style, version=realssa.__version__, **values
    )
