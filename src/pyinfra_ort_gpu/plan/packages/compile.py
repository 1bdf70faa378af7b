"""Resolves requirements with `uv pip compile`."""

import sys
from contextlib import suppress
from dataclasses import replace

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...catalog.tables import parse_toml
from ...model.findings import FindingError, error
from ...support.local import scratch_dir
from ...support.once import once
from ..project.files import OLD_SETUPTOOLS, bad
from ..project.tables import Table, uv_settings
from ..project.variables import VARIABLE
from . import shortcuts
from .hashes import with_own_hash
from .indexes import with_links_first, without_indexes
from .placeholder import run_uv_avoiding_torch
from .pylock import best_wheel, choose_file
from .query import PackageQuery
from .uv import missing_module

# uv resolves for these glibc minors only.
_UV_GLIBC = (17, 28, *range(31, 41))
# Building these takes a host hours, where an older release has a wheel.
_NEVER_BUILT = ("onnxruntime-gpu", "numpy", "protobuf", "ml-dtypes")
_CHANGE_REQUIREMENTS = (
    "Loosen the pins that uv names. If no index has a package, correct its name, add its index, or "
    "leave out the extra that asks for it."
)
_UPDATE_LOCK = (
    "The versions come from the project's lock. Update the package that uv names there, as with "
    "`uv lock --upgrade-package NAME` or `poetry update --lock NAME`, or add it to the index."
)


@once
def solve(query: PackageQuery) -> tuple[Table, ...]:
    """Resolve the requirements, and return the `packages` of uv's pylock.toml.

    Each package has a file that installs on the host.
    """
    _check_variables(query)
    return _from_cached_pages(query) or _by_extending(query) or _resolve(query)


def _from_cached_pages(query: PackageQuery) -> tuple[Table, ...] | None:
    """Ask no index, if uv's cache leads to exactly the wheels of the project's lock."""
    if shortcuts.may_be_as_locked(query):
        with suppress(FindingError):  # the cache lacks something, or the index will tell what fails
            packages = _resolve(query, offline=True)
            if shortcuts.is_as_locked(packages, query):
                return packages
    return None


def _by_extending(query: PackageQuery) -> tuple[Table, ...] | None:
    """Resolve only the lines that a query adds to an earlier one, if that moves no package."""
    if not query.extends:
        return None
    known = solve(query.extends)
    additions = shortcuts.additions(query, query.extends, known)
    try:
        return shortcuts.joined(known, solve(additions)) if additions else None
    except FindingError as failure:
        if failure.findings[0].code != "unresolvable":
            raise
        return None


def _resolve(query: PackageQuery, offline: bool = False) -> tuple[Table, ...]:
    if not query.sources_locked:
        lines = (*query.requirements, *query.constraints)
        query = replace(query, config=with_links_first(query.config, lines))
    query = _with_sourced_overrides(query)
    ruled_out: list[str] = []
    while True:
        packages = _compile(query, ruled_out, offline)
        # For glibc 2.27 uv must be asked about 2.28, so some of its choices may not install.
        too_new = [package for package in packages if not _installs(package, query)]
        if not too_new:
            return packages
        ruled_out += [f"{package['name']}!={package['version']}" for package in too_new]


def _installs(package: Table, query: PackageQuery) -> bool:
    if "wheels" not in package or best_wheel(package["wheels"], query.kind.tag_ranks):
        return True
    may_build = query.sources and package["name"] not in (*_NEVER_BUILT, *query.binary)
    return "sdist" in package and may_build


def _check_variables(query: PackageQuery) -> None:
    """Refuse a URL that has an unset variable.

    Its index would seem not to have a package, and uv would take that from another index.
    """
    lines = (*query.requirements, *query.constraints)
    urls = [index["url"] for index in uv_settings(query.config).get("index", ())]
    unset = VARIABLE.search(" ".join([*lines, *urls]))
    if unset:
        message = f"ort_requirements uses the variable {unset[1]}, which has no value."
        raise bad(message, f"Set {unset[1]} in the controller's environment.")


def _with_sourced_overrides(query: PackageQuery) -> PackageQuery:
    """Pin to a file's URL each package that has both an override and an index of its own.

    Otherwise uv would drop the index along with the requirement that the override replaces.
    """
    settings = uv_settings(query.config)
    entries = settings.pop("override-dependencies", ())
    overrides = [Requirement(each) for each in entries if isinstance(each, str)]
    sourced = [
        each for each in overrides if canonicalize_name(each.name) in settings.get("sources", {})
    ]
    if not sourced:
        return query
    project = {"name": "ort-gpu-stack", "version": "0", "dependencies": [*map(str, sourced)]}
    alone = replace(
        query,
        requirements=tuple(line for line in query.requirements if line.startswith("-")),
        config=tomli_w.dumps({"project": project, "tool": {"uv": settings}}),
        dependencies=False,
        locked_wheels=frozenset(),
        extends=None,
    )
    document = parse_toml(query.config)
    for package in solve(alone):
        file = choose_file(package, query.kind.tag_ranks, query.hashes)
        url = query.with_login(file["url"])
        document["tool"]["uv"]["override-dependencies"].append(f"{package['name']} @ {url}")
    return replace(query, config=tomli_w.dumps(document))


def _compile(query: PackageQuery, ruled_out: list[str], offline: bool) -> tuple[Table, ...]:
    """Run uv once. `ruled_out` has further constraints, such as "numpy!=2.3.0"."""
    kind = query.kind
    known = [minor for minor in _UV_GLIBC if minor <= max(kind.glibc.minor, 17)]
    glibc = 28 if 24 <= kind.glibc.minor < 28 else known[-1]
    inputs = {
        "requirements.in": tuple(map(with_own_hash, without_indexes(query.requirements))),
        "constraints.txt": (*without_indexes(query.constraints), *ruled_out),
        "excludes.txt": query.excludes,
        **({"pyproject.toml": (query.config,)} if query.config else {}),
    }
    only_binary = (*_NEVER_BUILT, *query.binary) if query.sources else (":all:",)
    failure = error(
        "unresolvable",
        f"The requirements cannot be resolved for Python {kind.python} "
        f"on {kind.arch} with glibc {kind.glibc}.",
        _UPDATE_LOCK if query.from_lock else _CHANGE_REQUIREMENTS,
    )
    with scratch_dir() as folder:
        for name, lines in inputs.items():
            (folder / name).write_text("\n".join(lines) + "\n", "utf-8")
        output = folder / "pylock.toml"
        if query.preferred:  # uv prefers what its output file already holds
            rows = [{"name": name, "version": version} for name, version in query.preferred]
            earlier = {"lock-version": "1.0", "created-by": "uv", "packages": rows}
            output.write_text(tomli_w.dumps(earlier), "utf-8")
        arguments = [
            *("pip", "compile", "requirements.in", "--quiet", "--output-file", output.name),
            *(["pyproject.toml"] if "project" in parse_toml(query.config) else []),
            *("--constraints", "constraints.txt", "--excludes", "excludes.txt"),
            *([] if query.dependencies else ["--no-deps"]),
            *(["--offline"] if offline else []),
            *("--python", sys.executable, "--no-python-downloads"),
            *("--python-version", str(kind.python)),
            *("--python-platform", f"{kind.arch}-manylinux_2_{glibc}"),
            *(f"--only-binary={name}" for name in only_binary),
        ]
        try:
            run_uv_avoiding_torch(arguments, failure, folder, query.indexes)
        except FindingError as refusal:
            if missing_module(refusal) != "pkg_resources":
                raise
            run_uv_avoiding_torch(arguments, failure, folder, query.indexes, tools=[OLD_SETUPTOOLS])
        packages = parse_toml(output.read_text("utf-8")).get("packages", [])
        for package in packages:
            files = [package[key] for key in ("archive", "sdist", "directory") if key in package]
            for file in (*files, *package.get("wheels", ())):
                if "path" in file:
                    file["url"] = (folder / file["path"]).resolve().as_uri()
        return tuple(packages)
