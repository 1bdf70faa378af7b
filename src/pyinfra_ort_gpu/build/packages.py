"""The system packages that a host must install before it can compile ONNX Runtime."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch

from ..catalog.builds import compilers, gcc_range, needs_of
from ..model.host import Host
from ..model.stack import Spec
from ..plan.choose.extras import tensorrt_packages
from ..plan.choose.model import StackPlan, platform_of
from ..system.managers import manager_of
from ..system.model import Need, Package
from ..system.packages import toolkit_package
from .candidates import toolkit_for


def build_need(host: Host, stack: StackPlan) -> Need | None:
    """List what a build needs installed. Without root, the build itself names what it lacks."""
    spec, platform = stack.spec, platform_of(host)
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
    needs = needs_of(spec.wheel.build.version, host.arch)
    assert needs
    assert spec.wheel.recipe
    accepted = gcc_range(needs, spec.wheel.recipe.cuda)
    usual = [major for major in compilers(platform_of(host)) if major in accepted]
    return list(dict.fromkeys([*usual, *accepted]))


def header_packages(host: Host, spec: Spec, dev: str) -> Iterator[Package]:
    """Yield the missing headers' packages, in the versions of the installed libraries."""
    cudnn, cuda = spec.cudnn.version, spec.cuda.version.major
    if (spec.cudnn.folder or "").startswith("/usr/lib") and not _has_header(host, "*cudnn.h"):
        variant = f"+cuda{cuda}.*" if cudnn.major == 8 and not host.jetson else ""
        release = f"{'.'.join(map(str, cudnn.release[:3]))}.*{variant}"
        yield Package(f"libcudnn{cudnn.major}-{dev}{f'-cuda-{cuda}' * (cudnn.major > 8)}", release)
        # Later releases keep the headers apart, and apt would take those of the newest.
        yield Package(f"libcudnn{cudnn.major}-headers-cuda-{cuda}", release, optional=True)
    if spec.tensorrt and not host.jetson and spec.tensorrt.folder.startswith("/usr/lib"):
        spec = replace(spec, tensorrt=replace(spec.tensorrt, source="packages"))  # whoever's it is
    packages = tensorrt_packages(spec)
    if not spec.tensorrt or not packages or _has_header(host, "*NvOnnxParser.h"):
        return
    runtime, names = packages[0], ["libnvinfer", "libnvinfer-plugin", "libnvonnxparsers"]
    if spec.tensorrt.source == "packages":  # JetPack has only one version
        names += ["libnvinfer-headers", "libnvinfer-headers-plugin"]
        releases, _, variant = runtime.version.partition("+")
        for found in host.tensorrts:
            if found.folder == spec.tensorrt.folder and fnmatch(f"{found.version}.", releases):
                runtime = replace(runtime, version=f"{found.version}.*+{variant}")
    yield from (replace(runtime, name=f"{name}-{dev}") for name in names)


def _has_header(host: Host, pattern: str) -> bool:
    return any(fnmatch(tool, f"/usr/include/{pattern}") for tool in host.build_tools)
