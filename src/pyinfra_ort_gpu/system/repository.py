"""Reads the index of NVIDIA's repository, to learn which packages and versions it has today."""

import bz2
import fnmatch
import gzip
import lzma
import re
import sys
import time
import zlib
from collections.abc import Callable, Collection

from packaging.version import Version

from ..catalog.jetpack import jetpack_source
from ..catalog.platforms import cuda_package
from ..model.findings import Finding, FindingError, error, warning
from ..model.host import Host
from ..model.nvidia import cuda_libraries
from ..model.stack import Spec
from ..onhost.system.names import version_key
from ..plan.choose.cuda import toolkit_sonames
from ..plan.choose.model import StackPlan, platform_of
from ..settings import HostSettings
from ..support import downloads
from ..support.downloads import failure, retrying, session
from ..support.once import once
from ..support.text import redact
from .managers import REPOMD, manager_of
from .packages import spec_packages

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_UNPACK: dict[bytes, Callable[[bytes], bytes]] = {  # by the bytes with which a file starts
    b"\x1f\x8b": gzip.decompress,
    b"\xfd7zXZ": lzma.decompress,
    b"\x28\xb5\x2f\xfd": zstd.decompress,
    b"BZh": bz2.decompress,
}
_TIMEOUT = (5.0, 30.0)  # seconds to connect, and of silence; a plan can do without the answer


def carried_minors(
    host: Host, settings: HostSettings, plan: StackPlan
) -> tuple[tuple[Version, ...] | None, list[Finding]]:
    """Return the repository's CUDA minors, and a warning if it cannot be reached.

    It is asked only if `plan`, which was made from platforms.toml, could install from it. None
    means that the minors in platforms.toml are to be used.
    """
    url = _index_url(host, settings)
    if not url or not _may_install(host, plan):
        return None, []
    try:
        return _minors(_index(url), plan.spec), []
    except FindingError as refusal:
        manifest = plan.installed and plan.installed.manifest
        has_packages = manifest and manifest.spec.cuda.source == "packages"
        if settings.repo_url or plan.settings.cuda_source or has_packages:
            return None, []  # the host may reach what the controller cannot
        if refusal.findings[0].kind == "temporary":  # a stack keeps its source, so do not guess
            raise
        finding = warning(
            "download-failed",
            f"{refusal.findings[0].message} CUDA comes from wheels instead, and stays so.",
            "To have packages, name a mirror in ort_repo_url, or set ort_cuda_source=packages.",
        )
        return (), [finding] if plan.spec and plan.spec.cuda.source == "packages" else []


def _may_install(host: Host, plan: StackPlan) -> bool:
    """Say whether a stack could end up installing CUDA from the repository in this run."""
    settings = plan.settings
    spec = plan.spec
    source = settings.cuda_source or ("existing" if settings.cuda_home else "packages")
    if not host.root or host.jetson or source != "packages" or plan.settled:
        return False
    if not spec:
        return True
    manifest = plan.installed and plan.installed.manifest
    if spec.cuda.source != "packages":
        return settings.upgrade or not (manifest and manifest.spec.cuda == spec.cuda)
    needed = toolkit_sonames(spec)
    return not any(t.folders == spec.cuda.folders and needed <= t.libraries for t in host.toolkits)


def carried_tensorrts(host: Host, settings: HostSettings) -> tuple[str, ...] | None:
    """Return the repository's versions of TensorRT, or None if the catalogue's are to be used."""
    url = _index_url(host, settings)
    if not url or not host.root or host.jetson:
        return None
    try:
        index = _index(url)
    except FindingError:
        return None
    return tuple(v for name in index if re.fullmatch(r"libnvinfer\d+", name) for v in index[name])


def system_versions(host: Host, settings: HostSettings, spec: Spec) -> tuple[tuple[str, str], ...]:
    """Return the name and the repository's newest version of each NVIDIA package of a spec."""
    packages = [package for package in spec_packages(host, spec) if package.nvidia]
    url = _index_url(host, settings)
    if not packages or not url:
        return ()
    index = _index(url)
    newest = []
    for package in packages:
        pattern = package.version.replace("+", "[+.]") or "*"  # rpms have "." where debs have "+"
        fitting = fnmatch.filter(index.get(package.name, ()), pattern)
        if not fitting:
            message = redact(f"{url} lists no {package.name} {package.version}".strip() + ".")
            raise FindingError(error("cuda-unavailable", message, "Use ort_cuda_source=wheels."))
        version = max(fitting, key=version_key)
        newest.append((package.name, version))
    return tuple(sorted(newest))


def _index_url(host: Host, settings: HostSettings) -> str | None:
    if host.jetson:
        source = jetpack_source(host.jetson.l4t, settings.repo_url)
        return f"{source.url}/dists/{source.suite}/main/binary-arm64/Packages.gz"
    platform = platform_of(host)
    if not platform or not platform.repository:
        return None
    return platform.repository.url(settings.repo_url) + manager_of(platform).index


class _StaleError(Exception):
    """The server's answer makes no sense, as in the minutes after a release."""


@once
def _index(url: str) -> dict[str, list[str]]:
    """Return the versions of each package. An index that makes no sense is fetched again."""
    pauses = list(downloads.PAUSES)
    headers: dict[str, str] = {}
    while True:
        try:
            return _fetch_index(url, headers)
        except _StaleError as stale:
            if not pauses:
                raise failure(url, str(stale), temporary=True) from None
        time.sleep(pauses.pop(0))
        headers["Cache-Control"] = "no-cache"


def _fetch_index(url: str, headers: dict[str, str]) -> dict[str, list[str]]:
    """Read an apt or rpm index once, and return the versions of each package."""
    text = _read(url, headers)
    primary = re.search(r'href="([^"]*primary\.xml(\.gz|\.xz|\.zst|\.bz2)?)"', text)
    if not url.endswith(REPOMD):
        rows = re.findall(r"^Package: (\S+)\n(?:.+\n)*?Version: (\S+)", text, re.M)
    elif primary:
        listing = _read(url.removesuffix(REPOMD) + primary[1], headers)
        found = re.findall(r'<name>([^<]+)</name>.*?ver="(.*?)" rel="(.*?)"', listing, re.S)
        rows = [(name, f"{version}-{release}") for name, version, release in found]
    elif "<repomd" in text:
        raise failure(url, "it names no list of packages in gzip, xz, zstd or bzip2")
    else:
        rows = []
    if not rows:  # an answer that was cut short, or a proxy's own page
        raise _StaleError("it lists no packages")
    versions: dict[str, list[str]] = {}
    for name, version in rows:
        versions.setdefault(name, []).append(version)
    return versions


def _minors(names: Collection[str], spec: Spec | None) -> tuple[Version, ...]:
    """List the CUDA minors for which the repository has every library that a stack needs."""
    further = {spec.cuda.version.major: spec.cuda.libraries} if spec else {}
    runtimes = (re.fullmatch(r"cuda-cudart-(\d+)-(\d+)", name) for name in names)
    minors = sorted(Version(f"{match[1]}.{match[2]}") for match in runtimes if match)
    return tuple(
        cuda
        for cuda in minors
        if all(
            cuda_package(soname, cuda) in names
            for soname in (*cuda_libraries(cuda.major), *further.get(cuda.major, ()))
        )
    )


def _read(url: str, headers: dict[str, str]) -> str:
    """Download a file, and return its text, decompressed if need be."""

    def get() -> bytes:
        response = session().get(url, headers=headers, timeout=_TIMEOUT)
        if response.status_code == 404 and "primary.xml" in url:
            raise _StaleError("the list of packages that it names is gone")
        response.raise_for_status()
        return response.content

    data = retrying(url, get)
    unpack = next((each for start, each in _UNPACK.items() if data.startswith(start)), bytes)
    try:
        return unpack(data).decode("utf-8", "replace")
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zstd.ZstdError) as damage:
        raise _StaleError(type(damage).__name__) from None
