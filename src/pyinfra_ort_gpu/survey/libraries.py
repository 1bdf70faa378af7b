"""Parsers of the libraries on a host, and of the loader's configuration."""

import re
from collections.abc import Iterator

from packaging.version import Version

from ..model import nvidia
from ..model.host import Cudnn, Loader, TensorRt, Toolkit
from ..model.loader import read_cache
from ..onhost.checks.sections import Sections
from ..support.versions import find_version, minor

_SYSTEM_FOLDER = re.compile(r"/usr/lib/\w+-linux-gnu|/usr/lib64")
# With `ort_ld_so`, a stack's libs/ is in the loader's cache. It is deleted with its generation.
_NOT_THE_HOSTS = re.compile(r"/(stubs|compat)(/|$)|/generations/\d+/libs$")
_TOOLKIT_LIBRARY = re.compile(nvidia.pattern(nvidia.LIBRARIES))


def read_toolkits(sections: Sections) -> tuple[Toolkit, ...]:
    """Return the host's CUDA toolkits: one for each folder and major version of libcudart."""
    toolkits = []
    for folder, files, version in _folders_with(sections, "libcudart"):
        # A wheel's copy is named libcudart.so.13, so the folder's name must give the minor.
        if len(version.release) < 3:
            named = find_version(folder.partition("/cuda-")[2])
            version = named if named and named.major == version.major else version
        folders = [folder]
        if version.major == 10:  # its cuBLAS lives with the system's libraries
            for other, more in sections.each("folder"):
                if _SYSTEM_FOLDER.fullmatch(other) and "libcublas.so.10" in more:
                    folders.append(other)
                    files = files + more
        libraries = frozenset(filter(_TOOLKIT_LIBRARY.match, files))
        asked = tuple(home for home, found in sections.each("home") if folder in found)
        toolkits.append(Toolkit(minor(version), tuple(folders), libraries, "nvcc" in files, asked))
    return tuple(toolkits)


def read_cudnns(sections: Sections) -> tuple[Cudnn, ...]:
    """Return the host's copies of cuDNN. A package's name or a libcudart gives the CUDA major."""
    cudnns = []
    for folder, files, version in _folders_with(sections, "libcudnn"):
        package = re.search(
            rf"^(?:[ih]i )?libcudnn{version.major}.*cuda-?(\d+)",
            sections.text("cudnn-package", folder),
            re.M,
        )
        beside = [] if _SYSTEM_FOLDER.fullmatch(folder) else list(_versions(files, "libcudart"))
        cuda_major = None
        if package:
            cuda_major = int(package[1])
        elif beside:
            cuda_major = beside[0].major
        libraries = frozenset(name for name in files if name.startswith("libcudnn"))
        cudnns.append(Cudnn(version, folder, cuda_major, libraries))
    return tuple(cudnns)


def read_tensorrts(sections: Sections) -> tuple[TensorRt, ...]:
    """Return the host's copies of TensorRT: one for each folder and major version of libnvinfer."""
    found = []
    for folder, files, version in _folders_with(sections, "libnvinfer"):
        pattern = rf"^(?:[ih]i )?libnvinfer{version.major}\b.*cuda(\d+)"
        package = re.search(pattern, sections.text("cudnn-package", folder), re.M)
        libraries = frozenset(name for name in files if re.match(nvidia.TENSORRT, name))
        found.append(TensorRt(version, folder, libraries, int(package[1]) if package else None))
    return tuple(found)


def read_glibcxx(sections: Sections) -> Version | None:
    """Read the newest GLIBCXX, which is 3.4.N for libstdc++.so.6.0.N, or 0 if there is none."""
    found = [version for _, _, version in _folders_with(sections, "libstdc++")]
    if not found:
        return Version("0") if "libstdc++" not in sections.text("ld.so.cache") else None
    newest = max(found)
    return Version(f"3.4.{newest.micro}") if len(newest.release) == 3 else None


def read_loader(sections: Sections) -> Loader:
    """Return the ld.so.conf files, the cached libraries, and the target of /usr/local/cuda."""
    return Loader(
        files=tuple(
            (path, tuple(line.strip() for line in lines if line.strip().startswith("/")))
            for path, lines in sections.each("ld.so")
        ),
        cached=tuple(read_cache(sections.text("ld.so.cache"))),
        cuda_link=sections.text("cuda-link") or None,
    )


def _folders_with(sections: Sections, library: str) -> Iterator[tuple[str, list[str], Version]]:
    """Yield the path, the files and the library's version for each folder that has the library."""
    for folder, files in sections.each("folder"):
        if not _NOT_THE_HOSTS.search(folder):
            for version in _versions(files, library):
                yield folder, files, version


def _versions(files: list[str], library: str) -> Iterator[Version]:
    """Yield the most exact version of a library that the file names show, for each major.

    >>> list(map(str, _versions(["libcudnn.so.9", "libcudnn.so.9.1.0"], "libcudnn")))
    ['9.1.0']
    """
    pattern = re.compile(rf"{re.escape(library)}\.so\.(\d+(?:\.\d+)*)")
    found = [Version(match[1]) for match in map(pattern.fullmatch, files) if match]
    for major in sorted({version.major for version in found}):
        yield max((v for v in found if v.major == major), key=lambda v: (len(v.release), v))
