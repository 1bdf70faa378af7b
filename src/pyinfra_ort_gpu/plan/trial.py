"""One step of the search: uv resolves the application, and the resolver fits a stack around it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..catalog.cuda import defects
from ..model import nvidia
from ..model.findings import Finding, FindingError, causes_first, has_error
from ..model.stack import Spec
from .application import (
    ORT,
    cuda_majors,
    gpu_packages,
    is_nvidia_library,
    nvidia_dependencies,
    with_own_runtime,
)
from .choose.demands import check_gpu_code, own_runtime
from .choose.model import GpuPackage, ResolverInputs, StackPlan
from .online import OnlineResolver
from .packages.compile import solve
from .packages.query import PackageQuery

NO_RELEASE = "<0"  # a limit that rules a package out


@dataclass(frozen=True)
class Trial:
    """One set of the application's packages, and the plan for a stack that holds them."""

    plan: StackPlan
    inputs: ResolverInputs  # what the resolver was given
    query: PackageQuery  # what uv was given
    versions: dict[str, Version] = field(default_factory=dict)  # what uv chose, by package
    # The packages whose own GPU code cannot run on the host, and why.
    objections: dict[GpuPackage, Finding] = field(default_factory=dict)

    @property
    def usable(self) -> bool:
        return self.plan.action != "refuse"

    @property
    def mixes_cuda(self) -> bool:
        """Whether NVIDIA's wheels among the packages are for more than one major of CUDA."""
        return len(cuda_majors(self.versions)) > 1

    @property
    def penalty(self) -> tuple[bool, int, bool]:
        """A sort key, by which the trial with the least wrong with it comes first."""
        return not self.usable, len(self.objections), self.mixes_cuda

    def with_reasons(self, *reasons: str) -> "Trial":
        """Return a copy whose plan also gives these reasons for its choice."""
        joined = tuple(dict.fromkeys([*self.plan.reasons, *reasons]))
        return replace(self, plan=replace(self.plan, reasons=joined))


def run_trial(resolver: OnlineResolver, inputs: ResolverInputs, query: PackageQuery) -> Trial:
    """Resolve the application's packages, and choose a stack that agrees with them."""
    versions = {p["name"]: Version(p["version"]) for p in solve(query) if "version" in p}

    # Names and versions alone may rule out every stack. Then no wheel needs to be read.
    nvidia_wheels = nvidia_dependencies(versions, query)
    narrowed = inputs.with_packages(newest_ort=versions.get(ORT), nvidia_wheels=nvidia_wheels)
    plan = resolver.resolve(narrowed)
    if plan.action == "refuse":
        return Trial(plan, narrowed, query, versions)

    # Choose again, knowing what the packages' binaries need.
    packages = gpu_packages(query)
    narrowed = narrowed.with_packages(gpu_packages=packages)
    plan = resolver.resolve(narrowed)
    checked = {package: check_gpu_code(package, plan.target) for package in packages}
    objections = {package: finding for package, finding in checked.items() if finding}
    findings = [*plan.findings, *objections.values()]
    findings += [own_runtime(str(each), each.uses.own_ort) for each in with_own_runtime(query)]
    plan = replace(plan, findings=causes_first(findings))

    # The chosen release has limits of its own, such as numpy<2, which the packages must keep.
    if has_error(objections.values()):
        plan = replace(plan, action="refuse")
    elif plan.spec:
        stricter = _with_release_limits(query, plan.spec, versions)
        if stricter != query:
            try:
                again = run_trial(resolver, inputs, stricter)
            except FindingError as failure:
                other = is_unresolvable(failure) and _another_release(
                    resolver, inputs, query, plan.spec
                )
                if not other:
                    raise
                return other
            if again.plan.spec != plan.spec:
                return again
            return replace(again, plan=replace(again.plan, reasons=plan.reasons))
    trial = Trial(plan, narrowed, query, versions, objections)
    return _with_older_ort(resolver, inputs, trial) or trial


def pinned_query(trial: Trial) -> PackageQuery:
    """Return the trial's query with its packages pinned, so that adding ORT cannot move them.

    What ONNX Runtime requires itself, and NVIDIA's wheels that the stack chooses, may still move.
    """
    assert trial.plan.spec
    requires = trial.plan.spec.wheel.build.requires
    free = {ORT, "cuda-toolkit", *(canonicalize_name(Requirement(r).name) for r in requires)}
    nvidia_wheels = trial.inputs.packages.nvidia_wheels
    if not (nvidia_wheels and nvidia_wheels.cuda):
        free |= set(filter(is_nvidia_library, trial.versions))
    free |= {nvidia.JIT_LINK.wheel(major) for major in nvidia.MAJORS}
    pins = [f"{name}=={version}" for name, version in trial.versions.items() if name not in free]
    # The stack may need a CUDA that was ruled out only to make uv find older packages.
    limits = [each for each in trial.query.constraints if not each.endswith(NO_RELEASE)]
    return replace(trial.query, constraints=(*limits, *pins))


def is_unresolvable(failure: FindingError) -> bool:
    """Say whether uv found no set of packages, as opposed to failing to reach an index, say."""
    return failure.findings[0].code == "unresolvable"


def _another_release(
    resolver: OnlineResolver, inputs: ResolverInputs, query: PackageQuery, spec: Spec
) -> Trial | None:
    """Let a pin give way further, if its release needs NumPy 1, say, and NumPy 2 is locked."""
    build = spec.wheel.build
    limits = [defect.constraint for defect in defects(build) if defect.constraint]
    if not limits or not inputs.application.has_soft_pin:
        return None
    others = inputs.with_packages(ruled_out=(*inputs.packages.ruled_out, build.version))
    trial = run_trial(resolver, others, query)
    reason = f"{build.version} needs {' and '.join(limits)}, which the requirements rule out."
    return trial.with_reasons(reason) if trial.usable else None


def _with_older_ort(resolver: OnlineResolver, inputs: ResolverInputs, trial: Trial) -> Trial | None:
    """Try an older release, if this one needs a newer protobuf, say, than the packages allow."""
    spec, query = trial.plan.spec, trial.query
    if not spec or spec.wheel.source != "index" or ORT in trial.versions:
        return None
    unmet = _unmet(spec.wheel.build.requires, trial.versions)
    if not unmet:
        return None
    release = spec.wheel.build.version
    requirements = (*query.requirements, f"{ORT}<={release}")
    try:
        packages = solve(replace(pinned_query(trial), requirements=requirements, preferred=()))
    except FindingError as failure:
        if not is_unresolvable(failure):
            raise
        return None
    newest = next(Version(package["version"]) for package in packages if package["name"] == ORT)
    if newest == release:
        return None
    query = replace(query, requirements=(*requirements, f"{ORT}<={newest}"))
    older = run_trial(resolver, inputs, query)
    reason = f"{release} needs {' and '.join(unmet)}, which the requirements rule out."
    return older.with_reasons(reason) if older.plan.spec else None


def _with_release_limits(
    query: PackageQuery, spec: Spec, versions: dict[str, Version]
) -> PackageQuery:
    """Add to the query each limit of the chosen release that `versions` does not keep."""
    build = spec.wheel.build
    limits = [f"{ORT}<={build.version}", *(d.constraint for d in defects(build) if d.constraint)]
    constraints = dict.fromkeys([*query.constraints, *_unmet(limits, versions)])
    return replace(query, constraints=tuple(constraints))


def _unmet(requirements: Iterable[str], versions: dict[str, Version]) -> list[str]:
    """List the requirements that one of `versions` contradicts.

    >>> _unmet(["numpy<2", "sympy>=1"], {"numpy": Version("2.2")})
    ['numpy<2']
    """
    return [
        str(each)
        for each in map(Requirement, requirements)
        if each.name in versions and versions[each.name] not in each.specifier
    ]
