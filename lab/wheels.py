"""Wheels for lab indexes: real ones, downloaded once, and small stand-ins for NVIDIA's."""

import base64
import hashlib
import importlib.metadata
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.version import Version

import lab.libraries as libraries
from lab.cache import cached, tool

# The CUDA minors and cuDNN releases that a wheelhouse offers by default, by CUDA major.
MINORS = {11: ["11.8"], 12: ["12.2", "12.8"], 13: ["13.0"]}
CUDNN = {
    11: ["8.9.6.50", "9.10.2.21"],
    12: ["8.9.7.29", "9.10.2.21", "9.29.0.40"],
    13: ["9.29.0.40"],
}
# cuda-toolkit's extra for each component, and the component's folder before CUDA 13.
FOLDERS = {
    "cublas": "cublas",
    "cudart": "cuda_runtime",
    "cufft": "cufft",
    "curand": "curand",
    "nvrtc": "cuda_nvrtc",
    "nvjitlink": "nvjitlink",
}
RECIPE = [Path(file).read_text() for file in (__file__, libraries.__file__)]


def download(
    *requirements: str, python: str = "3.11", arch: str = "x86_64", deps: bool = True
) -> list[Path]:
    """Real wheels from pip's default index, for a host with the image's glibc."""
    tags = ["manylinux1", "manylinux2010", "manylinux2014"]
    tags += [f"manylinux_2_{minor}" for minor in range(5, 37)]
    options = ["--only-binary=:all:", f"--python-version={python}"]
    options += [f"--platform={tag}_{arch}" for tag in reversed(tags)]
    options += [*([] if deps else ["--no-deps"]), *requirements]

    def fetch(folder: Path) -> None:
        tool(sys.executable, "-m", "pip", "download", "--no-cache-dir", "-d", folder, *options)

    name = Requirement(requirements[0]).name
    return sorted(cached(f"downloads/{name}", options, fetch).glob("*.whl"))


def wheelhouse(
    *releases: str,
    minors: Sequence[str] | None = None,
    cudnn: Mapping[int, Sequence[str]] = CUDNN,
    extra: Sequence[str] = (),
    python: str = "3.11",
    arch: str = "x86_64",
) -> Path:
    """A read-only folder from which these onnxruntime-gpu releases install in seconds.

    The releases, their dependencies, uv, cuda-toolkit (which is only pins) and the `extra`
    requirements are real. NVIDIA's libraries are stand-ins that the real providers link against.
    """
    uv = f"uv=={importlib.metadata.version('uv')}"
    host = {"python": python, "arch": arch}
    real = download(uv, **host) + (download(*extra, **host) if extra else [])
    for release in releases:
        real += onnxruntime(release, **host)
    if minors is None:
        majors = sorted({_cuda_major(release) for release in releases})
        minors = [minor for major in majors for minor in MINORS[major]]

    def fill(folder: Path) -> None:
        symbols = imported_symbols(*releases, **host)
        link(folder, real)
        for minor in minors:
            link(folder, [_toolkit(minor)])
            _cuda_wheels(folder, minor, symbols, arch)
        for major in {int(minor.split(".")[0]) for minor in minors}:
            for version in cudnn[major]:
                _cudnn_wheel(folder, version, major, symbols, arch)

    return cached("wheelhouses/ort", (real, minors, cudnn, RECIPE), fill)


def onnxruntime(release: str, *, python: str = "3.11", arch: str = "x86_64") -> list[Path]:
    """The real onnxruntime-gpu wheel, followed by its dependencies."""
    numpy = ["numpy<2"] if Version(release) < Version("1.19") else []
    files = download(f"onnxruntime-gpu=={release}", *numpy, python=python, arch=arch)
    return sorted(files, key=lambda file: not file.name.startswith("onnxruntime"))


def link(folder: Path, files: Iterable[Path]) -> Path:
    """Link files into a folder, such as a test's own index. Never write through the links."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        if not (folder / file.name).exists():
            os.symlink(file.resolve(), folder / file.name)
    return folder


def build(
    folder: Path,
    name: str,
    version: str,
    files: Mapping[str, str | bytes],
    *,
    requires: Sequence[str] = (),
    tag: str = "py3-none-any",
) -> Path:
    """Write a wheel holding `files`."""
    stem = f"{re.sub(r'[-.]', '_', name)}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    about = f"Wheel-Version: 1.0\nGenerator: lab\nRoot-Is-Purelib: true\nTag: {tag}\n"
    files = {**files, f"{stem}.dist-info/METADATA": metadata, f"{stem}.dist-info/WHEEL": about}
    path = folder / f"{stem}-{tag}.whl"
    path.unlink(missing_ok=True)
    record = ""
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            record += f"{member},sha256={digest.decode()},{len(data)}\n"
            wheel.writestr(_member(member), data)
        member = f"{stem}.dist-info/RECORD"
        wheel.writestr(_member(member), f"{record}{member},,\n")
    return path


def imported_symbols(*releases: str, python: str = "3.11", arch: str = "x86_64") -> frozenset[str]:
    """What these releases import from NVIDIA's libraries, read from the real wheels."""
    symbols = set()
    for release in releases:
        wheel = onnxruntime(release, python=python, arch=arch)[0]
        found = cached("symbols/ort", wheel.name, lambda to, wheel=wheel: _read_imports(wheel, to))
        symbols |= set(filter(libraries.owner, (found / "undefined").read_text().split()))
    return frozenset(symbols)


def pins(minor: str) -> dict[str, tuple[str, str]]:
    """Each component's project name and version in a CUDA minor, as NVIDIA pins them."""
    with zipfile.ZipFile(_toolkit(minor)) as wheel:
        member = next(name for name in wheel.namelist() if name.endswith("/METADATA"))
        metadata, _ = parse_email(wheel.read(member))
    found = {}
    for requirement in map(Requirement, metadata["requires_dist"]):
        for component, folder in FOLDERS.items():
            if re.fullmatch(rf"nvidia-{folder.replace('_', '-')}(-cu\d+)?", requirement.name):
                (pin,) = (s for s in requirement.specifier if s.operator in ("==", ">="))
                found[component] = (requirement.name, pin.version.removesuffix(".*"))
    return found


def _toolkit(minor: str) -> Path:
    return download(f"cuda-toolkit=={minor}.*", deps=False)[0]


def _cuda_major(release: str) -> int:
    return 11 + sum(Version(release) >= Version(first) for first in ("1.19", "1.27"))


def _member(name: str) -> zipfile.ZipInfo:
    """A fixed date and mode, so that a rebuilt wheel keeps its hash."""
    info = zipfile.ZipInfo(name)
    info.external_attr = 0o100644 << 16
    return info


def _read_imports(wheel: Path, folder: Path) -> None:
    names = set()
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as scratch:
        for member in archive.namelist():
            if re.search(r"providers_cuda\.so|pybind11_state.*\.so", member):
                with open(archive.extract(member, scratch), "rb") as stream:
                    table = ELFFile(stream).get_section_by_name(".dynsym")
                    names |= {s.name for s in table.iter_symbols() if s["st_shndx"] == "SHN_UNDEF"}
    (folder / "undefined").write_text("\n".join(sorted(names)))


def _cuda_wheels(folder: Path, minor: str, symbols: frozenset[str], arch: str) -> None:
    shared = Version(minor).major >= 13
    pinned = pins(minor)
    for component, (name, version) in pinned.items():
        place = f"nvidia/cu{Version(minor).major}" if shared else f"nvidia/{FOLDERS[component]}"
        links_jit = component == "cufft" and "nvjitlink" in pinned
        runpath = "$ORIGIN" + (":$ORIGIN/../../nvjitlink/lib" if links_jit and not shared else "")
        files = {
            f"{place}/lib/{each.soname}": each.build(symbols, runpath, arch=arch).read_bytes()
            for each in libraries.cuda(component, minor, version)
        }
        requires = [pinned["nvjitlink"][0]] if links_jit else []
        build(folder, name, version, files, requires=requires, tag=f"py3-none-manylinux2014_{arch}")


def _cudnn_wheel(
    folder: Path, version: str, major: int, symbols: frozenset[str], arch: str
) -> None:
    near = ["cu13"] if major >= 13 else ["cublas", "cuda_nvrtc"]
    runpath = ":".join(["$ORIGIN", *(f"$ORIGIN/../../{name}/lib" for name in near)])
    files = {
        f"nvidia/cudnn/lib/{each.soname}": each.build(symbols, runpath, arch=arch).read_bytes()
        for each in libraries.cudnn(version, major)
    }
    cublas = "nvidia-cublas" if major >= 13 else f"nvidia-cublas-cu{major}"
    platform = "manylinux1" if version.startswith("8.") and arch == "x86_64" else "manylinux_2_27"
    name, tag = f"nvidia-cudnn-cu{major}", f"py3-none-{platform}_{arch}"
    build(folder, name, version, files, requires=[cublas], tag=tag)
