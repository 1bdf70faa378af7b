"""Reads the locks of other tools: pylock.toml, and uv.lock, which uv turns into one."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w
from packaging.utils import canonicalize_name

from ...model.findings import error
from ...support.local import scratch_dir
from .model import (
    LOCKED_INDEX,
    ORT_NAMES,
    Project,
    marked,
    required_python,
    toml_of,
    unknown_extras,
)
from .pyproject import build_settings

_CHOICE = re.compile(r"""["']([\w.-]+)["']\s+(not\s+)?in\s+(?:extras|dependency_groups)""")


def read_pylock(path: Path, extras: tuple[str, ...]) -> Project:
    lock = toml_of(path)
    if not str(lock["lock-version"]).startswith("1."):
        raise ValueError(f"its lock-version is {lock['lock-version']}, and only 1 is known")
    usual = [*map(canonicalize_name, lock.get("default-groups", ()))]
    known = map(canonicalize_name, [*lock.get("extras", ()), *lock.get("dependency-groups", ())])
    unknown_extras(path, extras, {*known, *usual})
    return _project(path.parent, lock, {*extras, *usual})


def read_uv_lock(path: Path, extras: tuple[str, ...]) -> Project:
    """Have uv export the lock. It gets a stand-in for the pyproject.toml, which may be absent."""
    from ..packages.uv import run_uv

    lock = toml_of(path)
    packages = lock["package"]
    root = next((each for each in packages if "." in each["source"].values()), None)
    if not root:
        packages.append(root := _root_for(packages))
    groups = {*root.get("dev-dependencies", ()), *root.get("metadata", {}).get("requires-dev", ())}
    optional = {*root.get("optional-dependencies", ())}
    optional.update(root.get("metadata", {}).get("provides-extras", ()))
    unknown_extras(path, extras, groups | optional)
    stand_in = {
        "project": {
            "name": root["name"],
            "version": "0",
            "optional-dependencies": {name: [] for name in optional},
        },
        "dependency-groups": {name: [] for name in groups},
        "tool": {"uv": {"workspace": {}}},
    }
    arguments = ["export", "--frozen", "--offline", "--no-emit-project", "--no-default-groups"]
    arguments += [f"--extra={name}" for name in extras if name in optional]
    arguments += [f"--group={name}" for name in extras if name in groups]
    failure = error("bad-setting", f"uv cannot read {path}.", "Make it again with `uv lock`.")
    with scratch_dir() as scratch:
        (scratch / "uv.lock").write_text(tomli_w.dumps(lock), "utf-8")
        (scratch / "pyproject.toml").write_text(tomli_w.dumps(stand_in), "utf-8")
        run_uv([*arguments, "--quiet", "--output-file", "pylock.toml"], failure, scratch)
        project = _project(path.parent, toml_of(scratch / "pylock.toml"), set())
    return replace(project, python=required_python(lock))


def _root_for(packages: list[dict[str, Any]]) -> dict[str, Any]:
    """Make up the project that a lock lacks: it needs whatever no other package does."""
    needed = set()
    for package in packages:
        optional = [*package.get("optional-dependencies", {}).values()]
        optional += package.get("dev-dependencies", {}).values()
        for group in (package.get("dependencies", ()), *optional):
            needed |= {each["name"] for each in group}
    dependencies = []
    for package in (each for each in packages if each["name"] not in needed):
        entry = {key: package[key] for key in package if key in ("name", "version", "source")}
        if markers := package.get("resolution-markers"):
            entry["marker"] = " or ".join(f"({marker})" for marker in markers)
        dependencies.append(entry)
    source = {"virtual": "."}
    return {"name": "ort-gpu-stack", "version": "0", "source": source, "dependencies": dependencies}


def _project(folder: Path, lock: dict[str, Any], chosen: set[str]) -> Project:
    """Pin each package to its version and hashes, and to the index that it came from."""

    def decided(match: re.Match[str]) -> str:
        holds = (canonicalize_name(match[1]) in chosen) != bool(match[2])
        return f"python_version {'>' if holds else '<'} '0'"

    lines, indexed = [], []
    named = Counter(p["index"] for p in lock.get("packages", ()) if "://" in p.get("index", ""))
    indexes = {url: f"{LOCKED_INDEX}{n}" for n, (url, _) in enumerate(named.most_common())}
    # The index that most packages came from is the default one, for which a mirror may stand in.
    # One with local versions, as in "2.8.0+cu128", is a framework's own, and lacks our packages.
    vendors = {p.get("index") for p in lock.get("packages", ()) if "+" in p.get("version", "")}
    main = next((url for url in indexes if url not in vendors), None)
    sources: dict[str, list[dict[str, str]]] = {}
    for package in lock.get("packages", ()):
        name, marker = package["name"], _CHOICE.sub(decided, package.get("marker", ""))
        files = [*package.get("wheels", ()), *filter(None, map(package.get, ("sdist", "archive")))]
        if place := None if name in ORT_NAMES and "version" in package else _place(folder, package):
            line = marked(f"{name} @ {place}", marker)
        else:
            line = marked(f"{name}=={package['version']}", marker)
            near = {(folder / file["path"]).parent for file in files if "path" in file}
            lines += [f"--find-links {each.resolve().as_uri()}" for each in near if each.is_dir()]
            if package.get("index") in {*indexes} - {main} and name not in ORT_NAMES:
                source = {"index": indexes[package["index"]]}
                sources.setdefault(name, []).append(source | ({"marker": marker} if marker else {}))
                indexed.append(line)
        lines.append(line + "".join(map(_hash_option, files)))
    settings = build_settings(folder)
    if indexes:
        listed = [
            {"name": label, "url": url, "default" if url == main else "explicit": True}
            for url, label in indexes.items()
        ]
        settings |= {"index": listed, "sources": sources}
    python = required_python(lock)
    return Project(
        folder, (*dict.fromkeys(lines),), (), python, settings, (*indexed,), from_lock=True
    )


def _hash_option(file: dict[str, Any]) -> str:
    hashes = file.get("hashes", {})
    algorithm = "sha256" if "sha256" in hashes else max(hashes, default=None)
    return f" --hash={algorithm}:{hashes[algorithm]}" if algorithm else ""


def _place(folder: Path, package: dict[str, Any]) -> str | None:
    """Return the address of a package that no index has."""
    source = package.get("vcs") or package.get("directory") or package.get("archive")
    if not source:
        return None
    place = str(source.get("url") or (folder / source["path"]).resolve().as_uri())
    if "vcs" in package:
        place = f"{source['type']}+{place}@{source['commit-id']}"
    if inside := source.get("subdirectory"):
        place += f"/{inside}" if "directory" in package else f"#subdirectory={inside}"
    return place
