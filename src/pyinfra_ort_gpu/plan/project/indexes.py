"""Finds the package indexes that a project names, in the words of uv, Poetry, PDM, Rye or pixi.

All of them come out as entries of uv's `index` setting.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import quote, urlsplit

from packaging.utils import canonicalize_name

from ...catalog.tables import parse_toml
from .files import errors_of, text_of, toml_of
from .tables import Table, address, as_list

OPTIONS = ("index-url", "extra-index-url", "find-links")
# These have only public packages, and among them old copies of some of PyPI's.
_VENDOR_HOSTS = (
    *("download.pytorch.org", "pypi.nvidia.com", "pypi.ngc.nvidia.com"),
    "aiinfra.pkgs.visualstudio.com",
)
_LISTS = ("index", "extra-index-url", "find-links")


def is_public(url: str) -> bool:
    """Say whether a URL is that of PyPI, also under its former name in Python's own domain."""
    host = urlsplit(url).netloc
    return bool(host) and (host == urlsplit(public_index()).netloc or host.endswith(".python.org"))


@cache
def public_index() -> str:
    """Return PyPI's address, which is the index that uv uses if nothing names another."""
    import uv

    command = [uv.find_uv_bin(), "pip", "compile", "-", "--emit-index-url", "--no-header"]
    command += ["--no-config", "--no-cache", "--offline", "--python", sys.executable]
    neutral = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    printed = subprocess.check_output(
        command, input="", env=neutral, stderr=subprocess.PIPE, text=True
    )
    return printed.split()[1]  # after "--index-url"


def is_vendor_index(url: str) -> bool:
    """Say whether a URL is that of a public index of PyTorch, NVIDIA or ONNX Runtime."""
    return urlsplit(url).netloc in _VENDOR_HOSTS


def uv_table(folder: Path, table: Table) -> Table:
    """Join a pyproject.toml's `tool.uv` with the uv.toml beside it, and both with their `pip`."""
    path = folder / "uv.toml"
    with errors_of(path):
        file = toml_of(path) if path.is_file() else {}
        return joined(
            *(_with_absolute_paths(folder, each) for each in (file.get("pip", {}), file)),
            *(_with_absolute_paths(folder, each) for each in (table.get("pip", {}), table)),
        )


def joined(*tables: Table) -> Table:
    """Join tables of uv's settings. The earlier win, except that lists of indexes add up."""
    result: Table = {}
    for table in tables:
        for key, value in table.items():
            if key in _LISTS:
                known = result.setdefault(key, [])
                known += [each for each in as_list(value) if each not in known]
            else:
                result.setdefault(key, value)
    return result


def _with_absolute_paths(folder: Path, table: Table) -> Table:
    """Make the paths of a table's indexes start from its own folder."""
    table = dict(table)
    for key in table.keys() & OPTIONS:
        table[key] = [address(folder, place) for place in as_list(table[key])]
    if "index" in table:
        table["index"] = [each | {"url": address(folder, each["url"])} for each in table["index"]]
    return table


def nearest_uv_table(folder: Path) -> Table:
    """Return the settings that uv would find from this folder: the nearest in it or above it."""
    for place in (folder, *folder.parents):
        path = place / "pyproject.toml"
        text = text_of(path) if path.is_file() else ""
        table = None
        # Nobody named this file, so its errors may stop a deploy only if it names indexes.
        if "uv" in text and any(word in text for word in ("index", "find-links")):
            with errors_of(path):
                table = parse_toml(text).get("tool", {}).get("uv")
        if table is not None or "[tool.uv" in text or (place / "uv.toml").is_file():
            return uv_table(place, table or {})
    return {}


def option_lines(table: Table) -> list[str]:
    """Return lines for those of uv's index settings that a requirements file has options for."""
    lines = [f"--{key} {value}" for key in OPTIONS for value in table.get(key, ())]
    return lines + ["--no-index"] * bool(table.get("no-index"))


def other_tools_indexes(folder: Path, data: Table) -> list[Table]:
    """List the indexes that a project names for tools other than uv. `data` is its pyproject."""
    entries = []
    for source in _other_tools_sources(folder, data.get("tool", {})):
        if "url" not in source or is_public(source["url"]):
            continue
        entry = {"url": address(folder, source["url"])}
        if source.get("name"):
            entry["name"] = index_name(source["name"])
        if source.get("type", "").replace("_", "-") == "find-links":
            entry["format"] = "flat"
        entries.append(entry | ({"explicit": True} if source.get("priority") == "explicit" else {}))
    return entries


def index_name(name: str) -> str:
    """Turn another tool's name for an index into one that uv accepts.

    >>> index_name("Our Index")
    'our-20index'
    """
    return canonicalize_name(quote(name, safe="").replace("%", "-")).strip("-")


def _other_tools_sources(folder: Path, tools: Table) -> Iterator[Table]:
    yield from tools.get("poetry", {}).get("source", ())
    yield from tools.get("pdm", {}).get("source", ())
    yield from tools.get("rye", {}).get("sources", ())
    pixi = tools.get("pixi", {}).get("pypi-options", {})
    for url in (*pixi.get("extra-index-urls", ()), *as_list(pixi.get("index-url", []))):
        yield {"url": url}
    for link in pixi.get("find-links", ()):
        yield {"url": link.get("url") or link["path"], "type": "find-links"}
    if (folder / "pdm.toml").is_file():
        table = toml_of(folder / "pdm.toml").get("pypi", {})
        yield from (each for each in (table, *table.values()) if isinstance(each, dict))
    if (folder / "Pipfile").is_file():
        yield from toml_of(folder / "Pipfile").get("source", ())
