"""Pins one file by its hash for each package that uv chose, and builds it here if need be."""

from dataclasses import replace
from pathlib import Path

from ...catalog.index import IndexFile, size_of
from ...model.findings import FindingError
from ...model.stack import Artifact
from ...support.downloads import fetch
from ...support.local import local_path
from ...support.once import once
from ...support.secrets import hide
from ...support.text import redact
from ..project.tables import Table
from .compile import solve
from .hashes import check_file, mismatch, needs_content, unhashed
from .indexes import check_searched
from .own import build_folder
from .pylock import choose_file, file_name, file_sha256, listed_hashes
from .query import PackageQuery
from .sources import build_project, build_sdist, check_out, local_artifact


@once
def pin(query: PackageQuery) -> tuple[Artifact, ...]:
    """Resolve the requirements, and return one file for each package, pinned by its hash."""
    packages = solve(query)
    if query.require_hashes:
        without_hash = [
            package["name"]
            for package in packages
            if package["name"] != "onnxruntime-gpu" and not listed_hashes(package, query.hashes)
        ]
        if without_hash:
            raise unhashed(without_hash)
    files = []
    for package in packages:
        try:
            files.append(_artifact(package, query))
        except FindingError as refusal:
            first, *rest = refusal.findings
            if first.code != "unresolvable" or "sdist" not in package:
                raise
            raise FindingError(replace(first, unbuildable=package["name"]), *rest) from None
    return tuple(files)


def _artifact(package: Table, query: PackageQuery) -> Artifact:
    """Return the file that a host will install for a package, building it here if need be."""
    if "vcs" in package or "directory" in package:
        return _from_folder(package, query)

    file = choose_file(package, query.kind.tag_ranks, query.hashes)
    listed = listed_hashes(package, query.hashes)
    url = file["url"]
    filename = file_name(file)
    sha256 = file_sha256(file)
    path = local_path(url)
    if path:
        check_file(path, listed)
        return _from_controller(path, query)
    if listed and sha256 and sha256 not in listed and not needs_content(listed, sha256):
        raise mismatch(filename)
    # A host gets no address that holds a secret, and no file without a hash.
    private = next((word for word in query.urls if redact(word) == redact(url) != word), None)
    if private or redact(hide(url)) != url or not sha256 or not filename.endswith(".whl"):
        path = fetch(private or query.with_login(url), sha256, filename)
        check_file(path, listed)
        return _from_controller(path, query)
    if needs_content(listed, sha256):
        check_file(fetch(query.with_login(url), sha256, filename), listed)
    size = size_of(IndexFile(filename, query.with_login(url), sha256, file.get("size"), False))
    return Artifact(package["name"], package["version"], filename, sha256, size, url)


def _from_folder(package: Table, query: PackageQuery) -> Artifact:
    """Build a package that is a local folder or a git commit."""
    in_git = "vcs" in package
    source = package["vcs" if in_git else "directory"]
    root = check_out(source, query.requirements) if in_git else local_path(source["url"])
    assert root
    folder = root / source.get("subdirectory", "")
    if not in_git:
        return build_folder(folder, query.indexes, query.config).file
    if not query.sources_locked:
        check_searched(package["name"], folder, query.urls)
    return build_project(package["name"], folder, query.indexes, query.config)


def _from_controller(path: Path, query: PackageQuery) -> Artifact:
    if path.suffix == ".whl":
        return local_artifact(path)
    versions = {each["name"]: each["version"] for each in solve(query) if "version" in each}
    return build_sdist(path, query.indexes, query.config, versions)
