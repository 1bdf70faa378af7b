"""Finds older releases of the packages that keep an application from sharing a stack."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from ..model import nvidia
from ..model.findings import FindingError
from ..model.wheels import Uses
from .application import ORT, is_nvidia_library
from .choose.model import GpuPackage, NvidiaDependencies, ResolverInputs
from .online import OnlineResolver
from .packages.compile import Question
from .packages.files import cuda_projects
from .trial import Trial, is_unresolvable, run_trial

_MOST_DOWNGRADES = 16  # rounds, before the search gives up


def newest_that_fit(resolver: OnlineResolver, inputs: ResolverInputs, query: Question) -> Trial:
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
        for name, reason in conflicts.items():
            downgraded.setdefault(name, reason)
        try:
            last = run_trial(resolver, inputs, _below(last, conflicts))
        except FindingError as failure:
            if not is_unresolvable(failure):
                raise
            break
        # A release from before the package used a GPU at all is no solution.
        on_gpu = {package.name for package in last.inputs.packages.gpu_packages or ()}
        if last.usable and any(name in last.versions and name not in on_gpu for name in conflicts):
            break
    return best


def _conflicts(resolver: OnlineResolver, trial: Trial) -> dict[str, str]:
    """Map each package that must be older, or NVIDIA wheel that must go, to the reason."""
    nvidia_wheels = trial.inputs.packages.nvidia_wheels
    packages = trial.inputs.packages.gpu_packages
    if nvidia_wheels and (packages is None or trial.mixes_cuda):
        return _rule_out(nvidia_wheels, "does not fit")

    common = None if trial.plan.spec else _common_cuda(resolver, trial.inputs)
    if not common:
        worst = "warning" if trial.usable else "error"
        objections = trial.objections.items()
        return {package.name: f.message for package, f in objections if f.severity == worst}

    major, cudnn = common
    if nvidia_wheels and nvidia_wheels.major != major:
        return _rule_out(nvidia_wheels, "does not serve every package")
    return {
        package.name: f"{package} cannot use the stack's CUDA {major} and cuDNN {cudnn}."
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


def _rule_out(wheels: NvidiaDependencies, problem: str) -> dict[str, str]:
    """Mark all of NVIDIA's wheels for one CUDA as conflicts, so that uv finds another torch."""
    reason = f"{wheels.by} is not used: it depends on CUDA {wheels.major}, which {problem}."
    names = (*cuda_projects(wheels.major), nvidia.cudnn_wheel(wheels.major))
    return dict.fromkeys(names, reason)


def _below(trial: Trial, names: Iterable[str]) -> Question:
    """Return a query for older releases of `names`, in which other packages stay if they can.

    NVIDIA's libraries get the limit `<0`, which rules out all of their releases.
    """
    versions, query = trial.versions, trial.query
    current = {name: versions[name].public for name in versions if not is_nvidia_library(name)}
    limits = [f"{name}<{current.get(name, 0)}" for name in names]
    return replace(
        query,
        constraints=(*query.constraints, *limits),
        binary=(*query.binary, *names),
        preferred=tuple((name, str(versions[name])) for name in versions if name != ORT),
    )


def _explain(downgraded: dict[str, str], trial: Trial) -> list[str]:
    """Add to the reason for each downgrade the version that the package ended at."""
    return [
        f"{reason} It gets {trial.versions[name]}." if name in trial.versions else reason
        for name, reason in downgraded.items()
    ]
