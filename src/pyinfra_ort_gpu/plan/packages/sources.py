"""Local projects, git commits and source packages, made into files that a host can install.

Pure Python becomes a wheel here. Anything with compiled code stays a source package, since only
the host can build it for itself.
"""

import hashlib
import re
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import Any

import tomli_w
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from ...catalog.tables import parse_toml
from ...model.findings import Finding, FindingError, error
from ...model.stack import Artifact
from ...support.downloads import fetch
from ...support.local import cache_dir, scratch_dir, sha256_file
from ...support.once import once
from ...support.text import read_text, redact
from ..project.files import OLD_SETUPTOOLS, bad, setuptools_limits
from ..project.tables import uv_settings
from .archives import pack
from .indexes import Indexes
from .placeholder import run_uv_avoiding_torch
from .recent import note_use
from .uv import missing_module, run_program

# The time of every file that is packed here, in 2020. A wheel can hold none before 1980.
_PACKED_AT = 1_600_000_000


def local_artifact(path: Path) -> Artifact:
    """Describe a wheel or a source package on the controller: its name, version and hash."""
    if path.suffix == ".whl":
        name, version = map(str, parse_wheel_filename(path.name)[:2])
    else:
        name, version = _sdist_identity(path)
    return Artifact(name, version, path.name, sha256_file(path), path.stat().st_size, path.as_uri())


@once
def build_project(name: str, folder: Path, indexes: Indexes, config: str) -> Artifact:
    """Build a git checkout into a wheel, or into a source package if it has compiled code."""
    return build_sdist(_build(folder, name, "--sdist", indexes, config), indexes, config)


def build_sdist(
    sdist: Path, indexes: Indexes, config: str, versions: Mapping[str, str] = {}
) -> Artifact:
    """Build a source package into a wheel, and return that if it is pure Python.

    Otherwise return the source package, for the host to build. `config` is the application's
    settings for uv, and `versions` are those of its packages. A build that imports one of these
    without declaring it gets that version, since an extension fits only the torch that built it.
    """
    pins = {name: f"{name}=={Version(number).public}" for name, number in versions.items()}
    pins["pkg-resources"] = OLD_SETUPTOOLS
    named = _extra_build_requirements(_sdist_identity(sdist)[0], config)
    tools = [pins.get(canonicalize_name(line), line) for line in named]
    while True:
        try:
            return _build_sdist(sdist, indexes, config, tuple(tools))
        except FindingError as failure:
            tool = pins.get(canonicalize_name(missing_module(failure)))
            if not tool or tool in tools:
                raise
            tools.append(tool)


@once
def _build_sdist(sdist: Path, indexes: Indexes, config: str, extra: tuple[str, ...]) -> Artifact:
    name = _sdist_identity(sdist)[0]
    options = build_options(name, config)
    # Building can take minutes, and every plan needs the result, so the cache keeps a link to it.
    key = hashlib.sha256(repr((sha256_file(sdist), [*extra], *options)).encode()).hexdigest()
    link = cache_dir() / "built" / key
    note_use(name, link)
    if link.is_file():
        note_use(name, link.readlink().parent)
        return local_artifact(link.readlink())
    if extra:
        sdist = _repacked(sdist, extra)
    try:
        wheel = sdist
        if not _extends_torch(sdist, extra):
            wheel = _build(sdist, name, "--wheel", indexes, config)
    except FindingError as refusal:
        if refusal.findings[0].kind == "no-module" or options:  # a host would do no better
            raise
        return local_artifact(sdist)  # the controller lacks a compiler, say; the host may have one
    result = wheel if wheel.name.endswith("-none-any.whl") else sdist
    if result == sdist:
        refuse_options_on_host(name, config)
    if cache_dir() in result.parents:
        with suppress(OSError):
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(result)
    return local_artifact(result)


def _extends_torch(sdist: Path, extra: Sequence[str]) -> bool:
    """Say whether a repacked package has CUDA code for torch. A build would fetch gigabytes."""
    if not any(re.match(r"torch\b(?![-_.])", line) for line in extra):
        return False
    with tarfile.open(sdist) as archive:
        return any(name.endswith(".cu") for name in archive.getnames())


def _extra_build_requirements(name: str, config: str) -> list[str]:
    """List the `extra-build-dependencies` that the application's settings give for a package."""
    by_package = uv_settings(config).get("extra-build-dependencies", {})
    keys = [key for key in by_package if canonicalize_name(key) == name]
    entries = [entry for key in keys for entry in by_package[key]]
    return [entry["requirement"] if isinstance(entry, dict) else entry for entry in entries]


def _add_build_requirements(extra: Sequence[str], top: Path) -> None:
    path = top / "pyproject.toml"
    project = parse_toml(read_text(path)) if path.exists() else {}
    system = project.setdefault("build-system", {})
    system["requires"] = [*system.get("requires", ["setuptools"]), *extra]
    path.unlink(missing_ok=True)  # it may be a link to the user's own file
    path.write_text(tomli_w.dumps(project), "utf-8")


def _repacked(sdist: Path, extra: Sequence[str] = ()) -> Path:
    """Repack a source package without times or owners, and with further build requirements."""
    _sdist_identity(sdist)  # this refuses an archive without a PKG-INFO
    with scratch_dir() as scratch:
        if zipfile.is_zipfile(sdist):
            shutil.unpack_archive(sdist, scratch / "tree", "zip")
        else:
            shutil.unpack_archive(sdist, scratch / "tree", filter="data")
        top = next((scratch / "tree").glob("*/PKG-INFO")).parent
        if extra:
            _add_build_requirements(extra, top)
        paths = sorted(top.rglob("*"))
        members = ((str(path.relative_to(top.parent)), path) for path in paths)
        return pack(f"{top.name}.tar.gz", members, _PACKED_AT)


def check_out(vcs: dict[str, Any], requirements: tuple[str, ...]) -> Path:
    """Check out a commit that uv chose, with the requirement's login, and return its folder."""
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
    note_use(redact(url), target)
    if not target.exists():
        failure = error("download-failed", f"Could not clone {redact(url)}.", "Check the address.")
        # The URL may hold a login, so it goes into git's environment and not into its arguments.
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


def _build(source: Path, name: str, kind: str, indexes: Indexes, config: str) -> Path:
    """Build with `kind`, --sdist or --wheel, and return the result in the cache."""
    failure = error("unresolvable", f"{source} does not build.", "Fix the project's build.")
    return run_build(source, name, [kind], indexes, config, failure)


def build_options(name: str, config: str) -> list[str]:
    """Return uv's options for the `--config-settings` that the application gives a package."""
    settings = uv_settings(config).get("config-settings-package", {}).get(name, {})
    return [f"--config-setting={key}={each}" for key in settings for each in settings[key]]


def refuse_options_on_host(name: str, config: str) -> None:
    """Refuse `--config-settings` for a package that each host compiles, since hosts get none."""
    if build_options(name, config):
        raise bad(
            f"{name} has compiled code, so hosts build it, and they take no --config-settings.",
            "Build its wheel with those settings, and name that file in ort_requirements.",
        )


def run_build(
    source: Path,
    name: str,
    options: list[str],
    indexes: Indexes,
    config: str,
    failure: Finding,
    variables: Mapping[str, str] = {},
) -> Path:
    """Run `uv build` on the folder or source package of `name`. Return the result in the cache."""
    with scratch_dir() as scratch:
        extra = _extra_build_requirements(name, config)
        if extra and source.is_dir():  # `uv build` ignores that setting
            source = shutil.copytree(source, scratch / "project", symlinks=True)
            _add_build_requirements(extra, source)
        old = setuptools_limits(source)
        constraints = [*uv_settings(config).get("build-constraint-dependencies", ()), *old]
        # setuptools would work in the project's folder, and pack what an earlier build left there.
        place = str(scratch).replace("%", "%%")
        folders = f"[build]\nbuild_base={place}/build\n[egg_info]\negg_base={place}\n"
        (scratch / "setuptools.cfg").write_text(folders, "utf-8")
        variables = dict(variables)
        if "--wheel" in options:
            variables["DIST_EXTRA_CONFIG"] = str(scratch / "setuptools.cfg")
        if source.is_file():  # a folder's build might take its version from this date
            variables["SOURCE_DATE_EPOCH"] = str(_PACKED_AT)
        arguments = [
            *("build", *options, str(source), "--out-dir", "out", "--python", sys.executable),
            *build_options(name, config),
        ]
        run_uv_avoiding_torch(arguments, failure, scratch, indexes, variables, constraints)
        built = next((scratch / "out").glob("[!.]*"))
        built = fetch(built, None) if built.suffix == ".whl" else _repacked(built, old)
    note_use(local_artifact(built).name, built.parent)
    return built


def _sdist_identity(path: Path) -> tuple[str, str]:
    """Return a source package's name and version, from its PKG-INFO."""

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
        message = f"{path.name} is not a source package: it has no PKG-INFO."
        raise FindingError(error("unresolvable", message, "Give its folder, or a git URL."))
    return canonicalize_name(metadata["Name"]), metadata["Version"]
