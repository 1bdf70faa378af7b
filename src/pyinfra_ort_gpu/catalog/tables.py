"""Reads the hand-kept TOML tables in `data/`."""

from functools import cache
from pathlib import Path
from typing import Any

import tomli

parse_toml = tomli.loads  # it is compiled, and reads a large lock much faster than tomllib does


@cache
def table(name: str) -> dict[str, Any]:
    """Return the content of `data/NAME.toml`. All callers share it, so none may change it."""
    return parse_toml((Path(__file__).parent / "data" / f"{name}.toml").read_text("utf-8"))
