"""The catalogue on disk: the package's data, and what this user has measured since."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.version import Version

from ..model.findings import FindingError, error
from ..model.manifest import build_from_json, build_to_json
from ..model.wheels import Catalog, NvidiaRelease, OrtBuild, Uses
from ..support.local import cache_dir, write_atomically

PACKAGE_DATA = Path(__file__).parent / "data"
EMPTY = Catalog(ort=(), cuda=(), cudnn=())

# Raise it when wheels are measured differently, so that users' saved measurements are made again.
_MEASUREMENTS = 1
_DAMAGE = (OSError, ValueError, KeyError, TypeError)


def user_data() -> Path:
    """Return the folder in the cache that holds what this user has measured."""
    return cache_dir() / f"catalog-v{_MEASUREMENTS}"


def load_catalog() -> Catalog:
    """Return the package's catalogue, with the releases that this user has added."""
    return _load(user_data())


@cache
def _load(overlay: Path) -> Catalog:
    packaged = read_catalog(PACKAGE_DATA)
    try:
        saved = read_catalog(overlay)
    except FindingError:  # only a cache: the next save replaces it
        return packaged
    # Where the two disagree about a release, the saved one is some mirror's own build.
    ours = {(build.version, build.arch): _measurements(build) for build in packaged.ort}
    agreeing = tuple(
        build
        for build in saved.ort
        if ours.get((build.version, build.arch)) in (None, _measurements(build))
    )
    return merged(packaged, replace(saved, ort=agreeing))


def read_catalog(folder: Path) -> Catalog:
    """Return the catalogue in a folder; an empty one if the folder holds none."""
    try:
        builds = _read(folder / "ort.json", [])
        nvidia = _read(folder / "nvidia.json", {"cuda": [], "cudnn": []})
        return Catalog(
            ort=tuple(map(build_from_json, builds)),
            cuda=tuple(map(_release_from_json, nvidia["cuda"])),
            cudnn=tuple(map(_release_from_json, nvidia["cudnn"])),
        )
    except _DAMAGE as problem:
        message = f"The catalogue in {folder} cannot be read: {problem!r}."
        remedy = "Restore its ort.json and nvidia.json, or delete them and refresh."
        raise FindingError(error("broken-install", message, remedy)) from None


def save_catalog(catalog: Catalog, folder: Path) -> None:
    """Write the catalogue into a folder, with one value or file on each line for readable diffs."""
    builds = [
        _block("{}", [f'"{key}": {_value(key, value)}' for key, value in row.items()])
        for row in map(build_to_json, catalog.ort)
    ]
    groups = [
        f'"{key}": {_block("[]", [json.dumps(asdict(one), default=str) for one in releases])}'
        for key, releases in (("cuda", catalog.cuda), ("cudnn", catalog.cudnn))
    ]
    _write(folder / "ort.json", _block("[]", builds))
    _write(folder / "nvidia.json", _block("{}", groups))
    _load.cache_clear()


def remember(catalog: Catalog) -> None:
    """Save the catalogue's new releases in the user's cache, so that `load_catalog` has them."""
    saved = EMPTY
    with suppress(FindingError):
        saved = read_catalog(user_data())
    # A copy of the package's rows would bring back any that a later version withdraws.
    packaged = read_catalog(PACKAGE_DATA)
    both = merged(catalog, saved)
    additions = Catalog(
        ort=tuple(build for build in both.ort if build not in packaged.ort),
        cuda=tuple(release for release in both.cuda if release not in packaged.cuda),
        cudnn=tuple(release for release in both.cudnn if release not in packaged.cudnn),
    )
    save_catalog(additions, user_data())


def save_inspection(key: str, build: OrtBuild) -> None:
    """Keep one wheel's measurements, without adding it to the catalogue."""
    _write(_inspection(key), json.dumps(build_to_json(build)))


def load_inspection(key: str) -> OrtBuild | None:
    """Return what `save_inspection` kept under this key, or None if it is missing or damaged."""
    with suppress(*_DAMAGE):
        return build_from_json(json.loads(_inspection(key).read_bytes()))
    return None


def _inspection(key: str) -> Path:
    # The folder `wheels` of older caches is ignored: its records omit the wheel's NumPy major.
    return user_data() / "wheels-2" / f"{key}.json"


def _uses_path(sha256: str) -> Path:
    """Raise the number in this path when wheels are read differently, to have them read again."""
    return user_data() / "uses-4" / f"{sha256}.json"


def save_uses(sha256: str, uses: Uses) -> None:
    """Keep what the wheel with this hash uses of CUDA."""
    _write(_uses_path(sha256), json.dumps(asdict(uses)))


def load_uses(sha256: str) -> Uses | None:
    """Return what `save_uses` kept for a wheel, or None if it is missing or damaged."""
    with suppress(*_DAMAGE):
        row = dict(json.loads(_uses_path(sha256).read_bytes()))
        return Uses(built_with=row.pop("built_with"), **{key: tuple(row[key]) for key in row})
    return None


def merged(first: Catalog, second: Catalog) -> Catalog:
    """Join two catalogues. Where both describe one file or release, the first wins."""
    return Catalog(
        ort=merged_builds(first.ort + second.ort),
        cuda=merged_releases(first.cuda + second.cuda),
        cudnn=merged_releases(first.cudnn + second.cudnn),
    )


def merged_builds(builds: Iterable[OrtBuild]) -> tuple[OrtBuild, ...]:
    """Sort the builds, drop repeated files, and join builds that differ only in their files."""
    gathered: dict[OrtBuild, OrtBuild] = {}
    seen: set[str] = set()
    for build in builds:
        new = tuple(file for file in build.files if file.sha256 not in seen)
        if new:
            seen.update(file.sha256 for file in new)
            so_far = gathered.get(_measurements(build), replace(build, files=()))
            files = tuple(sorted(so_far.files + new, key=lambda file: file.filename))
            gathered[_measurements(build)] = replace(so_far, files=files)
    return tuple(sorted(gathered.values(), key=lambda build: (build.version, build.arch)))


def merged_releases(releases: Iterable[NvidiaRelease]) -> tuple[NvidiaRelease, ...]:
    """Sort NVIDIA's releases by version, and keep the first of any duplicates."""
    unique: dict[tuple[Version, str, str], NvidiaRelease] = {}
    for release in releases:
        unique.setdefault((release.version, release.project, release.arch), release)
    return tuple(unique[key] for key in sorted(unique))


def _release_from_json(row: dict[str, Any]) -> NvidiaRelease:
    values: dict[str, Any] = {**row, **{key: Version(row[key]) for key in ("version", "glibc")}}
    return NvidiaRelease(**values)


def _measurements(build: OrtBuild) -> OrtBuild:
    """Return what a release's files have in common. Their lowest NumPy differs with the Python."""
    return replace(build, files=(), requires=(), unpacked_size=0)


def _value(key: str, value: Any) -> str:
    return _block("[]", map(json.dumps, value)) if key == "files" else json.dumps(value)


def _block(brackets: str, items: Iterable[str]) -> str:
    """Write the items between a pair of brackets, such as "[]", one to an indented line."""
    body = ",".join(f"\n{item}" for item in items).replace("\n", "\n  ")
    return f"{brackets[0]}{body}\n{brackets[1]}"


def _read(path: Path, default: Any) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else default


def _write(path: Path, text: str) -> None:
    try:
        write_atomically(path, text + "\n")
    except OSError as problem:
        message = f"Cannot write {path}: {problem.strerror}."
        remedy = "Check that folder's permissions and free space; ORT_GPU_CACHE moves the cache."
        raise FindingError(error("permission-denied", message, remedy)) from None
