"""Finds older releases of the packages that keep an application from sharing a stack."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

from ..catalog.nvidia_wheels import cuda_projects
from ..model import nvidia
from ..model.findings import FindingError
from ..model.wheels import Uses
from .application import ORT, is_nvidia_library
from .choose.model import GpuPackage, NvidiaDependencies, ResolverInputs
from .online import OnlineResolver
from .packages.query import PackageQuery
from .trial import NO_RELEASE, Trial, is_unresolvable, run_trial

_MOST_DOWNGRADES = 16  # rounds, before the search gives up


class Conflict(NamedTuple):
    """Why a package must be older."""

    reason: str
    every_release: bool = False  # it is NVIDIA's wheel for a CUDA that must go altogether


def newest_that_fit(resolver: OnlineResolver, inputs: ResolverInputs, query: PackageQuery) -> Trial:
    """Find the newest packages that run on the host and share one CUDA with ONNX Runtime.

    Each round downgrades the packages that are in the way. If that never helps, the first trial
    is returned, and its plan names the conflict.
    """
    best = last = run_trial(resolver, inputs, query)
    downgraded: dict[str, str] = {}  # the reason for each package
    for _ in range(_MOST_DOWNGRADES):
        if last.usable and last.penalty < best.penalty:
            best = last.with_reasons(*_explain(downgraded, last))
        conflicts = _conflicts(resolver, last)
        if not conflicts:
            break
        for name, conflict in conflicts.items():
            downgraded.setdefault(name, conflict.reason)
        older = _try_older(resolver, inputs, _below(last, conflicts))
        if not older:
            break
        last = older
        # A release from before the package used a GPU at all is no solution.
        on_gpu = {package.name for package in last.inputs.packages.gpu_packages or ()}
        lowered = {name for name in conflicts if not is_nvidia_library(name)} & {*last.versions}
        if last.usable and lowered - on_gpu:
            break
    return best


def _try_older(
    resolver: OnlineResolver, inputs: ResolverInputs, query: PackageQuery
) -> Trial | None:
    """Run a trial, or return None if no packages meet the query.

    uv also lowers whatever holds those packages up, and stops at the first old source package that
    no longer builds. It is then told to go on with that package's wheels.
    """
    while True:
        try:
            return run_trial(resolver, inputs, query)
        except FindingError as failure:
            if not is_unresolvable(failure):
                raise
            unbuildable = failure.findings[0].unbuildable
        if not unbuildable or unbuildable in query.binary:
            return None
        query = replace(query, binary=(*query.binary, unbuildable))


def _conflicts(resolver: OnlineResolver, trial: Trial) -> dict[str, Conflict]:
    """Map each package that must be older, or NVIDIA wheel that must go, to the reason."""
    nvidia_wheels = trial.inputs.packages.nvidia_wheels
    packages = trial.inputs.packages.gpu_packages
    if nvidia_wheels and trial.mixes_cuda:
        return _rule_out(nvidia_wheels, "does not fit")
    if nvidia_wheels and packages is None:
        too_new = _too_new(resolver, trial.inputs, nvidia_wheels)
        return too_new or _rule_out(nvidia_wheels, "does not fit")

    common = None if trial.plan.spec else _common_cuda(resolver, trial.inputs)
    if not common:
        worst = "warning" if trial.usable else "error"
        objections = trial.objections.items()
        return {each.name: Conflict(f.message) for each, f in objections if f.severity == worst}

    major, cudnn = common
    if nvidia_wheels and nvidia_wheels.major != major:
        return _rule_out(nvidia_wheels, "does not serve every package")
    return {
        package.name: Conflict(f"{package} cannot use the stack's CUDA {major} and cuDNN {cudnn}.")
        for package in packages or ()
        if major not in (package.uses.majors or [major])
        or cudnn not in (package.uses.cudnn or [cudnn])
    }


def _common_cuda(resolver: OnlineResolver, inputs: ResolverInputs) -> tuple[int, int] | None:
    """Return the newest majors of CUDA and cuDNN that suit the host and no package predates."""
    uses = [package.uses for package in inputs.packages.gpu_packages or ()]
    cuda_limits = [max(each.majors) for each in uses if each.majors]
    if inputs.packages.nvidia_wheels:
        cuda_limits.append(inputs.packages.nvidia_wheels.major)
    cudnn_limits = [max(each.cudnn) for each in uses if each.cudnn]
    cudnns = sorted({build.cudnn_major for build in inputs.catalog.ort} | {8, 9}, reverse=True)
    for major, cudnn in product(reversed(nvidia.MAJORS), cudnns):
        if major <= min(cuda_limits, default=major) and cudnn <= min(cudnn_limits, default=cudnn):
            # Would any stack serve an application that needs just these two?
            probe = GpuPackage("", "", Uses((major,), (cudnn,)))
            only_probe = inputs.with_packages(nvidia_wheels=None, gpu_packages=(probe,))
            if resolver.resolve(only_probe).spec:
                return major, cudnn
    return None


def _too_new(
    resolver: OnlineResolver, inputs: ResolverInputs, wheels: NvidiaDependencies
) -> dict[str, Conflict]:
    """Name NVIDIA's wheel that must be older, if another release of the same CUDA major may fit."""

    def fits(other: NvidiaDependencies) -> bool:
        return bool(resolver.resolve(inputs.with_packages(nvidia_wheels=other)).spec)

    if wheels.cudnn and fits(replace(wheels, cudnn=None)):
        name, part = nvidia.cudnn_wheel(wheels.major), f"cuDNN {wheels.cudnn}"
    elif wheels.cuda and fits(replace(wheels, cuda=None, cudnn=None)):
        name, part = nvidia.RUNTIME.wheel(wheels.major), f"CUDA {wheels.cuda}"
    else:
        return {}
    return {name: Conflict(f"{wheels.by} is not used: it depends on {part}, which does not fit.")}


def _rule_out(wheels: NvidiaDependencies, problem: str) -> dict[str, Conflict]:
    """Mark all of NVIDIA's wheels for one CUDA as conflicts, so that uv finds another torch."""
    reason = f"{wheels.by} is not used: it depends on CUDA {wheels.major}, which {problem}."
    names = (*cuda_projects(wheels.major), nvidia.cudnn_wheel(wheels.major))
    return dict.fromkeys(names, Conflict(reason, every_release=True))


def _below(trial: Trial, conflicts: dict[str, Conflict]) -> PackageQuery:
    """Return a query for older releases of these packages, in which the others stay if they can."""
    versions, query = trial.versions, trial.query
    limits = [
        name + (NO_RELEASE if conflict.every_release else f"<{versions[name].public}")
        for name, conflict in conflicts.items()
    ]
    return replace(
        query,
        constraints=(*query.constraints, *limits),
        binary=(*query.binary, *conflicts),
        preferred=tuple((name, str(versions[name])) for name in versions if name != ORT),
    )


def _explain(downgraded: dict[str, str], trial: Trial) -> list[str]:
    """Add to the reason for each downgrade the version that the package ended at."""
    versions = {name: v for name, v in trial.versions.items() if not is_nvidia_library(name)}
    return [
        f"{reason} It gets {versions[name]}." if name in versions else reason
        for name, reason in downgraded.items()
    ]
