"""Has uv check a uv.lock against its project, and export it as a pylock.toml. Both are offline."""

import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

import tomli_w
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from ...catalog.tables import parse_toml
from ...model.findings import error
from ...support.local import scratch_dir
from ..packages.uv import TIME_LIMIT, run_uv
from .files import bad, require_plain_utf8, text_of, toml_of
from .markers import PYTHONS
from .model import check_extras
from .tables import Table

_MISMATCH = re.compile(r"(?:Ignoring|Resolving despite) existing lockfile(?::| due to) (.*)")
_OTHER_PYTHON = "incompatible with the project's Python requirement"
_OUTDATED = "needs to be updated"
# Rewrites the version in the description that uv asks an interpreter for.
_CHANGE_VERSION = """
import json, sys
found = json.load(sys.stdin)
minor = sys.argv[1].rpartition(".")[0]
found["markers"].update(python_full_version=sys.argv[1], python_version=minor)
json.dump(found, sys.stdout)
"""


def uv_as_pylock(path: Path, extras: tuple[str, ...], member: Path | None = None) -> Table:
    """Return the pylock.toml for one project of a uv.lock, with its extras and groups in `extras`.

    `member` is that project's folder; the default is the lock's own. For a workspace whose root
    is no project, all the members are taken. uv gets a stand-in for the pyproject.toml, since that
    may be absent.
    """
    lock = toml_of(path)
    packages = lock["package"]
    root = _package_in(packages, ".")
    if not root:
        root = _root_for(lock, with_members=member is not None)
        packages.append(root)
    place = os.path.relpath(member or path.parent, path.parent)
    project = _package_in(packages, place)
    if not project:
        raise _stale(path, f"It does not have the member {place}.")

    metadata = project.get("metadata", {})
    groups = {*project.get("dev-dependencies", ()), *metadata.get("requires-dev", ())}
    optional = {*project.get("optional-dependencies", ()), *metadata.get("provides-extras", ())}
    if not member:
        check_extras(path, extras, groups | optional)
    stand_in = {
        "project": {
            "name": project["name"],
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
        exported = toml_of(scratch / "pylock.toml")
    return exported | {"requires-python": lock.get("requires-python", "")}


def _package_in(packages: list[Table], place: str) -> Table | None:
    """Return the locked project whose folder is `place`, as a path from the lock."""
    for package in packages:
        if any(
            package["source"].get(kind) == place for kind in ("editable", "virtual", "directory")
        ):
            return package
    return None


def _root_for(lock: Table, with_members: bool) -> Table:
    """Make up the root project that a lock lacks.

    It needs the workspace's members, or else whatever no other package needs.
    """
    packages = lock["package"]
    manifest = lock.get("manifest", {})
    needed = set()
    for package in packages:
        optional = [*package.get("optional-dependencies", {}).values()]
        optional += package.get("dev-dependencies", {}).values()
        for group in (package.get("dependencies", ()), *optional):
            needed |= {each["name"] for each in group}
    names = {package["name"] for package in packages} - needed

    def references(wanted: list[Table]) -> list[Table]:
        found = []
        for package in packages:
            for each in (each for each in wanted if each["name"] == package["name"]):
                entry = {k: package[k] for k in package if k in ("name", "version", "source")}
                forks = " or ".join(f"({m})" for m in package.get("resolution-markers", ()))
                markers = [forks, each.get("marker")]
                if any(markers):
                    entry["marker"] = " and ".join(f"({m})" for m in markers if m)
                found.append(entry | {"extra": each.get("extras", [])})
        return found

    root = {"name": "ort-gpu-stack", "version": "0", "source": {"virtual": "."}}
    if not with_members:
        return root | {"dependencies": references([{"name": name} for name in names])}
    groups = manifest.pop("dependency-groups", {})
    return root | {
        "dependencies": references([{"name": name} for name in manifest.get("members", ())]),
        "dev-dependencies": {name: references(wanted) for name, wanted in groups.items()},
    }


def check_fresh(path: Path, folder: Path, requires_python: str) -> None:
    """Refuse a uv.lock that `uv sync --locked` would refuse for the project in `folder`.

    The controller's own settings for uv, such as a mirror, count only if they make the lock valid.
    Where uv cannot tell without a network, this passes, and the caller compares the versions.
    """
    head = parse_toml(text_of(path).partition("\n[[package]]")[0])  # the rest can be megabytes
    pythons = SpecifierSet(head.get("requires-python", "")) & requires_python
    with scratch_dir() as scratch:
        python = _interpreter(pythons, scratch)
        command = [find_uv_bin(), "lock", "--check", "--offline", "--verbose", "--python", python]
        neutral = {k: v for k, v in os.environ.items() if k == "UV_CACHE_DIR" or k[:3] != "UV_"}
        neutral |= {"XDG_CONFIG_HOME": str(scratch), "XDG_CONFIG_DIRS": str(scratch)}
        outputs = []
        for environment in (neutral, dict(os.environ)):
            result = subprocess.run(
                command,
                cwd=folder,
                env=environment | {"NO_COLOR": "1", "UV_NO_WRAP": "1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIME_LIMIT,
            )
            if result.returncode == 0:
                return
            outputs.append(result.stderr.decode("utf-8", "replace"))

    mismatch = _MISMATCH.search(outputs[0])
    if mismatch:
        raise _stale(path, f"uv reports: {mismatch[1].rstrip('.')}.")
    if _OUTDATED in outputs[0]:
        raise _stale(path, f"uv reports that it {_OUTDATED}.")
    if _OTHER_PYTHON in outputs[0]:
        raise _stale(path, "It was made for other versions of Python.")
    require_plain_utf8(folder / "pyproject.toml", path)


def _stale(path: Path, cause: str) -> Exception:
    return bad(f"{path} does not match its project. {cause}", "Run `uv lock`.")


def _interpreter(allowed: SpecifierSet, scratch: Path) -> str:
    """Return a Python that uv accepts for a project, although it only reads its version.

    If the project rules out the controller's, that is a script which reports another version.
    """
    versions = [f"{python}.{micro}" for python in PYTHONS[2:] for micro in range(30)]
    version = next(allowed.filter(versions), None)
    if not version or allowed.contains(platform.python_version(), prereleases=True):
        return sys.executable
    change = shlex.join([sys.executable, "-I", "-c", _CHANGE_VERSION, version])
    script = scratch / "python"
    script.write_text(f'#!/bin/sh\n{shlex.quote(sys.executable)} "$@" | {change}\n', "utf-8")
    script.chmod(0o700)
    return str(script)
