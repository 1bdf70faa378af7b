"""What NVIDIA's repository really carries."""

from __future__ import annotations

import gzip
import lzma
import re
import zlib

from packaging.version import Version

from ..catalog.cuda import cuda_libraries
from ..catalog.platforms import cuda_package
from ..downloads import failure, session
from ..findings import Finding, FindingError, warning
from ..host import Host
from ..once import once
from ..resolve import StackPlan
from ..resolve.cuda import cuda_sonames
from ..resolve.model import platform_of
from ..settings import HostSettings

_TIMEOUT = (5.0, 30.0)  # seconds to connect, and of silence; a plan can do without the answer


def carried_minors(
    host: Host, settings: HostSettings, plan: StackPlan
) -> tuple[tuple[Version, ...] | None, list[Finding]]:
    """Asked once for each stack that needs a new generation, with a first plan from the table.

    None leaves the table's word standing.
    """
    platform = platform_of(host)
    if not platform or not platform.repository or not _may_install(host, plan):
        return None, []
    try:
        return _minors(platform.repository.url(settings.repo_url), platform.manager == "apt"), []
    except FindingError as refusal:
        if settings.repo_url or plan.settings.cuda_source:
            return None, []  # the host may reach what the controller cannot
        finding = warning(
            "download-failed",
            f"{refusal.findings[0].message} CUDA comes from wheels instead.",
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


@once
def _minors(url: str, deb: bool) -> tuple[Version, ...] | None:
    """Those with every runtime library. None for an index in a format that we cannot read."""
    if deb:
        names = set(re.findall(r"^Package: (\S+)", _read(f"{url}Packages.gz"), re.M))
    else:
        primary = re.search(r'href="([^"]*primary\.xml[^"]*)"', _read(f"{url}repodata/repomd.xml"))
        if not primary or not primary[1].endswith((".xml", ".gz", ".xz")):
            return None
        names = set(re.findall(r"<name>([^<]+)</name>", _read(url + primary[1])))
    runtimes = (re.fullmatch(r"cuda-cudart-(\d+)-(\d+)", name) for name in names)
    minors = sorted(Version(f"{match[1]}.{match[2]}") for match in runtimes if match)
    return tuple(
        cuda
        for cuda in minors
        if all(cuda_package(soname, cuda) in names for soname in cuda_libraries(cuda.major))
    )


def _read(url: str) -> str:
    try:
        response = session().get(url, timeout=_TIMEOUT)
        if not response.ok:
            raise failure(url, f"HTTP {response.status_code}")
        data = response.content
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        elif data.startswith(b"\xfd7zXZ"):
            data = lzma.decompress(data)
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as fault:
        raise failure(url, type(fault).__name__) from None
    return data.decode("utf-8", "replace")
