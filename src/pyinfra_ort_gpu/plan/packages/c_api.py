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
    spec, given = plan.spec, plan.settings.c_api
    if not spec or not spec.c_api or spec.c_api.library == "build":  # our wheels hold it all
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
    """Fetch a file that has no published hash. The first copy is kept and pinned."""
    url = f"{mirror.rstrip('/')}/{filename}" if mirror else url
    if not mirror and (earlier := next(cache_dir().glob(f"files/*/{filename}"), None)):
        return fetch(url, earlier.parent.name, filename)
    try:
        return fetch(url, None, filename)
    except FindingError as refusal:
        remedy = f"Check the network, or put {filename} in ort_wheel_mirror."
        raise FindingError(*(replace(f, remedy=remedy) for f in refusal.findings)) from None


def tag_archive(version: Version, mirror: str | None) -> Path:
    url = table("builds")["tag_archive"].format(version=version)
    return fetch_published(url, f"onnxruntime-{version}.tar.gz", mirror)


@once
def _given_headers(given: Headers) -> Path:
    members = ((f"include/{f.relative_to(given.folder)}", f.read_bytes()) for f in given.files)
    return pack("onnxruntime-headers.tar.gz", members)


@once
def _tag_headers(version: Version, mirror: str | None) -> Path:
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
            if name and member.isfile() and (stream := archive.extractfile(member)):
                yield f"include/{name}", stream.read()
