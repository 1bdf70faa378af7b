"""Reads where Poetry's tables say that a project's dependencies come from."""

from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .indexes import index_name, is_public
from .model import bad, listed, marked

Table = dict[str, Any]


def poetry_sources(data: Table) -> dict[str, list[Table]]:
    """Return the dependencies that name an index, a path or an address, as uv's `sources`."""
    poetry = data.get("tool", {}).get("poetry", {})
    indexes = {index_name(each["name"]): each.get("url") for each in poetry.get("source", ())}
    tables = [poetry, *poetry.get("group", {}).values()]
    sources: dict[str, list[Table]] = {}
    for table in tables:
        for name, given in table.get("dependencies", {}).items():
            for entry in listed(given):
                if isinstance(entry, dict) and (source := _source(name, entry, indexes)):
                    known = sources.setdefault(canonicalize_name(name), [])
                    known += [source] * (source not in known)
    return sources


def poetry_indexed(data: Table, extras: tuple[str, ...]) -> list[Requirement]:
    """List the dependencies that only Poetry's table holds, and that come from a named index."""
    if "dependencies" in data.get("project", {}):  # Poetry's table then only says more of those
        return []
    poetry = data.get("tool", {}).get("poetry", {})
    chosen = {
        canonicalize_name(name)
        for extra, names in poetry.get("extras", {}).items()
        if canonicalize_name(extra) in extras
        for name in names
    }
    return [
        Requirement(marked(name, _marker(entry)))
        for name, given in poetry.get("dependencies", {}).items()
        for entry in listed(given)
        if isinstance(entry, dict) and "source" in entry
        if not entry.get("optional") or canonicalize_name(name) in chosen
    ]


def _source(name: str, entry: Table, indexes: dict[str, str | None]) -> Table | None:
    if "source" in entry:
        index = index_name(entry["source"])
        if index not in indexes and index != "pypi":
            raise ValueError(f"{name} has the source {entry['source']}, which it does not define")
        if not (url := indexes.get(index)) or is_public(url):
            return None
        source = {"index": index}
    elif entry.keys() & {"path", "git", "url"}:
        keys = ("path", "git", "url", "rev", "tag", "branch", "subdirectory")
        source = {key: entry[key] for key in keys if key in entry}
    else:
        return None
    if "index" in source and "python" in entry:
        raise bad(
            f"Poetry's source for {name} depends on `python`, which cannot be followed.",
            "State that condition in `markers`, such as \"python_version >= '3.11'\".",
        )
    return source | ({"marker": marker} if (marker := _marker(entry)) else {})


def _marker(entry: Table) -> str:
    platform = f"sys_platform == '{entry['platform']}'" if "platform" in entry else ""
    return " and ".join(f"({marker})" for marker in (entry.get("markers"), platform) if marker)
