"""Lists the ways to repair an environment. Doctor prints the best one, and `--fix` makes it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ...catalog.cuda import defects
from ...model import nvidia
from ...model.wheels import OrtBuild, Wheel
from ...plan.choose.kernels import kernels_for
from ..checks.packages import check_installation, ort_distributions
from ..checks.remedies import REPAIR
from ..checks.system import check_cxx, check_fit, check_jetson
from ..environment.case import Case
from ..environment.hooks import Hook, pattern
from ..environment.loader import look_up
from ..environment.model import Distribution
from .sources import ConflictError, LibrarySources

ORT = "onnxruntime-gpu"
_NO_RELEASE = "No published release fits this Python on this host. `ort-gpu plan` says what would."


@dataclass(frozen=True)
class Repair:
    """One way to repair an environment: the packages to change, and the hooks to write."""

    build: OrtBuild  # the one that the environment ends up with
    wheel: Wheel | None  # None: it is installed already
    remove: tuple[Distribution, ...]
    add: tuple[str, ...]  # requirements, other than the wheel
    reinstall: tuple[Distribution, ...]  # damaged packages
    hooks: tuple[Hook, ...]
    folders: dict[str, str]  # of each library that ONNX Runtime will get
    cost: tuple[int, ...] = ()  # repairs are sorted by this


class TorchConflictError(ConflictError):
    """No release for this Python shares torch's CUDA. There is one for the CUDA `major`."""

    def __init__(self, message: str, major: int) -> None:
        super().__init__(message)
        self.major = major


def repairs(case: Case) -> list[Repair]:
    """List the possible repairs, the best first. Raises ConflictError if there is none."""
    found = []
    conflicts = []
    for build, wheel in _releases(case):
        try:
            found.append(_repair(case, build, wheel))
        except ConflictError as conflict:
            conflicts.append(conflict)
    if not found:
        raise _torch_conflict(case) or (conflicts[0] if conflicts else ConflictError(_NO_RELEASE))
    return sorted(found, key=lambda repair: repair.cost)


def _torch_conflict(case: Case) -> TorchConflictError | None:
    """If no release here has torch's CUDA, name the Python or the torch that would give one."""
    environment = case.environment
    torch_cuda = environment.torch_cuda
    majors = {build.cuda.major for build, wheel in _releases(case) if wheel}
    if not torch_cuda or not majors or torch_cuda.major in majors:
        return None
    message = (
        f"torch {environment.torch_version} is built for CUDA {torch_cuda.major}, and no release "
        f"of ONNX Runtime for that CUDA fits Python {environment.version} on this host. "
    )
    python = _nearest_python(case, torch_cuda.major)
    message += (
        f"Make the environment again with Python {python}, or install" if python else "Install"
    )
    message += f" a build of torch for CUDA {max(majors)}. Then run this again."
    return TorchConflictError(message, max(majors))


def _nearest_python(case: Case, cuda_major: int) -> Version | None:
    """Find the Python nearest to this one on which a release for a CUDA fits the host."""
    environment = case.environment
    minor = environment.version.minor
    for other in sorted(range(8, minor + 6), key=lambda each: (abs(each - minor), -each)):
        record = environment.record.copy()
        record["version"] = f"3.{other}"
        changed = replace(case, environment=replace(environment, record=record))
        if changed.best(str(cuda_major), version=_pins(case, ORT)):
            return changed.environment.version
    return None


def _releases(case: Case) -> Iterator[tuple[OrtBuild, Wheel | None]]:
    """Yield the installed build if it can stay, then the resolver's choices for each CUDA."""
    if case.build and _can_stay(case, case.build):
        yield case.build, None
    pins = [_pins(case, ORT, "onnxruntime"), _pins(case, ORT)]
    same = [each.version.base_version for each in ort_distributions(case)]
    seen = set()
    for version, cuda, cudnn in product(dict.fromkeys([*same, *pins]), nvidia.MAJORS[::-1], "98"):
        spec = case.best(str(cuda), cudnn, version)
        # Skip a release with a defect that no pin works around, even if it is the installed one.
        if spec and spec.wheel not in seen and all(d.constraint for d in defects(spec.wheel.build)):
            seen.add(spec.wheel)
            yield spec.wheel.build, spec.wheel


def _pins(case: Case, *names: str) -> str:
    """Join the version specifiers that the application's packages have for these names."""
    limits = (limit for name in names for limit in case.environment.limits(name))
    return ",".join(str(limit.specifier) for limit in limits if limit.specifier)


def _can_stay(case: Case, build: OrtBuild) -> bool:
    """Return whether the installed build is intact and suits the host, so that it can be kept."""
    if any(check_installation(case)) or case.blockers or not case.version.allows(build.version):
        return False
    objections = (*check_cxx(case), *check_fit(case), *check_jetson(case))
    return all(finding.remedy != REPAIR for finding in objections)


def _repair(case: Case, build: OrtBuild, wheel: Wheel | None) -> Repair:
    """Work out the repair that ends with this build. `wheel` is None if it is installed already."""
    environment = case.environment
    sources = LibrarySources(case, build)
    needs = [n for n in build.libraries if not n.startswith("libcudnn_") and n != nvidia.DRIVER]
    folders = sources.locate_all(needs, build.cuda.major)
    provider = (
        environment.record["ort"]["provider"] if environment.record["ort"] and not wheel else None
    )
    own = (*provider.get("rpath", []), *provider.get("runpath", [])) if provider else ()
    hooks = [_hook(case, "onnxruntime", ["onnxruntime"], folders, own)]
    fetches = bool(sources.requirements)
    # Two CUDAs in one environment is no repair, unless it is one that the user has put together.
    torch_cuda = environment.torch_cuda
    if (
        torch_cuda
        and torch_cuda.major != build.cuda.major
        and (fetches or _is_other(case, build, wheel))
    ):
        raise ConflictError(
            f"ORT {build.version} is for CUDA {build.cuda.major}, and torch for CUDA {torch_cuda}. "
            "Install builds for one CUDA, or give each an environment of its own."
        )
    hooks += _supply_cuda_packages(case, build, sources)

    remove = [*(ort_distributions(case) if wheel else ()), *sources.remove.values()]
    if case.tegra:  # NVIDIA's wheels for Arm are for servers
        remove += [
            each for each in environment.distributions if each.is_nvidias and each.record["files"]
        ]
    add = (*_limits(case, build, bool(wheel)), *sources.requirements)
    cost = (*_cost(case, build, wheel, fetches), -len(sources.available))
    reinstall = tuple(sources.reinstall.values())
    return Repair(build, wheel, (*remove,), add, reinstall, (*filter(None, hooks),), folders, cost)


def _supply_cuda_packages(
    case: Case, build: OrtBuild, sources: LibrarySources
) -> Iterator[Hook | None]:
    """Add the other CUDA packages' libraries to `sources`, and yield the hooks that they need.

    Two CUDA majors can share a process, but two builds of one cuDNN cannot: it is a conflict.
    """
    preferred = case.environment.torch_cuda or build.cuda
    for cuda_package in (each for each in case.cuda_packages if not each.optional):
        major = cuda_package.major(preferred.major)
        if build.cudnn_major in cuda_package.uses.cudnn and major != build.cuda.major:
            raise ConflictError(
                f"{cuda_package} uses cuDNN {build.cudnn_major} for CUDA {major}, and no release "
                "of ONNX Runtime that fits can share it with every package. Install builds for "
                "one CUDA, or give each an environment of its own."
            )
        folders = sources.locate_all(cuda_package.needs(major), major)
        code = cuda_package.distribution.record["code"]
        if code and not cuda_package.finds_wheels:
            yield _hook(
                case,
                cuda_package.distribution.name,
                code["modules"],
                folders,
                tuple(code["folders"]),
            )


def _cost(case: Case, build: OrtBuild, wheel: Wheel | None, fetches: bool) -> tuple[bool, ...]:
    """Return a sort key with one flag for each drawback of a release, the worst first.

    `fetches` is true if libraries must be downloaded for it.
    """
    installed = {(each.name, each.version.base_version) for each in ort_distributions(case)}
    is_other = _is_other(case, build, wheel)
    is_slow = kernels_for(build, case.target.capabilities, bool(case.host.jetson)) == "jit"
    needed = {n.major(build.cuda.major) for n in case.cuda_packages if not n.optional}
    return (
        build.version not in SpecifierSet(_pins(case, ORT)),
        bool(wheel and wheel.feed),
        is_other and (is_slow or build.numpy < _numpy(case)),
        fetches,
        bool(wheel),
        is_other,
        bool(needed - {build.cuda.major}),
        build.version not in SpecifierSet(_pins(case, "onnxruntime")),
        ("onnxruntime", str(build.version)) not in installed,
    )


def _is_other(case: Case, build: OrtBuild, wheel: Wheel | None) -> bool:
    """Say whether a wheel is to be installed whose release is not the one that is there."""
    installed = {(each.name, each.version.base_version) for each in ort_distributions(case)}
    return bool(wheel) and (ORT, str(build.version)) not in installed


def _numpy(case: Case) -> int:
    """Return the installed NumPy's major. Without one, an installer would take 2."""
    numpy = case.environment.distribution("numpy")
    return numpy.version.major if numpy else 2


def _limits(case: Case, build: OrtBuild, is_new: bool) -> list[str]:
    """List the build's limits on other packages, such as NumPy, that an installer must be told."""
    limits = []
    for defect in (each for each in defects(build) if each.constraint):
        limit = Requirement(defect.constraint or "")
        present = case.environment.distribution(limit.name)
        if not is_new and present and limit.specifier.contains(present.version, True):
            continue
        for other in case.environment.limits(limit.name):
            floors = (s.version for s in other.specifier if s.operator in (">", ">=", "==", "~="))
            if any(Version(v.removesuffix(".*")) not in limit.specifier for v in floors):
                raise ConflictError(
                    f"ORT {build.version} needs {limit}, but an installed package needs {other}."
                )
        limits.append(str(limit))
    return limits or ([] if is_new or case.environment.distribution("numpy") else ["numpy"])


def _hook(
    case: Case, package: str, modules: list[str], folders: dict[str, str], own: tuple[str, ...]
) -> Hook | None:
    """Return the hook that loads the libraries which the loader would not find by itself.

    Returns None if no hook is needed, or if the same one is installed already.
    """
    environment = case.environment
    paths = []
    logins = (environment, environment.without_exports)
    for name, folder in folders.items():
        stem, _, number = name.partition(".so.")
        names = list(nvidia.cudnn_libraries(int(number))) if stem == "libcudnn" else [name]
        usual = [look_up(login, each, own=own) for each in names for login in logins]
        if all(found and found.folder == folder for found in usual):
            continue
        if stem == "libcudnn":  # its other parts link the first two, and later releases add more
            names = [*names[1:3], f"libcudnn*.so.{number}"]
        elif stem == nvidia.RTC.stem:
            names.insert(0, f"{stem}-builtins.so.{number.partition('.')[0]}.*")
        paths += [pattern(environment, folder, each) for each in names]
    hook = Hook(package, modules, paths)
    present = environment.record["hooks"].get(hook.name)
    return hook if (paths or present) and (present or "").strip() != hook.line else None
