"""The system packages that a stack is made of, and which of them are missing on a host."""

from collections.abc import Iterable, Iterator

from packaging.version import Version

from ..catalog.platforms import Platform, companion_libraries, cuda_package
from ..model.host import Host
from ..model.nvidia import cudnn_libraries
from ..model.stack import Spec
from ..onhost.system.record import SystemRecord
from ..plan.choose.cuda import toolkit_sonames
from ..plan.choose.extras import (
    displaced,
    dla_compiler,
    installed_copy,
    tensorrt_packages,
    tensorrt_sonames,
)
from ..plan.choose.model import StackPlan, platform_of
from .managers import MANAGERS, manager_of
from .model import Need, Package

_Part = tuple[Package, list[str]]  # a package, and the paths at which its missing files belong


def spec_packages(host: Host, spec: Spec) -> tuple[Package, ...]:
    """Return all that the spec takes from the host's package manager, installed or not."""
    packages = []
    if spec.cuda.source in ("packages", "jetpack"):
        sonames = [*sorted(toolkit_sonames(spec)), *companion_libraries(spec.cuda.version)]
        packages += [Package(cuda_package(soname, spec.cuda.version)) for soname in sonames]
        if spec.cuda.source == "jetpack":
            packages.append(_cudnn_package(spec))
    packages += tensorrt_packages(spec)
    python = _python_package(host, spec)
    if python:
        packages.append(python)
    return tuple(dict.fromkeys(packages))


def toolkit_package(cuda: Version) -> Package:
    """Return the package of a CUDA minor's complete toolkit, with nvcc and without a driver."""
    return Package(f"cuda-toolkit-{cuda.major}-{cuda.minor}")


def find_need(host: Host, stack: StackPlan, record: SystemRecord) -> Need | None:
    """Return the packages that the host must install for a stack, or None if it has them all."""
    assert stack.spec
    parts = [*_python(host, stack), *_cuda(host, stack, record), *_cudnn(host, stack.spec)]
    parts += _tensorrt(host, stack)
    packages = {package.name: package for package, _ in parts}
    paths = tuple(path for _, paths in parts for path in paths)
    return Need(stack.name, as_locked(packages.values(), stack), paths) if packages else None


def as_locked(packages: Iterable[Package], stack: StackPlan) -> tuple[Package, ...]:
    """Add the lock's versions, which apply only to packages that the host does not have yet."""
    versions = dict(stack.lock.system) if stack.lock else {}
    return tuple(package._replace(locked=versions.get(package.name, "")) for package in packages)


def _python_package(host: Host, spec: Spec) -> Package | None:
    """Return the distribution's package of the spec's Python, if that is where it comes from."""
    platform = platform_of(host)
    python = spec.python
    if not platform or python.path != f"/usr/bin/python{python.version}":
        return None
    names = {each.version: each.package for each in platform.pythons}
    name = {platform.python: "python3", **names}.get(python.version)
    return Package(name, nvidia=False) if name else None


def _python(host: Host, stack: StackPlan) -> Iterator[_Part]:
    """Yield the Python's package if it is missing, and that of distutils if uv will need it."""
    assert stack.spec
    python = stack.spec.python
    found = next((each for each in host.pythons if each.path == python.path), None)
    package = _python_package(host, stack.spec)
    if package and not found:
        yield package, [python.path]
    if stack.action == "keep":
        return
    platform = platform_of(host)
    if found and not found.distutils:
        name = _distutils_package(platform, python.version)
        yield Package(name, nvidia=False), [f"/usr/lib/python{python.version}/distutils/dist.py"]
    elif package and not found and platform and python.version < Version("3.10"):
        name = manager_of(platform).distutils
        if name:
            yield Package(name, nvidia=False), []


def _distutils_package(platform: Platform | None, python: Version) -> str:
    """Name the deb of a Python's distutils. Only Debian and its derivatives package that apart."""
    if platform and python not in (platform.python, *(each.version for each in platform.pythons)):
        return f"python{python}-distutils"  # another archive's Python, such as deadsnakes'
    return MANAGERS["apt"].distutils


def distutils_command(host: Host, python: Version) -> str:
    """Return the command that gives one of the host's Pythons its missing distutils."""
    return f"sudo apt-get install {_distutils_package(platform_of(host), python)}"


def _cuda(host: Host, stack: StackPlan, record: SystemRecord) -> Iterator[_Part]:
    """Yield the packages of the CUDA libraries that are missing, and the toolkit if requested."""
    assert stack.spec
    cuda = stack.spec.cuda
    if cuda.source not in ("packages", "jetpack"):
        return
    toolkit = next((each for each in host.toolkits if each.folders[0] == cuda.folders[0]), None)
    present = toolkit.libraries if toolkit else frozenset()
    missing = sorted(toolkit_sonames(stack.spec) - present)
    # A stack may never load these, so they are no reason to change someone else's toolkit.
    completing = bool(missing) or (toolkit and toolkit.home in record.toolkits)
    gone = [path.rpartition("/")[2] for path in stack.installed.gone] if stack.installed else []
    missing += [
        soname
        for soname in companion_libraries(cuda.version)
        if soname not in present and (completing or soname in gone)
    ]
    for soname in missing:
        paths = [f"{folder}/{soname}" for folder in cuda.folders]
        yield Package(cuda_package(soname, cuda.version)), paths
    if stack.settings.cuda_toolkit and not (toolkit and toolkit.nvcc):
        yield toolkit_package(cuda.version), [f"/usr/local/cuda-{cuda.version}/bin/nvcc"]


def _cudnn_package(spec: Spec) -> Package:
    cudnn = spec.cudnn.version
    name = (
        "libcudnn8" if cudnn.major == 8 else f"libcudnn{cudnn.major}-cuda-{spec.cuda.version.major}"
    )
    return Package(name, f"{cudnn.major}.{cudnn.minor}.*")


def _cudnn(host: Host, spec: Spec) -> Iterator[_Part]:
    """Yield JetPack's cuDNN package if parts are missing. Elsewhere cuDNN comes as a wheel."""
    if spec.cuda.source != "jetpack":
        return
    present = {
        n for each in host.cudnns if each.folder == spec.cudnn.folder for n in each.libraries
    }
    missing = [n for n in cudnn_libraries(spec.cudnn.version.major) if n not in present]
    if missing:
        yield _cudnn_package(spec), [f"{spec.cudnn.folder}/{name}" for name in missing]


def _tensorrt(host: Host, stack: StackPlan) -> Iterator[_Part]:
    """Yield TensorRT's packages, unless a stack shows that the right ones are installed."""
    spec = stack.spec
    if not spec or not spec.tensorrt:
        return
    swapped = _is_swapped(host, spec)
    if stack.action == "keep" and not swapped:
        return
    packages = tensorrt_packages(spec)
    folder = spec.tensorrt.folder
    sonames = tensorrt_sonames(spec)
    there = any(each.folder == folder and each.libraries >= {*sonames} for each in host.tensorrts)
    used = [tensorrt_packages(s.manifest.spec) for s in host.prefix.stacks if s.manifest]
    if swapped or not (there and (spec.tensorrt.source == "jetpack" or packages in used)):
        yield from zip(packages, ([f"{folder}/{name}"] for name in sonames), strict=False)
    compiler = dla_compiler(host)
    if compiler:
        yield compiler, []


def _is_swapped(host: Host, spec: Spec) -> bool:
    """Say whether our TensorRT packages are for another CUDA, which no generation here needs."""
    assert spec.tensorrt
    copy = installed_copy(host, spec.tensorrt)
    cuda_major = spec.cuda.version.major
    if not host.root or spec.tensorrt.source != "packages" or not copy:
        return False
    is_other = copy.cuda_major not in (None, cuda_major)
    return is_other and not displaced(host, spec.tensorrt, cuda_major)
