"""Picks values out of a parsed pyproject.toml or lock, and checks their types."""

from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ...catalog.tables import parse_toml
from ...support.versions import Wanted

Table = dict[str, Any]  # a table of a TOML file


def tool_table(data: Table, tool: str) -> Table:
    """Return `[tool.NAME]` of a parsed pyproject.toml, or an empty table."""
    return dict(data.get("tool", {}).get(tool, {}))


def uv_settings(config: str) -> Table:
    """Return what the text of a pyproject.toml has under `tool.uv`."""
    return tool_table(parse_toml(config), "uv")


def package_name(data: Table) -> str:
    """Return the normalised name in a parsed pyproject.toml. It is empty if the file has none."""
    name = data.get("project", {}).get("name") or tool_table(data, "poetry").get("name", "")
    return canonicalize_name(name)


def required_python(table: Table) -> Wanted:
    """Return the `requires-python` of a `[project]` table or of a lock."""
    return Wanted(str(SpecifierSet(table.get("requires-python", ""))))


def address(folder: Path, place: str) -> str:
    """Return a URL as it is, and a path from `folder` as a `file:` URL."""
    if not place:
        raise ValueError("one of its addresses is empty")
    if "://" in place or place.startswith("${"):
        return place
    return (folder / place).resolve().as_uri()


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def string_list(value: object, what: str) -> list[str]:
    """Check a list of text, since a lone string would otherwise be read letter by letter."""
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{what} is not a list of text")
    return value
