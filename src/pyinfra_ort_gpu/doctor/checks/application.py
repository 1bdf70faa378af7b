"""What is wrong with the application's other CUDA packages, such as torch, CuPy and CTranslate2."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from ...catalog.cuda import driver_floor
from ...model.findings import Finding, error, warning
from ...plan.choose.demands import objection
from ...plan.choose.model import GpuPackage
from ..environment.case import Case
from ..environment.cuda_packages import Neighbour
from ..environment.hooks import hooked_folders
from ..environment.loader import look_up
from .libraries import listed
from .remedies import REPAIR, pip

_PYTORCH = "https://download.pytorch.org/whl"  # has the builds with a version such as 2.9.0+cu126


def check_application(case: Case) -> Iterator[Finding]:
    for neighbour in case.neighbours:
        for finding in _unfit(case, neighbour) or _libraries(case, neighbour):
            yield replace(finding, severity="warning") if neighbour.optional else finding


def obstacles(case: Case) -> Iterator[Finding]:
    """Find the errors that only another build of one of these packages would end."""
    for neighbour in (each for each in case.neighbours if not each.optional):
        findings = _unfit(case, neighbour)
        yield from (finding for finding in findings if finding.severity == "error")


def _unfit(case: Case, neighbour: Neighbour) -> list[Finding]:
    major = neighbour.major(case.usual_cuda)
    return [*_against_torch(case, neighbour), *_against_host(case, neighbour, major)]


def _against_torch(case: Case, neighbour: Neighbour) -> Iterator[Finding]:
    torch, majors = case.environment.torch, neighbour.uses.majors
    if not (neighbour.follows_torch and majors and torch and torch.cuda):
        return
    if torch.cuda.major not in majors:
        message = (
            f"{neighbour} is built for CUDA {majors[-1]}, and torch {torch.version} for CUDA "
            f"{torch.cuda}. Its extension does not load into that torch."
        )
        name, held = neighbour.package.name, case.environment.distribution("torch")
        # With torch held, the installer takes the release that requires it.
        wanted = [name, f"torch=={held.version if held else torch.version}"]
        if held and held.version.local:
            wanted += ["--index-url", f"{_PYTORCH}/{held.version.local}"]
        yield error("cuda-unavailable", message, pip(case, [name], wanted))


def _against_host(case: Case, neighbour: Neighbour, major: int) -> Iterator[Finding]:
    name, driver, floor = neighbour.package.name, case.target.driver, driver_floor(major)
    demand = GpuPackage(name, str(neighbour.package.version), neighbour.uses)
    if neighbour.uses.majors and driver and floor and Version(driver) < Version(floor):
        message = f"{neighbour} needs driver {floor} for CUDA {major}, and the host has {driver}."
        remedy = f"Install a build of {name} for CUDA {major - 1}, or upgrade the driver."
        yield error("driver-too-old", message, remedy)
    elif finding := objection(demand, case.target):
        yield replace(finding, remedy=f"Install a release of {name} that has code for this GPU.")


def _libraries(case: Case, neighbour: Neighbour) -> Iterator[Finding]:
    major = neighbour.major(case.usual_cuda)
    environment, package = case.environment, neighbour.package
    first = hooked_folders(environment, package.name)
    own = package.code["folders"] if package.code else []

    def lacking(first: list[str]) -> list[str]:
        found = {name: look_up(environment, name, first, own) for name in neighbour.needs(major)}
        return [name for name, each in found.items() if not (each and each.file.machine)]

    absent = lacking(first + environment.bundled_folders)
    hidden = [] if neighbour.finds_wheels else [n for n in lacking(first) if n not in absent]
    if not absent and not hidden:
        return
    lines = [f"{neighbour} uses CUDA {major}."]
    lines += [f"{listed(absent)} not installed where the loader looks."] if absent else []
    lines += [f"{listed(hidden)} in a Python package, where it does not look."] if hidden else []
    remedy = REPAIR
    if neighbour.optional:
        remedy = f"If it should use the GPU, install {package.name} with its extra for CUDA."
    torch = environment.torch
    if not absent and torch and torch.cuda and torch.cuda.major == major:
        lines.append("It works only in a program that has imported torch.")
        yield warning("library-missing", " ".join(lines), remedy)
    else:
        yield error("library-missing", " ".join(lines), remedy)
