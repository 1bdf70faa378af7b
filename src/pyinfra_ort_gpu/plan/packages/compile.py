"""Requirements to one file for each package, for a kind of host."""

import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli_w
from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from ...catalog.index import IndexFile, size_of
from ...catalog.tables import parse_toml
from ...model.findings import FindingError, error
from ...model.stack import Artifact
from ...support.downloads import fetch
from ...support.local import local_path, scratch_dir
from ...support.once import once
from ...support.secrets import hide
from ...support.tags import supported_tags
from ...support.text import redact
from ..project.model import bad, uv_settings
from ..project.variables import VARIABLE
from .hashes import Hashes, check_file, listed_for, mismatch, needs_content, unhashed
from .indexes import Indexes, check_searched, indexes_for, with_links_first, without_indexes
from .sources import build_project, build_sdist, check_out, local_artifact
from .uv import run_uv, with_any_login

# uv resolves for these glibc minors only.
_UV_GLIBC = (17, 28, *range(31, 41))
# Building these takes a host hours, where an older release has a wheel.
_NEVER_BUILT = ("onnxruntime-gpu", "numpy", "protobuf", "ml-dtypes")


@dataclass(frozen=True)
class Kind:
    """The traits of a host that decide which files it can install."""

    python: Version
    arch: str
    glibc: Version


@dataclass(frozen=True)
class Question:
    kind: Kind
    index: str | None
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    preferred: tuple[tuple[str, str], ...] = ()  # names and versions to keep where they still do
    sources: bool = False  # whether source packages may be used
    binary: tuple[str, ...] = ()  # names for which they may not
    config: str = ""  # the application's settings for uv, as a pyproject.toml
    hashes: Hashes = ()
    require_hashes: bool = False  # whether every package but ONNX Runtime must be among `hashes`
    from_lock: bool = False  # whether another tool has already chosen each file
    dependencies: bool = True  # whether to add what the requirements depend on

    @property
    def indexes(self) -> Indexes:
        return indexes_for(self.index, (*self.requirements, *self.constraints), self.config)


@once
def solve(question: Question) -> tuple[dict[str, Any], ...]:
    """Return the `packages` of uv's pylock.toml, each with a file that installs on the host."""
    _check_variables(question)
    if not question.from_lock:
        lines = (*question.requirements, *question.constraints)
        question = replace(question, config=with_links_first(question.config, lines))
    question = _with_sourced_overrides(question)
    too_new: list[str] = []
    never_built = (*_NEVER_BUILT, *question.binary)
    while True:
        packages = _compile(question, too_new)
        # For glibc 2.27 uv must be asked about 2.28, so some of its choices may not install.
        unfit = [
            f"{package['name']}!={package['version']}"
            for package in packages
            if "wheels" in package
            and not _best_wheel(package, question.kind)
            and not ("sdist" in package and question.sources and package["name"] not in never_built)
        ]
        if not unfit:
            return packages
        too_new += unfit


@once
def pin(question: Question) -> tuple[Artifact, ...]:
    packages = solve(question)
    if question.require_hashes:
        lacking = [p["name"] for p in packages if not _listed(p, question)]
        if lacking := [name for name in lacking if name != "onnxruntime-gpu"]:
            raise unhashed(lacking)
    return tuple(_artifact(package, question) for package in packages)


def _check_variables(question: Question) -> None:
    """Refuse a URL with a gap. Its index would seem to lack a package, and another would serve."""
    lines = (*question.requirements, *question.constraints)
    urls = [index["url"] for index in uv_settings(question.config).get("index", ())]
    if unset := VARIABLE.search(" ".join([*lines, *urls])):
        message = f"ort_requirements uses the variable {unset[1]}, which has no value."
        raise bad(message, f"Set {unset[1]} in the controller's environment.")


def _with_sourced_overrides(question: Question) -> Question:
    """Override by a file's address each package that has both an override and an index of its own.

    uv would drop the index along with the requirement that the override replaces.
    """
    settings = uv_settings(question.config)
    overrides = [*map(Requirement, settings.pop("override-dependencies", ()))]
    sourced = [
        each for each in overrides if canonicalize_name(each.name) in settings.get("sources", {})
    ]
    if not sourced:
        return question
    project = {"name": "ort-gpu-stack", "version": "0", "dependencies": [*map(str, sourced)]}
    alone = replace(
        question,
        requirements=tuple(line for line in question.requirements if line.startswith("-")),
        config=tomli_w.dumps({"project": project, "tool": {"uv": settings}}),
        dependencies=False,
    )
    document = parse_toml(question.config)
    for package in solve(alone):
        url = _with_login(_file_of(package, question)["url"], question)
        document["tool"]["uv"]["override-dependencies"].append(f"{package['name']} @ {url}")
    return replace(question, config=tomli_w.dumps(document))


def _compile(question: Question, too_new: list[str]) -> tuple[dict[str, Any], ...]:
    kind = question.kind
    known = [minor for minor in _UV_GLIBC if minor <= max(kind.glibc.minor, 17)]
    glibc = 28 if 24 <= kind.glibc.minor < 28 else known[-1]
    inputs = {
        "requirements.in": without_indexes(question.requirements),
        "constraints.txt": (*without_indexes(question.constraints), *too_new),
        "excludes.txt": question.excludes,
        **({"pyproject.toml": (question.config,)} if question.config else {}),
    }
    failure = error(
        "unresolvable",
        f"No set of packages serves Python {kind.python} on {kind.arch} with glibc {kind.glibc}.",
        "Loosen the pins that uv names, or add what it misses to the index.",
    )
    with scratch_dir() as folder:
        for name, lines in inputs.items():
            (folder / name).write_text("\n".join(lines) + "\n", "utf-8")
        output = folder / "pylock.toml"
        if question.preferred:  # uv prefers what its output file already holds
            rows = [{"name": name, "version": version} for name, version in question.preferred]
            earlier = {"lock-version": "1.0", "created-by": "uv", "packages": rows}
            output.write_text(tomli_w.dumps(earlier), "utf-8")
        arguments = [
            *("pip", "compile", "requirements.in", "--quiet", "--output-file", output.name),
            *(["pyproject.toml"] if "project" in parse_toml(question.config) else []),
            *("--constraints", "constraints.txt", "--excludes", "excludes.txt"),
            *([] if question.dependencies else ["--no-deps"]),
            *("--python", sys.executable, "--no-python-downloads"),
            *("--python-version", str(kind.python)),
            *("--python-platform", f"{kind.arch}-manylinux_2_{glibc}"),
            *(
                f"--only-binary={name}"
                for name in ((*_NEVER_BUILT, *question.binary) if question.sources else [":all:"])
            ),
        ]
        run_uv(arguments, failure, folder, question.indexes)
        packages = parse_toml(output.read_text("utf-8")).get("packages", [])
        for package in packages:
            files = [package[key] for key in ("archive", "sdist", "directory") if key in package]
            for file in (*files, *package.get("wheels", ())):
                if "path" in file:
                    file["url"] = (folder / file["path"]).resolve().as_uri()
        return tuple(packages)


def _filename(file: dict[str, Any]) -> str:
    return str(file.get("name") or unquote(urlsplit(file["url"]).path).rpartition("/")[2])


def _best_wheel(package: dict[str, Any], kind: Kind) -> dict[str, Any] | None:
    offered = {
        tag: wheel
        for wheel in package.get("wheels", ())
        for tag in parse_wheel_filename(_filename(wheel))[3]
    }
    ranks = _ranks(kind)
    fitting = [tag for tag in offered if tag in ranks]
    return offered[min(fitting, key=ranks.__getitem__)] if fitting else None


@cache
def _ranks(kind: Kind) -> dict[Tag, int]:
    """Number the tags that a host takes, the best first."""
    tags = dict.fromkeys(supported_tags(kind.python, kind.arch, kind.glibc))
    return {tag: rank for rank, tag in enumerate(tags)}


def _listed(package: dict[str, Any], question: Question) -> list[str]:
    """List the hashes that the application gives for a package, by its name or by its address."""
    archive = [_filename(package["archive"])] if "archive" in package else []
    return listed_for(question.hashes, package["name"], *archive)


def _file_of(package: dict[str, Any], question: Question) -> dict[str, Any]:
    """Choose a package's file. A wheel with a listed hash goes before one that fits better."""
    listed = _listed(package, question)
    hashed = [w for w in package.get("wheels", ()) if w.get("hashes", {}).get("sha256") in listed]
    wheel = _best_wheel({"wheels": hashed}, question.kind) or _best_wheel(package, question.kind)
    if file := wheel or package.get("archive") or package.get("sdist"):
        return dict(file)
    message = f"{package['name']} has no file for this host."
    raise FindingError(error("unresolvable", message, "Pin a release that has one."))


def _artifact(package: dict[str, Any], question: Question) -> Artifact:
    if source := package.get("vcs") or package.get("directory"):
        root = (
            check_out(source, question.requirements)
            if "vcs" in package
            else local_path(source["url"])
        )
        assert root
        folder = root / source.get("subdirectory", "")
        if "vcs" in package and not question.from_lock:
            check_searched(package["name"], folder, _urls(question))
        return build_project(package["name"], folder, question.indexes, question.config)

    file, listed = _file_of(package, question), _listed(package, question)
    url, filename, sha256 = file["url"], _filename(file), file.get("hashes", {}).get("sha256")
    if path := local_path(url):
        check_file(path, listed)
        return _from_controller(path, question)
    if listed and sha256 and sha256 not in listed and not needs_content(listed, sha256):
        raise mismatch(filename)
    # A host gets no address that holds a secret, and no file without a hash.
    private = next((word for word in _urls(question) if redact(word) == redact(url) != word), None)
    if private or redact(hide(url)) != url or not sha256 or not filename.endswith(".whl"):
        path = fetch(private or _with_login(url, question), sha256, filename)
        check_file(path, listed)
        return _from_controller(path, question)
    if needs_content(listed, sha256):
        check_file(fetch(_with_login(url, question), sha256, filename), listed)
    row = IndexFile(filename, _with_login(url, question), sha256, file.get("size"), False)
    return Artifact(package["name"], package["version"], filename, sha256, size_of(row), url)


def _from_controller(path: Path, question: Question) -> Artifact:
    if path.suffix == ".whl":
        return local_artifact(path)
    return build_sdist(path, question.indexes, question.config)


def address(file: Artifact, question: Question) -> str:
    """Return a file's URL, with the login that the question holds for its server."""
    return _with_login(file.url, question)


def _with_login(url: str, question: Question) -> str:
    return with_any_login(url, _urls(question), question.config)


def _urls(question: Question) -> list[str]:
    words = " ".join(
        [
            question.index or "",
            *question.requirements,
            *question.constraints,
            question.config.replace('"', " "),
        ]
    ).split()
    return [word.partition("#")[0] for word in words if "://" in word]
