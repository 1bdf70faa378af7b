"""Reads pixi's tables, in a pyproject.toml or a pixi.toml."""

from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from .conda import CondaPackage, from_conda
from .groups import extras_of, groups_of
from .markers import with_markers
from .pyproject import declared_requirements, source_address
from .tables import Table, as_list, package_name, tool_table

# pixi's targets that include Linux hosts, each with its marker.
_TARGETS = {
    "unix": "",
    "linux": "",
    "linux-64": "platform_machine == 'x86_64'",
    "linux-aarch64": "platform_machine == 'aarch64'",
}


def from_pixi(path: Path, data: Table, extras: tuple[str, ...]) -> Table:
    """Return `data` with pixi's packages added to `[project]`, and conda's as their counterparts.

    Those of the default environment are taken, and of the features and environments in `extras`.
    The project's own package is installed only if pixi lists it.
    """
    pixi = tool_table(data, "pixi")
    project = data.get("project", {})
    itself = package_name(data)
    features = _features(pixi, extras)
    tables = [
        pixi,
        *(t for n, t in pixi.get("feature", {}).items() if canonicalize_name(n) in features),
    ]

    lines = [*map(str, declared_requirements(data, features))]
    conda = []
    is_package = False
    for table, marker in _for_linux(tables):
        for name, given in table.get("dependencies", {}).items():
            version = given if isinstance(given, str) else given.get("version", "")
            conda.append(CondaPackage(name.lower(), version.replace(" ", ""), marker=marker))
        for name, given in table.get("pypi-dependencies", {}).items():
            is_package |= canonicalize_name(name) == itself
            lines.append(with_markers(_requirement(name, given, path.parent), marker))

    counterparts, python = from_conda(path, conda, lines, pip_wins=False)
    of_conda = f"=={python}.*" if python.named else str(python)
    names = {*pixi.get("feature", ()), *pixi.get("environments", ())}
    known: Table = {canonicalize_name(name): [] for name in (*names, *groups_of(data))}
    known |= extras_of(data)
    project = project | {
        "dependencies": [*lines, *counterparts],
        "requires-python": ",".join(filter(None, [project.get("requires-python"), of_conda])),
        "optional-dependencies": known,
    }
    uv = {"package": is_package} | tool_table(data, "uv")
    pixi["pypi-options"] = _index_options(pixi, tables[1:])
    return data | {"project": project, "tool": data["tool"] | {"uv": uv, "pixi": pixi}}


def _index_options(pixi: Table, features: list[Table]) -> Table:
    """Gather the indexes of the chosen features, the default one and the workspace, in order."""
    workspace = pixi.get("workspace") or pixi.get("project", {})
    options = [table.get("pypi-options", {}) for table in (*features, pixi, workspace)]
    return {
        key: [place for table in options for place in as_list(table.get(key, []))]
        for key in ("index-url", "extra-index-urls", "find-links")
    }


def _features(pixi: Table, extras: tuple[str, ...]) -> tuple[str, ...]:
    """List the features that `extras` names, directly or through environments."""
    features = list(extras)
    for name, given in pixi.get("environments", {}).items():
        if canonicalize_name(name) in ("default", *extras):
            named = given if isinstance(given, list) else given.get("features", ())
            features += map(canonicalize_name, named)
    return tuple(dict.fromkeys(features))


def _for_linux(tables: list[Table]) -> Iterator[tuple[Table, str]]:
    """Yield each table and its targets for Linux, with the marker that limits it."""
    for table in tables:
        yield table, ""
        for name, target in table.get("target", {}).items():
            if name in _TARGETS:
                yield target, _TARGETS[name]


def _requirement(name: str, given: str | Table, folder: Path) -> str:
    """Write an entry of `pypi-dependencies` in pip's format."""
    entry: Table = {"version": given} if isinstance(given, str) else given
    if "index" in entry:
        raise ValueError(f"the `index` of {name} is not read; name it in [tool.uv.sources] instead")
    extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
    if entry.keys() & {"path", "git", "url"}:
        return f"{name}{extras} @ {source_address(name, entry, folder)}"
    version: str = entry.get("version", "*")
    return name + extras + ("" if version == "*" else version)
