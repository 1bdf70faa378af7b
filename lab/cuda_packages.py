"""Stand-ins for NVIDIA's debs and rpms: their names, relations, loader files and scripts."""

import json
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path

from packaging.version import Version

import lab.libraries as libraries
import lab.wheels as wheels
from lab.cache import cached
from lab.libraries import Library
from lab.packages import Link, Package, Target

NAMES = {
    "cudart": "cuda-cudart",
    "cublas": "libcublas",
    "cufft": "libcufft",
    "curand": "libcurand",
    "nvrtc": "cuda-nvrtc",
    "nvjitlink": "libnvjitlink",
    "cufile": "libcufile",
}
LDCONFIG = {"after_install": "ldconfig", "after_remove": "ldconfig"}


def toolkit(
    minor: str,
    target: Target,
    *,
    symbols: Collection[str] = (),
    real: Collection[str] = (),
    tegra: bool = False,
) -> list[Package]:
    """Return the packages of one CUDA minor version.

    Components named in `real`, such as "cudart", hold NVIDIA's own libraries.
    """
    major, point = Version(minor).release
    tail = f"{major}-{point}"
    home = f"/usr/local/cuda-{minor}"
    arm = "aarch64" if tegra and major < 13 else "sbsa"
    lib = f"targets/{'x86_64' if target.arch == 'x86_64' else arm}-linux/lib"
    # PyPI's pins start at 11.8; older minors get versions of the right shape.
    pins = wheels.pins(minor) if (major, point) >= (11, 8) else {}
    base = pins["cudart"][1] if pins else f"{minor}.100"
    config = _config(minor, lib, f"{base}-1") if major >= 11 else []
    absent = {10: ("nvjitlink", "cufile"), 11: ("nvjitlink",)}.get(major, ())

    parts = []
    for component in (name for name in NAMES if name not in absent):
        project, version = pins.get(component, (None, base))
        if component in real:
            found = _real(f"{project}=={version}", target)
        else:
            stand_ins = libraries.cuda(component, minor, version)
            found = _built(stand_ins, target, symbols)
        files = _versioned(f"{home}/{lib}", found, version)
        registers = {"cufile": f"gds-{tail}"} if config else {"cudart": f"cuda-{tail}"}
        if component in registers:
            files[f"/etc/ld.so.conf.d/{registers[component]}.conf"] = f"{home}/{lib}\n"
        if component == "cudart":
            files[f"{home}/lib64"] = Link(lib)
        parts.append(
            Package(
                f"{NAMES[component]}-{tail}",
                f"{version}-1",
                files,
                depends=[package.name for package in config],
                conffiles=[path for path in files if path.startswith("/etc/")],
                **LDCONFIG,
            )
        )

    def meta(name: str, *depends: str, files=None) -> Package:
        needs = [f"{each}-{tail}" if each != "cuda-drivers" else each for each in depends]
        return Package(f"{name}-{tail}", f"{minor}.0-1", files or {}, depends=needs)

    dev = "dev" if target.kind == "deb" else "devel"
    stub = libraries.driver(minor, status=34).build(symbols, arch=target.arch)
    nvcc = f'#!/bin/sh\necho "Cuda compilation tools, release {minor}, V{base}"\n'
    about = json.dumps({"cuda": {"name": "CUDA SDK", "version": f"{minor}.0"}}, indent=3)
    driver = ["cuda-drivers"] if (major, point) < (13, 4) and not tegra else []
    return [
        *config,
        *parts,
        meta("cuda-libraries", *(part.name.removesuffix(f"-{tail}") for part in parts)),
        meta(f"cuda-driver-{dev}", files={f"{home}/{lib}/stubs/libcuda.so": stub}),
        meta(f"cuda-libraries-{dev}", "cuda-libraries", f"cuda-driver-{dev}"),
        meta("cuda-nvcc", "cuda-cudart", files={f"{home}/bin/nvcc": nvcc}),
        meta("cuda-compiler", "cuda-nvcc"),
        meta(
            "cuda-toolkit",
            *("cuda-compiler", "cuda-libraries", f"cuda-libraries-{dev}"),
            files={f"{home}/version.json": about},
        ),
        meta("cuda-runtime", "cuda-libraries", *driver),
        meta("cuda", "cuda-runtime", "cuda-toolkit"),
    ]


def cudnn(
    version: str, minor: str, target: Target, *, symbols: Collection[str] = (), real: bool = False
) -> list[Package]:
    """A cuDNN release for the CUDA of `minor`: the runtime package, then its headers."""
    major = Version(minor).major
    release = Version(version).release
    if real:
        found = _real(f"nvidia-cudnn-cu{major}=={version}", target)
    else:
        found = _built(libraries.cudnn(version, major), target, symbols)
    files = _versioned(target.libdir, found, ".".join(map(str, release[:3])))
    dev = "dev" if target.kind == "deb" else "devel"
    if release[0] == 8:
        name, headers, full, only_one = "libcudnn8", f"libcudnn8-{dev}", f"-1+cuda{minor}", []
    else:
        name, headers = f"libcudnn9-cuda-{major}", f"libcudnn9-{dev}-cuda-{major}"
        full, only_one = "-1", ["libcudnn9"]
    full = version + full
    numbers = zip(("MAJOR", "MINOR", "PATCHLEVEL"), release, strict=False)
    header_files = {
        "/usr/include/cudnn.h": '#include "cudnn_version.h"\n',
        "/usr/include/cudnn_version.h": "".join(f"#define CUDNN_{k} {v}\n" for k, v in numbers),
        f"{target.libdir}/libcudnn.so": Link(f"libcudnn.so.{release[0]}"),
    }
    relations = {"provides": only_one, "conflicts": only_one, "replaces": only_one}
    zlib = "zlib1g" if target.kind == "deb" else "zlib"
    return [
        Package(name, full, files, depends=[zlib], **relations, **LDCONFIG),
        Package(headers, full, header_files, depends=[f"{name} (= {full})"]),
    ]


def driver(version: str, target: Target) -> list[Package]:
    """Return `cuda-drivers` and its dependency `nvidia-driver`, to detect an unwanted install."""
    found = _built([libraries.driver("13.0")], target, ())
    files = _versioned(target.libdir, found, version)
    return [
        Package("nvidia-driver", f"{version}-1", files, **LDCONFIG),
        Package("cuda-drivers", f"{version}-1", depends=[f"nvidia-driver (= {version}-1)"]),
    ]


def board(l4t: str, minor: str, target: Target, symbols: Collection[str] = ()) -> list[Package]:
    """What flashing puts on a Jetson: the release's marker package, then the driver."""
    version = f"{l4t}-20240101000000"
    folder = f"{target.libdir}/{'tegra' if Version(l4t).major < 36 else 'nvidia'}"
    files = {
        f"{folder}/libcuda.so.1": libraries.driver(minor).build(symbols, arch=target.arch),
        "/etc/ld.so.conf.d/nvidia-tegra.conf": f"{folder}\n",
    }
    return [
        Package("nvidia-l4t-core", version),
        Package("nvidia-l4t-cuda", version, files, [f"nvidia-l4t-core (= {version})"], **LDCONFIG),
    ]


def _config(minor: str, lib: str, version: str) -> list[Package]:
    """Return the three packages that point the loader and /usr/local/cuda at this CUDA."""
    major, point = Version(minor).release
    home = f"/usr/local/cuda-{minor}"
    everyone = "/etc/ld.so.conf.d/000_cuda.conf"
    of_major = f"/etc/ld.so.conf.d/{1000 - major}_cuda-{major}.conf"
    names = ("cuda", f"cuda-{major}")
    install = [
        f"update-alternatives --install /usr/local/{n} {n} {home} {major}{point}" for n in names
    ]
    remove = [f"update-alternatives --remove {name} {home}" for name in names]
    return [
        Package(
            "cuda-toolkit-config-common",
            version,
            {everyone: f"/usr/local/cuda/{lib}\n"},
            conffiles=[everyone],
            any_arch=True,
            **LDCONFIG,
        ),
        # Not known to be a conffile, so it is the harder kind: an upgrade overwrites it.
        Package(
            f"cuda-toolkit-{major}-config-common",
            version,
            {of_major: f"/usr/local/cuda-{major}/{lib}\n"},
            any_arch=True,
            **LDCONFIG,
        ),
        Package(
            f"cuda-toolkit-{major}-{point}-config-common",
            version,
            after_install="\n".join([f"mkdir -p {home}", *install, "ldconfig"]),
            after_remove="\n".join([*remove, "ldconfig"]),
            any_arch=True,
        ),
    ]


def _built(found: Iterable[Library], target: Target, symbols: Collection[str]) -> list[Path]:
    return [library.build(symbols, arch=target.arch) for library in found]


def _real(requirement: str, target: Target) -> list[Path]:
    (wheel,) = wheels.download(requirement, arch=target.arch, deps=False)

    def unpack(folder: Path) -> None:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)

    return sorted(cached("unpacked/wheel", wheel.name, unpack).glob("nvidia/*/lib/*.so.*"))


def _versioned(folder: str, found: Iterable[Path], version: str) -> dict[str, Path | Link]:
    """Each library under its full version, with its soname as a link."""
    files = {}
    for library in found:
        full = f"{library.name.split('.so')[0]}.so.{version}"
        files[f"{folder}/{library.name}"] = Link(full)
        files[f"{folder}/{full}"] = library
    return files
