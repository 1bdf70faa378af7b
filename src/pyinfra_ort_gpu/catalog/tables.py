"""Reads the hand-kept TOML tables in `data/`."""

import sys
from functools import cache
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

parse_toml = tomllib.loads


@cache
def table(name: str) -> dict[str, Any]:
    """Return the content of `data/NAME.toml`. All callers share it, so none may change it."""
    return parse_toml((Path(__file__).parent / "data" / f"{name}.toml").read_text("utf-8"))
