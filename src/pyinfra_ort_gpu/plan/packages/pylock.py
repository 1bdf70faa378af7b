"""Chooses among the files that a pylock.toml (PEP 751) lists for a package."""

from collections.abc import Iterable, Mapping
from functools import cache
from urllib.parse import unquote, urlsplit

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from ...model.findings import FindingError, error
from ...support.tags import supported_tags
from ..project.tables import Table
from .hashes import Hashes, listed_for


def file_name(file: Table) -> str:
    """Return a file's name, from its URL if the lock does not give it.

    >>> file_name({"url": "https://example.com/torch-2.8.0%2Bcu128.tar.gz"})
    'torch-2.8.0+cu128.tar.gz'
    """
    return str(file.get("name") or unquote(urlsplit(file["url"]).path).rpartition("/")[2])


def file_sha256(file: Table) -> str | None:
    """Return a file's SHA-256, or None if its index publishes none."""
    digest: str | None = file.get("hashes", {}).get("sha256")
    return digest


@cache
def tag_ranks(python: Version, arch: str, glibc: Version) -> dict[Tag, int]:
    """Number the wheel tags that a host accepts, from 0 for the best."""
    tags = dict.fromkeys(supported_tags(python, arch, glibc))
    return {tag: rank for rank, tag in enumerate(tags)}


def best_wheel(wheels: Iterable[Table], ranks: Mapping[Tag, int]) -> Table | None:
    """Return the wheel whose tag ranks best, or None if none installs on the host."""
    by_tag = {tag: wheel for wheel in wheels for tag in parse_wheel_filename(file_name(wheel))[3]}
    accepted = [tag for tag in by_tag if tag in ranks]
    return by_tag[min(accepted, key=ranks.__getitem__)] if accepted else None


def listed_hashes(package: Table, hashes: Hashes) -> list[str]:
    """List the hashes that the application gives for a package, by its name or its file's."""
    archive = [file_name(package["archive"])] if "archive" in package else []
    return listed_for(hashes, package["name"], *archive)


def choose_file(package: Table, ranks: Mapping[Tag, int], hashes: Hashes) -> Table:
    """Choose a package's file. A wheel with a listed hash is preferred to one with a better tag."""
    listed = listed_hashes(package, hashes)
    wheels = package.get("wheels", ())
    hashed = [wheel for wheel in wheels if file_sha256(wheel) in listed]
    wheel = best_wheel(hashed, ranks) or best_wheel(wheels, ranks)
    file = wheel or package.get("archive") or package.get("sdist")
    if not file:
        message = f"{package['name']} has no file for this host."
        raise FindingError(error("unresolvable", message, "Pin a release that has one."))
    return dict(file)
