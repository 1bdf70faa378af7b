"""Local projects, git commits and source packages, made into files that a host can install.

Pure Python becomes a wheel here. Anything with compiled code stays a source package, since only
the host can build it for itself.
"""

import hashlib
import shutil
import sys
import tarfile
import zipfile
from contextlib import suppress
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import Any

import tomli_w
from packaging.utils import canonicalize_name, parse_wheel_filename

from ...catalog.tables import parse_toml
from ...model.findings import FindingError, error
from ...model.stack import Artifact
from ...support.downloads import fetch
from ...support.local import cache_dir, scratch_dir, sha256_file
from ...support.once import once
from ...support.text import read_text, redact
from ..project.model import uv_settings
from .indexes import Indexes
from .uv import run_program, run_uv


def local_artifact(path: Path) -> Artifact:
    if path.suffix == ".whl":
        name, version = map(str, parse_wheel_filename(path.name)[:2])
    else:
        name, version = _sdist_identity(path)
    return Artifact(name, version, path.name, sha256_file(path), path.stat().st_size, path.as_uri())


@once
def build_project(name: str, folder: Path, indexes: Indexes, config: str) -> Artifact:
    with scratch_dir() as scratch:
        if tools := _tools(name, config):
            folder = shutil.copytree(folder, scratch / name, symlinks=True)
            _declare(tools, folder)
        return build_sdist(_build(folder, "--sdist", indexes, config), indexes, config)


@once
def build_sdist(sdist: Path, indexes: Indexes, config: str) -> Artifact:
    """Build a source package. `config` is the application's settings for uv."""
    tools = _tools(_sdist_identity(sdist)[0], config)
    # Building can take minutes, and every plan needs the result, so the cache notes which it was.
    key = hashlib.sha256(repr((sha256_file(sdist), tools)).encode()).hexdigest()
    note = cache_dir() / "built" / key
    if note.is_file():
        return local_artifact(note.resolve())
    if tools:
        sdist = _with_tools(sdist, tools)
    try:
        wheel = _build(sdist, "--wheel", indexes, config)
    except FindingError as refusal:
        if refusal.findings[0].kind == "no-module":  # no host would have it either
            raise
        return local_artifact(sdist)  # the controller lacks a compiler, say; the host may have one
    result = wheel if wheel.name.endswith("-none-any.whl") else sdist
    if cache_dir() in result.parents:
        with suppress(OSError):
            note.parent.mkdir(exist_ok=True)
            note.unlink(missing_ok=True)
            note.symlink_to(result)
    return local_artifact(result)


def _tools(name: str, config: str) -> list[str]:
    """List what a package needs for its build and does not declare, by the application's word."""
    extra = uv_settings(config).get("extra-build-dependencies", {})
    tools = (tool for key in extra if canonicalize_name(key) == name for tool in extra[key])
    return [tool["requirement"] if isinstance(tool, dict) else tool for tool in tools]


def _declare(tools: list[str], top: Path) -> None:
    path = top / "pyproject.toml"
    project = parse_toml(read_text(path)) if path.exists() else {}
    system = project.setdefault("build-system", {})
    system["requires"] = [*system.get("requires", ["setuptools"]), *tools]
    path.unlink(missing_ok=True)  # it may be a link to the user's own file
    path.write_text(tomli_w.dumps(project), "utf-8")


def _with_tools(sdist: Path, tools: list[str]) -> Path:
    """Repack a source package so that it declares these build tools, here and on any host."""
    with scratch_dir() as scratch:
        if zipfile.is_zipfile(sdist):
            shutil.unpack_archive(sdist, scratch / "tree", "zip")
        else:
            shutil.unpack_archive(sdist, scratch / "tree", filter="data")
        top = next((scratch / "tree").glob("*/PKG-INFO")).parent
        _declare(tools, top)
        return fetch(shutil.make_archive(str(scratch / top.name), "gztar", top.parent), None)


def check_out(vcs: dict[str, Any], requirements: tuple[str, ...]) -> Path:
    """Check out a commit that uv chose, with the credentials that the requirement holds."""
    url = vcs["url"]
    for word in " ".join(requirements).split():
        address = word.partition("git+")[2]
        if address and redact(address).startswith(redact(url)) and "@" in address.split("/")[2]:
            scheme, _, login, _ = address.split("/", 3)
            url = f"{scheme}//{login}/{url.split('/', 3)[3]}"
    return _check_out(url, vcs["commit-id"])


@once
def _check_out(url: str, commit: str) -> Path:
    target = cache_dir() / "checkouts" / commit
    if not target.exists():
        failure = error("download-failed", f"Could not clone {redact(url)}.", "Check the address.")
        # By configuration, which keeps the address out of git's arguments.
        hidden = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": f"url.{url}.insteadOf"}
        hidden["GIT_CONFIG_VALUE_0"] = "source:"
        with scratch_dir() as scratch:
            run_program(["git", "clone", "--quiet", "source:", "tree"], failure, scratch, hidden)
            for step in (
                ["checkout", "--quiet", commit],
                ["submodule", "update", "--init", "--recursive"],
            ):
                run_program(["git", *step], failure, scratch / "tree", hidden)
            target.parent.mkdir(exist_ok=True)
            shutil.move(scratch / "tree", target)
    return target


def _build(source: Path, kind: str, indexes: Indexes, config: str) -> Path:
    failure = error("unresolvable", f"{source} does not build.", "Mend the project.")
    with scratch_dir() as scratch:
        limits = uv_settings(config).get("build-constraint-dependencies", ())
        (scratch / ".limits").write_text("\n".join(limits), "utf-8")
        arguments = [
            "build",
            kind,
            str(source),
            "--out-dir",
            str(scratch),
            "--python",
            sys.executable,
            *(["--build-constraints", ".limits"] if limits else []),
        ]
        run_uv(arguments, failure, scratch, indexes)
        return fetch(next(path for path in scratch.iterdir() if path.name[0] != "."), None)


def _sdist_identity(path: Path) -> tuple[str, str]:
    def top(name: str) -> bool:
        return name.count("/") == 1 and name.endswith("/PKG-INFO")

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            data = b"".join(map(zipped.read, filter(top, zipped.namelist())))
    else:
        with tarfile.open(path) as tarred:
            streams = map(tarred.extractfile, filter(top, tarred.getnames()))
            data = b"".join(stream.read() for stream in streams if stream)
    metadata = BytesHeaderParser().parsebytes(data)
    if not metadata["Name"]:
        message = f"{path.name} is no source package: it has no PKG-INFO."
        raise FindingError(error("unresolvable", message, "Give its folder, or a git URL."))
    return canonicalize_name(metadata["Name"]), metadata["Version"]
