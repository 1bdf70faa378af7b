"""Updates the catalogue from an index, measuring only the wheels that it has not seen."""

import hashlib
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from ...model.nvidia import cudnn_wheel, toolkit_extras
from ...model.wheels import Catalog, NvidiaRelease, OrtBuild, WheelFile
from ...support.downloads import download, failure, fetch
from ...support.local import local_path, scratch_dir, sha256_file
from ...support.progress import step
from ...support.text import redact
from .. import store
from ..index import (
    ARCHITECTURES,
    IndexFile,
    IndexWheel,
    default_index,
    list_wheels,
    size_of,
)
from ..nvidia_wheels import TOOLKIT
from .inspect import inspect_wheel
from .metadata import requires_dist

ORT = "onnxruntime-gpu"

Progress = Callable[[str], None]  # called with the name of each wheel before it is measured
_Listing = Callable[[str], list[IndexWheel]]


def _silent(filename: str) -> None:
    pass


@step("reading what the index offers")
def refresh(catalog: Catalog, index: str | None = None, progress: Progress = _silent) -> Catalog:
    """Return a catalogue of what the index has today, reusing the measurements in `catalog`."""
    index = index or default_index()

    @cache
    def listing(project: str) -> list[IndexWheel]:
        return [wheel for wheel in list_wheels(project, index) if not wheel.file.yanked]

    # A nightly feed lists hundreds of pre-releases: only one that was asked for is measured.
    known = {build.version for build in catalog.ort}
    wheels = [one for one in listing(ORT) if not one.version.is_prerelease or one.version in known]
    builds = _builds(catalog, wheels, progress)
    cuda = store.merged_releases(_toolkits(catalog, listing))
    majors = {build.cuda.major for build in builds}
    majors |= {release.cuda_major for release in cuda + catalog.cudnn}
    cudnn = store.merged_releases(_cudnns(catalog, listing, sorted(majors)))
    return Catalog(builds, cuda, cudnn)


def with_release(catalog: Catalog, version: Version, index: str | None) -> Catalog:
    """Return the catalogue with a pinned release added, if the index has that release.

    A release from the default index is also saved for later runs. One from a named index is not,
    since it may exist nowhere else. Either way its wheel is measured only once.
    """
    if any(build.version == version for build in catalog.ort):
        return catalog
    wheels = [wheel for wheel in list_wheels(ORT, index) if wheel.version == version]
    builds = _builds(catalog, wheels, _silent)
    if not builds:
        return catalog
    # A pin may have a yanked release (PEP 592), but it must not become anyone's best fit.
    if index is None and not version.is_prerelease and not any(w.file.yanked for w in wheels):
        store.remember(replace(store.EMPTY, ort=builds))
    return replace(catalog, ort=store.merged_builds(catalog.ort + builds))


def _builds(catalog: Catalog, wheels: list[IndexWheel], progress: Progress) -> tuple[OrtBuild, ...]:
    """Describe each wheel: from the catalogue if it is known, and otherwise by measuring it."""
    rows = [replace(build, files=(file,)) for build in catalog.ort for file in build.files]
    by_hash = {row.files[0].sha256: row for row in rows}
    by_name = {row.files[0].filename: row for row in rows}
    builds = []
    unseen: defaultdict[tuple[Version, str], list[IndexFile]] = defaultdict(list)
    for wheel in wheels:
        for arch in wheel.glibc:
            file = _hashed_if_local(wheel.file)
            # With no hash to go by, the name is trusted: installing checks the catalogue's hash.
            row = by_hash.get(file.sha256) if file.sha256 else by_name.get(file.filename)
            if row is None or (file.size not in (None, row.files[0].size) and not file.sha256):
                unseen[wheel.version, arch].append(file)
            else:
                builds.append(replace(row, files=(replace(row.files[0], filename=file.filename),)))
    for files in unseen.values():
        # Preferring one that was measured before spares a download when a new Python is added.
        files.sort(key=lambda file: (store.load_inspection(_key(file)) is None, file.filename))
        sample = _measured(files[0], progress)
        builds.append(sample)
        for file in files[1:]:
            # An index publishes a release's files together; a folder may mix anyone's builds.
            if file.sha256 and not local_path(file.url):
                sibling = WheelFile(file.filename, file.sha256, size_of(file))
                builds.append(replace(sample, files=(sibling,)))
            else:
                builds.append(_measured(file, progress))
    return store.merged_builds(builds)


def _hashed_if_local(file: IndexFile) -> IndexFile:
    path = local_path(file.url)
    try:
        return replace(file, sha256=sha256_file(path)) if path else file
    except OSError as problem:
        raise failure(str(path), str(problem), "Make the file readable, or remove it.") from None


def _key(file: IndexFile) -> str:
    """Return the key of a file's saved measurements: its hash, or else one of its URL and size."""
    return file.sha256 or hashlib.sha256(f"{redact(file.url)} {file.size}".encode()).hexdigest()


def _measured(file: IndexFile, progress: Progress) -> OrtBuild:
    build = store.load_inspection(_key(file))
    if build and build.files[0].filename == file.filename:
        return build
    progress(file.filename)
    path = local_path(file.url)
    if path:
        build = inspect_wheel(path)
    else:
        with scratch_dir() as scratch:
            download(file.url, scratch / file.filename, file.sha256)
            build = inspect_wheel(scratch / file.filename)
    store.save_inspection(_key(file), build)
    return build


def _toolkits(catalog: Catalog, listing: _Listing) -> Iterator[NvidiaRelease]:
    """Yield each cuda-toolkit release for each architecture on which all its core wheels exist."""
    for toolkit in listing(TOOLKIT):
        if toolkit.version.is_prerelease:
            continue
        requirements = _requirements(toolkit.file)
        major = toolkit.version.major
        for arch in ARCHITECTURES:
            parts = [
                [wheel for wheel in listing(name) if _fits(wheel, arch, specifier)]
                for name, specifier in _components(requirements, major, arch).items()
            ]
            if parts and all(parts):
                yield _release(catalog.cuda, TOOLKIT, toolkit.version, major, arch, parts)


def _fits(wheel: IndexWheel, arch: str, specifier: SpecifierSet) -> bool:
    return arch in wheel.glibc and specifier.contains(wheel.version, prereleases=False)


def _requirements(file: IndexFile) -> list[Requirement]:
    """Read the pins of a `cuda-toolkit` wheel, which holds nothing but its metadata."""
    path = local_path(file.url) or fetch(file.url, file.sha256, file.filename)
    try:
        with zipfile.ZipFile(path) as wheel:
            lines = requires_dist(wheel)
        if lines is None:
            raise ValueError("it has no METADATA")
        return list(map(Requirement, lines))
    except (OSError, zipfile.BadZipFile, InvalidRequirement, ValueError) as problem:
        raise failure(file.url, f"not a valid wheel: {problem}", "Replace that file.") from None


def _components(requirements: list[Requirement], major: int, arch: str) -> dict[str, SpecifierSet]:
    """Map the wheels that every stack needs to a toolkit's pins. Return none if it omits one."""
    components: defaultdict[str, SpecifierSet] = defaultdict(SpecifierSet)
    host = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": arch}
    for extra in toolkit_extras(major):
        taken = [r for r in requirements if r.marker and r.marker.evaluate(host | {"extra": extra})]
        if not taken:
            return {}
        for requirement in taken:
            components[canonicalize_name(requirement.name)] &= requirement.specifier
    return components


def _cudnns(catalog: Catalog, listing: _Listing, majors: Iterable[int]) -> Iterator[NvidiaRelease]:
    for major in majors:
        project = cudnn_wheel(major)
        releases: defaultdict[tuple[Version, str], list[IndexWheel]] = defaultdict(list)
        for wheel in listing(project):
            for arch in wheel.glibc:
                releases[wheel.version, arch].append(wheel)
        for (version, arch), wheels in releases.items():
            if not version.is_prerelease:
                yield _release(catalog.cudnn, project, version, major, arch, [wheels])


def _release(
    known: Iterable[NvidiaRelease],
    project: str,
    version: Version,
    cuda_major: int,
    arch: str,
    parts: list[list[IndexWheel]],
) -> NvidiaRelease:
    """Describe a release of CUDA or cuDNN, with its oldest glibc and its download size.

    `parts` has a list of wheels for each library of the release, any one of which will do.
    """
    glibc = max(min(wheel.glibc[arch] for wheel in wheels) for wheels in parts)
    newest = [max(wheels, key=lambda w: (w.version, w.glibc[arch])).file for wheels in parts]
    sizes = (r.size for r in known if (r.project, r.version, r.arch) == (project, version, arch))
    size = next(sizes, 0) or sum(map(size_of, newest))
    return NvidiaRelease(project, version, cuda_major, arch, glibc, size)
