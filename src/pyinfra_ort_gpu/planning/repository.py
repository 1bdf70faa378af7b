"""What NVIDIA's repository really carries."""

import fnmatch
import gzip
import lzma
import re
import zlib
from collections.abc import Collection

from packaging.version import Version

from ..catalog.jetpack import jetpack_source
from ..catalog.platforms import cuda_package
from ..model.findings import Finding, FindingError, error, warning
from ..model.host import Host
from ..model.nvidia import cuda_libraries
from ..model.stack import Spec
from ..resolve import StackPlan
from ..resolve.cuda import cuda_sonames
from ..resolve.model import platform_of
from ..resolve.system_packages import spec_packages
from ..settings import HostSettings
from ..support.downloads import failure, retrying, session
from ..support.once import once
from ..support.text import redact

_REPOMD = "repodata/repomd.xml"
_TIMEOUT = (5.0, 30.0)  # seconds to connect, and of silence; a plan can do without the answer


def carried_minors(
    host: Host, settings: HostSettings, plan: StackPlan
) -> tuple[tuple[Version, ...] | None, list[Finding]]:
    """Ask the repository for its CUDA minors, if this first plan could install from it.

    None leaves the table's word standing.
    """
    url = _index_url(host, settings)
    if not url or not _may_install(host, plan):
        return None, []
    try:
        return _minors(_index(url)), []
    except FindingError as refusal:
        if settings.repo_url or plan.settings.cuda_source:
            return None, []  # the host may reach what the controller cannot
        if refusal.findings[0].kind == "passing":  # a stack keeps its source, so do not guess
            raise
        finding = warning(
            "download-failed",
            f"{refusal.findings[0].message} CUDA comes from wheels instead, and stays so.",
            "To have packages, name a mirror in ort_repo_url, or set ort_cuda_source=packages.",
        )
        return (), [finding] if plan.spec and plan.spec.cuda.source == "packages" else []


def _may_install(host: Host, plan: StackPlan) -> bool:
    settings, spec = plan.settings, plan.spec
    source = settings.cuda_source or ("existing" if settings.cuda_home else "packages")
    if not host.root or host.jetson or source != "packages" or plan.settled:
        return False
    if not spec:
        return True
    manifest = plan.installed and plan.installed.manifest
    if spec.cuda.source != "packages":
        return settings.upgrade or not (manifest and manifest.spec.cuda == spec.cuda)
    needed = cuda_sonames(spec.wheel.build)
    return not any(t.folders == spec.cuda.folders and needed <= t.libraries for t in host.toolkits)


def system_versions(host: Host, settings: HostSettings, spec: Spec) -> tuple[tuple[str, str], ...]:
    """The spec's packages from NVIDIA, each with the newest version that the repository has."""
    packages = [package for package in spec_packages(host, spec) if package.nvidia]
    url = _index_url(host, settings)
    if not packages or not url:
        return ()
    index, newest = _index(url), []
    for package in packages:
        pattern = package.version.replace("+", "[+.]") or "*"  # an rpm has a dot for a deb's plus
        fitting = fnmatch.filter(index.get(package.name, ()), pattern)
        if not fitting:
            message = redact(f"{url} lists no {package.name} {package.version}".strip() + ".")
            raise FindingError(error("cuda-unavailable", message, "Use ort_cuda_source=wheels."))
        version = max(fitting, key=lambda text: list(map(int, re.findall(r"\d+", text))))
        newest.append((package.name, version))
    return tuple(sorted(newest))


def _index_url(host: Host, settings: HostSettings) -> str | None:
    if host.jetson:
        source = jetpack_source(host.jetson.l4t, settings.repo_url)
        return f"{source.url}/dists/{source.suite}/main/binary-arm64/Packages.gz"
    platform = platform_of(host)
    if not platform or not platform.repository:
        return None
    index = "Packages.gz" if platform.manager == "apt" else _REPOMD
    return platform.repository.url(settings.repo_url) + index


@once
def _index(url: str) -> dict[str, list[str]]:
    """Return the versions of each package."""
    text = _read(url)
    if not url.endswith(_REPOMD):
        rows = re.findall(r"^Package: (\S+)\n(?:.+\n)*?Version: (\S+)", text, re.M)
    elif primary := re.search(r'href="([^"]*primary\.xml(\.gz|\.xz)?)"', text):
        listing = _read(url.removesuffix(_REPOMD) + primary[1])
        found = re.findall(r'<name>([^<]+)</name>.*?ver="(.*?)" rel="(.*?)"', listing, re.S)
        rows = [(name, f"{version}-{release}") for name, version, release in found]
    elif "<repomd" in text:
        raise failure(url, "it names no list of packages in gzip or xz")
    else:
        rows = []
    if not rows:  # an answer that was cut short, or a proxy's own page
        raise failure(url, "it lists no packages", passing=True)
    versions: dict[str, list[str]] = {}
    for name, version in rows:
        versions.setdefault(name, []).append(version)
    return versions


def _minors(names: Collection[str]) -> tuple[Version, ...]:
    """List the CUDA minors for which the repository has every runtime library."""
    runtimes = (re.fullmatch(r"cuda-cudart-(\d+)-(\d+)", name) for name in names)
    minors = sorted(Version(f"{match[1]}.{match[2]}") for match in runtimes if match)
    return tuple(
        cuda
        for cuda in minors
        if all(cuda_package(soname, cuda) in names for soname in cuda_libraries(cuda.major))
    )


def _read(url: str) -> str:
    def get() -> bytes:
        response = session().get(url, timeout=_TIMEOUT)
        response.raise_for_status()
        return response.content

    try:
        data = retrying(url, get)
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        elif data.startswith(b"\xfd7zXZ"):
            data = lzma.decompress(data)
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as fault:
        raise failure(url, type(fault).__name__, passing=True) from None
    return data.decode("utf-8", "replace")
