"""Finds the installed packages other than ONNX Runtime that use CUDA, and what each needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...catalog.uses import declared_libraries, uses_of
from ...model import nvidia
from ...model.wheels import Uses
from .model import Distribution, Environment

# A package that opens one of these does not compute without it. It may do without the others.
_ESSENTIAL = {each.stem for each in (nvidia.RUNTIME, nvidia.BLAS, nvidia.BLAS_LT, nvidia.RTC)}


@dataclass(frozen=True)
class CudaPackage:
    """An installed package that uses CUDA, such as torch, CuPy or CTranslate2."""

    distribution: Distribution
    uses: Uses  # its `cudnn` includes one that it bundles
    stems: frozenset[str]  # of the libraries that it must get from outside
    finds_wheels: bool  # it loads NVIDIA's wheels by itself, or torch does so for it
    follows_torch: bool  # it is compiled against torch's own libraries
    optional: bool  # it is made to work without CUDA too

    def __str__(self) -> str:
        return str(self.distribution)

    def major(self, preferred: int) -> int:
        """Return the CUDA major that it runs on: `preferred` if it supports that, or its newest."""
        majors = self.uses.majors or (preferred,)
        return preferred if preferred in majors else max(majors)

    def needs(self, major: int) -> list[str]:
        """List the sonames that it must get from outside itself, under this CUDA major."""
        names = [each.soname(major) for each in nvidia.LIBRARIES if each.stem in self.stems]
        cudnn = self.uses.cudnn[-1:] if "libcudnn" in self.stems else ()
        return [*names, *(f"libcudnn.so.{number}" for number in cudnn)]


def find_cuda_packages(environment: Environment) -> Iterator[CudaPackage]:
    """Yield each of the application's packages that uses CUDA."""
    packages = environment.application
    with_wheels = [each for each in packages if declared_libraries(each.requires)[0]]
    # A package that requires NVIDIA's wheels covers its own dependencies, as torch does Triton.
    dependencies = {name for each in with_wheels for name in each.required}
    covered = dependencies - {each.name for each in with_wheels}
    for package in packages:
        if package.name not in covered and (package.record["code"] or package in with_wheels):
            cuda_package = _read(environment, package)
            if cuda_package and cuda_package.uses != Uses():
                yield cuda_package


def _read(environment: Environment, package: Distribution) -> CudaPackage | None:
    """Work out what a package needs from its binaries and metadata. None: it runs on the CPU."""
    code = package.record["code"]
    torch_cuda = environment.torch_cuda
    binaries = code["binaries"] if code else []
    copies = code["copies"] if code else {}
    required, extras = declared_libraries(package.requires)
    uses = uses_of(binaries, copies, package.requires)
    linked = {nvidia.stem(name) for each in binaries for name in each["linked"]}
    opened = {nvidia.stem(name) for each in binaries for name in each["opened"]}
    stems = {*uses.libraries} & (linked | opened & _ESSENTIAL)

    # A binding to cuDNN that holds no GPU code, such as CuPy's, is seldom imported.
    named = (name for b in binaries if b["code_size"] for name in b["opened"])
    cudnn = uses.cudnn if "libcudnn" in copies or any("libcudnn" in n for n in named) else ()
    wheels = (environment.distribution(name) for name in package.required if "cudnn-cu" in name)
    cudnn = cudnn or tuple(wheel.version.major for wheel in wheels if wheel)
    stems |= {"libcudnn"} if cudnn else set()
    cudnn = cudnn or tuple(int(n) for stem, n in copies.items() if stem == "libcudnn" and n)

    bundled_runtime = copies.get(nvidia.RUNTIME.stem)
    majors = uses.majors or tuple(sorted({major for major, _ in required}))
    if package.name == "torch" and torch_cuda:
        majors = (torch_cuda.major,)
    follows_torch = bool(code and code["extends_torch"]) and package.name != "torch"
    if follows_torch and not majors and bundled_runtime:
        majors = (int(bundled_runtime),)
    on_torch = follows_torch or "torch" in package.required
    if on_torch and not torch_cuda:  # it computes on the CPU, as that torch does
        return None
    by_itself = bool(required or extras) or "cuda-pathfinder" in package.required
    only_as_extra = bool(extras) and not required and not linked
    return CudaPackage(
        package,
        replace(uses, majors=majors, cudnn=cudnn),
        frozenset(stems),
        finds_wheels=on_torch or by_itself,
        follows_torch=follows_torch,
        optional=only_as_extra and not on_torch,
    )
