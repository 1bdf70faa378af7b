"""The files that the C API needs beside the wheel: an official archive, or only headers."""

import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from ...catalog.feeds import c_archive
from ...catalog.tables import table
from ...model.findings import FindingError, error
from ...model.stack import Artifact
from ...onhost.stack.c_api import public_header
from ...settings.sources import Headers
from ...support.downloads import fetch
from ...support.local import cache_dir
from ...support.once import once
from ..choose.model import StackPlan
from .archives import Member, artifact, pack

NAME = "onnxruntime-c-api"


def c_api_files(plan: StackPlan, mirror: str | None) -> tuple[Artifact, ...]:
    """Return the archive that a stack's C API needs, or nothing if it needs none.

    The installed stack's archive is reused if the wheel is the same. `mirror` is
    `ort_wheel_mirror`.
    """
    spec = plan.spec
    given = plan.settings.c_api
    if not spec or not spec.c_api or spec.c_api.library == "build":  # that is in the wheel
        return ()
    old = plan.installed and plan.installed.manifest
    same = old and (old.spec.wheel, old.spec.c_api) == (spec.wheel, spec.c_api)
    if old and same and all(extra.path.is_file() for extra in old.lock.extras):
        return old.lock.extras
    version = spec.wheel.build.version
    if spec.c_api.library == "archive":
        url = c_archive(spec.wheel.build)
        assert url
        path = fetch_published(url, url.rpartition("/")[2], mirror)
    elif spec.c_api.headers and isinstance(given, Headers):
        path = _given_headers(given)
    else:
        path = _tag_headers(Version(version.base_version), mirror)
    return (artifact(NAME, version, path),)


@once
def fetch_published(url: str, filename: str, mirror: str | None) -> Path:
    """Fetch a file that has no published hash, from `mirror` if that is given.

    Without a mirror, a copy in the cache is reused, so that the file stays the same between runs.
    """
    url = f"{mirror.rstrip('/')}/{filename}" if mirror else url
    earlier = None if mirror else next(cache_dir().glob(f"files/*/{filename}"), None)
    if earlier:
        return fetch(url, earlier.parent.name, filename)
    try:
        return fetch(url, None, filename)
    except FindingError as refusal:
        remedy = f"Check the network, or put {filename} in ort_wheel_mirror."
        raise FindingError(*(replace(f, remedy=remedy) for f in refusal.findings)) from None


def tag_archive(version: Version, mirror: str | None) -> Path:
    """Fetch the source archive of one of ONNX Runtime's releases."""
    url = table("builds")["tag_archive"].format(version=version)
    return fetch_published(url, f"onnxruntime-{version}.tar.gz", mirror)


@once
def _given_headers(given: Headers) -> Path:
    members = ((f"include/{f.relative_to(given.folder)}", f.read_bytes()) for f in given.files)
    return pack("onnxruntime-headers.tar.gz", members)


@once
def _tag_headers(version: Version, mirror: str | None) -> Path:
    """Pack the public headers from a release's source archive."""
    source = tag_archive(version, mirror)
    try:
        members = dict(_headers_in(source))
    except (OSError, EOFError, tarfile.TarError, zlib.error):
        members = {}
    if "include/onnxruntime_c_api.h" not in members:
        message = f"{source} is not a source archive that holds ONNX Runtime's headers."
        remedy = "Delete it, or give a folder of headers in ort_c_api."
        raise FindingError(error("download-failed", message, remedy))
    return pack("onnxruntime-headers.tar.gz", sorted(members.items()))


def _headers_in(source: Path) -> Iterator[Member]:
    with tarfile.open(source) as archive:
        for member in archive:
            name = public_header(member.name.partition("/")[2])
            stream = archive.extractfile(member) if name and member.isfile() else None
            if stream:
                yield f"include/{name}", stream.read()
