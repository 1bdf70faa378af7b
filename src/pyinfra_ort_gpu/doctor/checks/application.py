"""What is wrong with the application's other CUDA packages, such as torch, CuPy and CTranslate2."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from ...catalog.cuda import driver_floor
from ...model.findings import Finding, error, warning
from ...plan.choose.demands import check_gpu_code, own_runtime
from ...plan.choose.model import GpuPackage
from ..environment.case import Case
from ..environment.cuda_packages import CudaPackage
from ..environment.hooks import hooked_folders
from ..environment.loader import look_up
from ..environment.model import is_intact
from .libraries import listed
from .remedies import REPAIR, pip

_PYTORCH = "https://download.pytorch.org/whl"  # has the builds with a version such as 2.9.0+cu126


def check_application(case: Case) -> Iterator[Finding]:
    """Check that each of these packages suits torch and the host, and finds its libraries."""
    for cuda_package in case.cuda_packages:
        for finding in _unfit(case, cuda_package) or _libraries(case, cuda_package):
            yield replace(finding, severity="warning") if cuda_package.optional else finding
    for package in case.environment.application:
        if package.record["own_ort"]:
            yield own_runtime(str(package), package.record["own_ort"])


def obstacles(case: Case) -> Iterator[Finding]:
    """Yield the errors that only a different build of one of these packages would fix."""
    for cuda_package in (each for each in case.cuda_packages if not each.optional):
        findings = _unfit(case, cuda_package)
        yield from (finding for finding in findings if finding.severity == "error")


def _unfit(case: Case, cuda_package: CudaPackage) -> list[Finding]:
    major = cuda_package.major(case.usual_cuda)
    return [*_against_torch(case, cuda_package), *_against_host(case, cuda_package, major)]


def _against_torch(case: Case, cuda_package: CudaPackage) -> Iterator[Finding]:
    """Report a torch extension that was built for another CUDA major than torch."""
    environment = case.environment
    torch_cuda = environment.torch_cuda
    majors = cuda_package.uses.majors
    if not (cuda_package.follows_torch and majors and torch_cuda):
        return
    if torch_cuda.major not in majors:
        message = (
            f"{cuda_package} is built for CUDA {majors[-1]}, and torch {environment.torch_version} "
            f"for CUDA {torch_cuda}. Its extension does not load into that torch."
        )
        name = cuda_package.distribution.name
        held = environment.distribution("torch")
        # With torch pinned, the installer picks the release that belongs to it.
        wanted = [name, f"torch=={held.version if held else environment.torch_version}"]
        if held and held.version.local:
            wanted += ["--index-url", f"{_PYTORCH}/{held.version.local}"]
        yield error("cuda-unavailable", message, pip(case, [name], wanted))


def _against_host(case: Case, cuda_package: CudaPackage, major: int) -> Iterator[Finding]:
    """Report a package that needs a newer driver, or that has no code for the GPU."""
    name = cuda_package.distribution.name
    driver = case.target.driver
    floor = driver_floor(major)
    gpu_package = GpuPackage(name, str(cuda_package.distribution.version), cuda_package.uses)
    if cuda_package.uses.majors and driver and floor and Version(driver) < Version(floor):
        message = (
            f"{cuda_package} needs driver {floor} for CUDA {major}, and the host has {driver}."
        )
        remedy = f"Install a build of {name} for CUDA {major - 1}, or upgrade the driver."
        yield error("driver-too-old", message, remedy)
        return
    finding = check_gpu_code(gpu_package, case.target)
    if finding:
        yield replace(finding, remedy=f"Install a release of {name} that has code for this GPU.")


def _libraries(case: Case, cuda_package: CudaPackage) -> Iterator[Finding]:
    """Report the libraries that a package needs and that the loader would not find."""
    major = cuda_package.major(case.usual_cuda)
    environment = case.environment
    package = cuda_package.distribution
    first = hooked_folders(environment, package.name)
    own = package.record["code"]["folders"] if package.record["code"] else []

    def not_found(first: list[str]) -> list[str]:
        found = {name: look_up(environment, name, first, own) for name in cuda_package.needs(major)}
        return [name for name, each in found.items() if not (each and is_intact(each.file))]

    absent = not_found(first + environment.bundled_folders)
    hidden = [] if cuda_package.finds_wheels else [n for n in not_found(first) if n not in absent]
    if not absent and not hidden:
        return
    lines = [f"{cuda_package} uses CUDA {major}."]
    if absent:
        lines.append(f"{listed(absent)} not installed where the loader looks.")
    if hidden:
        lines.append(f"{listed(hidden)} inside a Python package, where the loader does not look.")
    remedy = REPAIR
    if cuda_package.optional:
        remedy = f"If it should use the GPU, install {package.name} with its extra for CUDA."
    torch_cuda = environment.torch_cuda
    if not absent and torch_cuda and torch_cuda.major == major:
        lines.append("It works only in a program that has imported torch.")
        yield warning("library-missing", " ".join(lines), remedy)
    else:
        yield error("library-missing", " ".join(lines), remedy)
