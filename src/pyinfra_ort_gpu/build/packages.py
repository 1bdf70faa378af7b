"""The system packages that a host must install before it can compile ONNX Runtime."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch

from ..model.host import Host
from ..model.stack import Spec
from ..plan.choose.extras import tensorrt_packages
from ..plan.choose.model import StackPlan, platform_of
from ..system.managers import manager_of
from ..system.model import Need, Package
from ..system.packages import toolkit_package
from .candidates import toolkit_for
from .releases import build_requirements, compilers, gcc_range


def build_need(host: Host, stack: StackPlan) -> Need | None:
    """Return the packages that the host must install to build this stack's wheel, if any.

    Without root there are none, and the build itself says which tools are missing.
    """
    spec = stack.spec
    platform = platform_of(host)
    if not spec or not spec.wheel.recipe or spec.wheel.measured or not (host.root and platform):
        return None
    dev = manager_of(platform).headers_suffix
    names = [tool for tool in ("git", "patch") if tool not in host.build_tools]
    majors = gcc_majors(host, spec)
    if not any(f"g++ {major}" in host.build_tools for major in majors):
        names += [name for major, name in compilers(platform).items() if major in majors][:1]
    version = spec.python.version
    if spec.python.path.startswith(("/usr/bin/", "/usr/libexec/")):
        pythons = {python.version: python.package for python in platform.pythons}
        if not _has_header(host, f"python{version}*/Python.h"):
            names.append(f"{pythons.get(version, 'python3')}-{dev}")
    packages = [Package(name, nvidia=False) for name in names]
    if not toolkit_for(host, stack.settings, spec.wheel.recipe.cuda):
        packages.append(toolkit_package(spec.wheel.recipe.cuda))
    packages += header_packages(host, spec, dev)
    return Need(stack.name, tuple(packages), for_build=True) if packages else None


def gcc_majors(host: Host, spec: Spec) -> list[int]:
    """Return the GCC majors that can make this build, the distribution's own first."""
    needs = build_requirements(spec.wheel.build.version, host.arch)
    assert needs
    assert spec.wheel.recipe
    accepted = gcc_range(needs, spec.wheel.recipe.cuda)
    usual = [major for major in compilers(platform_of(host)) if major in accepted]
    return list(dict.fromkeys([*usual, *accepted]))


def header_packages(host: Host, spec: Spec, dev: str) -> Iterator[Package]:
    """Yield the packages of cuDNN's and TensorRT's missing headers, in the libraries' versions.

    `dev` ends the name of a package of headers: "dev" or "devel".
    """
    yield from _cudnn_headers(host, spec, dev)
    yield from _tensorrt_headers(host, spec, dev)


def _cudnn_headers(host: Host, spec: Spec, dev: str) -> Iterator[Package]:
    from_packages = (spec.cudnn.folder or "").startswith("/usr/lib")
    if not from_packages or _has_header(host, "*cudnn.h"):
        return
    cudnn = spec.cudnn.version
    cuda = spec.cuda.version.major
    variant = f"+cuda{cuda}.*" if cudnn.major == 8 and not host.jetson else ""
    release = f"{'.'.join(map(str, cudnn.release[:3]))}.*{variant}"
    for_cuda = f"-cuda-{cuda}" if cudnn.major > 8 else ""
    yield Package(f"libcudnn{cudnn.major}-{dev}{for_cuda}", release)
    # Later releases keep the headers apart, and apt would take those of the newest.
    yield Package(f"libcudnn{cudnn.major}-headers-cuda-{cuda}", release, optional=True)


def _tensorrt_headers(host: Host, spec: Spec, dev: str) -> Iterator[Package]:
    if spec.tensorrt and not host.jetson and spec.tensorrt.folder.startswith("/usr/lib"):
        # A TensorRT in that folder came from packages, even if someone else installed it.
        spec = replace(spec, tensorrt=replace(spec.tensorrt, source="packages"))
    packages = tensorrt_packages(spec)
    if not spec.tensorrt or not packages or _has_header(host, "*NvOnnxParser.h"):
        return
    runtime = packages[0]
    version = runtime.version
    names = ["libnvinfer", "libnvinfer-plugin", "libnvonnxparsers"]
    if spec.tensorrt.source == "packages":  # JetPack has only one version
        names += ["libnvinfer-headers", "libnvinfer-headers-plugin"]
        releases, _, variant = runtime.version.partition("+")
        for found in host.tensorrts:
            if found.folder == spec.tensorrt.folder and fnmatch(f"{found.version}.", releases):
                version = f"{found.version}.*+{variant}"
    for name in names:
        yield Package(f"{name}-{dev}", version, hold=runtime.hold)


def _has_header(host: Host, pattern: str) -> bool:
    return any(fnmatch(tool, f"/usr/include/{pattern}") for tool in host.build_tools)
