"""Tells whether stored packages are the files that an application's indexes would give.

Release 0.2 and earlier ignored some of a project's indexes and settings. What they stored is
wrong only if that made them take another file.
"""

from contextlib import suppress
from dataclasses import replace

from ...model.findings import FindingError
from ...model.stack import Artifact, Lock
from ...support.local import cache_dir, local_path, sha256_file, write_atomically
from ..choose.model import Application
from ..project.model import BUILD_SETTINGS, ORT_NAMES, digest_of
from ..project.tables import Table, uv_settings
from .compile import solve
from .files import application_query
from .hashes import listed_for, needs_content
from .pylock import best_wheel, file_name, file_sha256
from .query import HostKind, PackageQuery


def has_misplaced_package(
    application: Application, former: Application, lock: Lock, kind: HostKind, index: str | None
) -> bool:
    """Say whether a lock that was made for `former` has a file that `application` would not get.

    The indexes are asked until they have answered once. Without an answer, the lock stands.
    """
    stored = {each.name: each for each in lock.packages if each.name not in ORT_NAMES}
    if application.from_lock and any(_is_unlisted(each, application) for each in stored.values()):
        return True
    if application.sources_locked or _choices(application) == _choices(former):
        return False
    versions = tuple((each.name, each.version) for each in stored.values())
    query = replace(application_query(application, kind, index), preferred=versions)
    key = digest_of([repr(query), *(each.sha256 for each in stored.values())])
    confirmed = cache_dir() / "confirmed" / key
    if confirmed.exists():
        return False
    try:
        packages = solve(query)
    except FindingError as failure:
        return failure.findings[0].code == "unresolvable"
    for package in packages:
        is_on_index = "wheels" in package or "sdist" in package
        file = stored.get(package["name"])
        if file and is_on_index and not _offers(package, file, query):
            return True
    with suppress(OSError):
        write_atomically(confirmed, "")
    return False


def _choices(application: Application) -> list[object]:
    """List what, besides its requirements, decides which files an application gets."""
    settings = uv_settings(application.config)
    for key in (*BUILD_SETTINGS, "workspace", "dependency-metadata"):
        settings.pop(key, None)
    options = [line for line in application.lines if line.startswith("-")]
    return [options, settings, application.constraints]


def _is_unlisted(file: Artifact, application: Application) -> bool:
    """Say whether a project's lock rules out a file. One on the controller may be our own build."""
    listed = listed_for(application.hashes, file.name)
    is_listed = not listed or file.sha256 in listed or needs_content(listed, file.sha256)
    return not (is_listed or file.local or file.name.startswith(("nvidia-", "cuda-toolkit")))


def _offers(package: Table, stored: Artifact, query: PackageQuery) -> bool:
    """Say whether uv's choice for a package has a stored file, or the source that it came from."""
    wheels = package.get("wheels", ())
    if not best_wheel(wheels, query.kind.tag_ranks):
        return bool(package["version"] == stored.version)
    for wheel in wheels:
        if file_name(wheel) == stored.filename:
            path = local_path(wheel["url"])
            sha256 = sha256_file(path) if path else file_sha256(wheel)
            # A file whose index publishes no hash was downloaded to the controller.
            return sha256 == stored.sha256 if sha256 else stored.local
    return False
