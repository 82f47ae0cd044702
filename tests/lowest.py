"""Prints pip constraints that hold each dependency at the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [line for extra, lines in project["optional-dependencies"].items() if extra != "dev" for line in lines]
for requirement in project["dependencies"] + extras:
    if not (bound := re.match(r"([\w.-]+)[>=]=([\w.]+)", requirement)):
        raise SystemExit(f"'{requirement}' should begin with its lower bound.")
    print(f"{bound[1]}=={bound[2]}")
