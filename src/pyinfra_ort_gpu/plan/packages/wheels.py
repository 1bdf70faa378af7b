"""Fetches and inspects the ORT wheels that are not on the index: `ort_wheel`, feeds, JetPack."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ...catalog.feeds import feed_index
from ...catalog.index import IndexFile, list_wheels
from ...catalog.measure.inspect import inspect_wheel
from ...catalog.store import load_inspection, save_inspection
from ...model.findings import FindingError
from ...model.wheels import OrtBuild, Wheel, wheel_python
from ...support.downloads import fetch
from ...support.local import cached_folder, local_path, sha256_file
from ...support.once import once
from ...support.text import redact

DEAD_LINK = ("download-failed", "wheel-defect")  # the codes with which a listed wheel's link fails


@once
def own_wheel(source: str, installed: Wheel | None) -> Wheel:
    """Fetch and inspect `ort_wheel`, unless it is the wheel that is installed."""
    path = local_path(source)
    sha256 = sha256_file(path) if path else source.rpartition("#sha256=")[2].lower()
    if installed and installed.build.files[0].sha256 == sha256:
        return replace(installed, source="url", origin="")
    return Wheel(measured(_fetch_own(source, sha256)), "url")


@once
def inspected(declared: Wheel, mirror: str | None) -> Wheel | None:
    """Fetch and measure a wheel that only a table describes. Return None if its feed omits it."""
    if not declared.feed:
        with _moving_link(declared):  # a dead link may answer with a web page
            return replace(declared, build=measured(_fetch_listed(declared, mirror)), measured=True)
    file = _on_feed(declared, mirror)
    if not file:
        return None
    build = measured(fetch(file.url, file.sha256, file.filename))
    return replace(declared, build=build, origin=redact(file.url), measured=True)


def cached_file(wheel: Wheel) -> Path | None:
    """Return the wheel's file in the controller's cache, if an intact one is there."""
    file = wheel.build.files[0]
    cached = cached_folder(file.sha256) / file.filename
    return cached if cached.is_file() and sha256_file(cached) == file.sha256 else None


def wheel_file(wheel: Wheel, own: str | None, mirror: str | None) -> Path:
    """Return the wheel's file, fetching it if need be. `own` is `ort_wheel`, if that is set."""
    file = wheel.build.files[0]
    cached = cached_file(wheel)
    if cached:
        return cached
    if wheel.feed and not own:
        listed = _on_feed(wheel, mirror)
        return fetch(listed.url if listed else wheel.origin, file.sha256, file.filename)
    if own:
        return _fetch_own(own, file.sha256)
    with _moving_link(wheel):
        return _fetch_listed(wheel, mirror)


def _on_feed(wheel: Wheel, mirror: str | None) -> IndexFile | None:
    """Find a wheel's file on its feed, or on the feed's mirror.

    The feed is not passed to uv as an extra index, since the main one has other builds with the
    same file names.
    """
    build = wheel.build
    offered = list_wheels("onnxruntime-gpu", mirror or feed_index(wheel.feed))
    if mirror and not offered and not local_path(mirror):
        offered = list_wheels("onnxruntime-gpu", f"{mirror.rstrip('/')}/simple/")
    for listed in offered:
        if (
            listed.version == build.version
            and build.arch in listed.glibc
            and wheel_python(listed.file.filename) == wheel_python(build.files[0].filename)
            and not listed.file.yanked
        ):
            return listed.file
    return None


def _fetch_own(source: str, sha256: str) -> Path:
    """Fetch a wheel and name it from its content, as some servers give it a meaningless name."""
    path = fetch(source.partition("#sha256=")[0], sha256)
    with suppress(zipfile.BadZipFile, StopIteration), zipfile.ZipFile(path) as archive:
        record = next(name for name in archive.namelist() if name.endswith(".dist-info/WHEEL"))
        tags = re.findall(r"^Tag: (\S+)", archive.read(record).decode("utf-8", "replace"), re.M)
        if tags and not re.match(r"onnxruntime\w*-\d.*-.*-.*-.*\.whl$", path.name):
            return fetch(path, sha256, f"{record.partition('.dist-info')[0]}-{tags[0]}.whl")
    return path


def _fetch_listed(wheel: Wheel, mirror: str | None) -> Path:
    file = wheel.build.files[0]
    url = f"{mirror.rstrip('/')}/{file.filename}" if mirror else wheel.origin
    return fetch(url, file.sha256 or None, file.filename)


@contextmanager
def _moving_link(wheel: Wheel) -> Iterator[None]:
    """If the download from a listed URL fails, advise a mirror instead of checking the network."""
    try:
        yield
    except FindingError as refusal:
        name = wheel.build.files[0].filename
        remedy = f"Such links move. Put {name} in ort_wheel_mirror, or use ort_wheel."
        moved = (replace(f, remedy=remedy) if f.code in DEAD_LINK else f for f in refusal.findings)
        raise FindingError(*moved) from None


def measured(path: Path) -> OrtBuild:
    """Return a wheel file's measurements, from the cache if it was measured before."""
    key = sha256_file(path)
    build = load_inspection(key)
    if not build or build.files[0].filename != path.name:
        build = inspect_wheel(path)
        save_inspection(key, build)
    return build
