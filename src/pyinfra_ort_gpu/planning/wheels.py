"""Wheels that no index lists: `ort_wheel`, and those built for JetPack. Inspected before use."""

from __future__ import annotations

import re
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..catalog.inspect import inspect_wheel
from ..catalog.model import OrtBuild
from ..catalog.store import load_inspection, save_inspection
from ..downloads import cache_dir, fetch, local_path, sha256_file
from ..findings import FindingError
from ..once import once
from ..stack import Wheel


@once
def own_wheel(source: str, installed: Wheel | None) -> Wheel:
    """The installed one is not fetched or inspected again."""
    path = local_path(source)
    sha256 = sha256_file(path) if path else source.rpartition("#sha256=")[2].lower()
    if installed and installed.build.files[0].sha256 == sha256:
        return replace(installed, source="url", origin="")
    return Wheel(_measured(_fetch_own(source, sha256)), "url")


@once
def inspected(declared: Wheel, mirror: str | None) -> Wheel:
    return replace(declared, build=_measured(_fetch_listed(declared, mirror)), measured=True)


def wheel_file(wheel: Wheel, own: str | None, mirror: str | None) -> Path:
    file = wheel.build.files[0]
    cached = cache_dir() / "files" / file.sha256 / file.filename
    if cached.is_file() and sha256_file(cached) == file.sha256:
        return cached
    return _fetch_own(own, file.sha256) if own else _fetch_listed(wheel, mirror)


def _fetch_own(source: str, sha256: str) -> Path:
    """Some hosts serve a wheel under a name that says nothing, so the name is taken from inside."""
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
    try:
        return fetch(url, file.sha256 or None, file.filename)
    except FindingError as refusal:
        remedy = f"Such links move. Put {file.filename} in ort_wheel_mirror, or use ort_wheel."
        raise FindingError(*(replace(f, remedy=remedy) for f in refusal.findings)) from None


def _measured(path: Path) -> OrtBuild:
    key = sha256_file(path)
    build = load_inspection(key)
    if not build or build.files[0].filename != path.name:
        save_inspection(key, build := inspect_wheel(path))
    return build
