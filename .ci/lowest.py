"""Print a constraints file that holds every dependency at the lowest version that pyproject.toml allows."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["pesq"]:
    if not requirement.startswith("torch>"):
        print(requirement.replace(">=", "=="))
