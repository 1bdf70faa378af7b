"""Searches for a Python, a set of the application's packages and a stack that suit each other.

`search` is the loop over Pythons. On each it tries the `_STRATEGIES` in order, and the first that
gives a usable plan wins. To try something else before refusing, add a strategy.
"""

from dataclasses import dataclass, replace

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from ..catalog.index import list_wheels
from ..model.findings import FindingError
from ..support.once import once
from ..support.tags import supported_tags
from .application import ORT
from .choose.model import ResolverInputs, StackPlan, StackRequest
from .choose.pythons import python_options
from .downgrade import newest_that_fit
from .inputs import application_for
from .locked_cuda import fits_as_locked, without_ort_extras
from .online import OnlineResolver
from .packages.compile import solve
from .packages.files import application_query
from .packages.query import HostKind, PackageQuery
from .trial import Trial, is_unresolvable, run_trial


@dataclass(frozen=True)
class SearchSpace:
    """What stays the same throughout one search."""

    resolver: OnlineResolver
    inputs: ResolverInputs
    pythons: list[Version]  # in the order in which to try them


@dataclass(frozen=True)
class Candidate:
    """The inputs for the resolver and the query for uv, on one Python."""

    inputs: ResolverInputs
    query: PackageQuery
    reasons: tuple[str, ...] = ()  # why the query is not the application's own


def search(resolver: OnlineResolver, inputs: ResolverInputs, plan: StackPlan) -> Trial:
    """Return the best trial, starting from a `plan` that ignores the application's packages.

    If the trial is not usable, its plan says why the stack is refused. Raises FindingError if uv
    cannot resolve the packages on any Python.
    """
    if not inputs.application.lines:
        return Trial(plan, inputs, _query(resolver, plan, inputs))

    space = SearchSpace(resolver, inputs, _pythons_to_try(resolver, plan, inputs))
    tried: list[Version] = []
    failures: list[FindingError] = []
    refusals: list[Trial] = []
    needs_compiler: list[Candidate] = []
    wheels_only: list[str] = []  # packages that are not to be built again for each Python
    same_release: list[str] = []  # pins of those, since an older release is no better than a build
    why_not_first = ""
    for python in space.pythons:
        candidate = _candidate(space, python)
        if not candidate:
            continue
        tried.append(python)
        constraints = (*candidate.query.constraints, *same_release)
        query = replace(candidate.query, binary=tuple(wheels_only), constraints=constraints)
        try:
            candidate = _with_cuda_that_fits(space, replace(candidate, query=query))
            without_wheel = _without_wheel(space, candidate.query)
            if without_wheel:
                needs_compiler.append(candidate)
                wheels_only += without_wheel
                same_release += without_wheel.values()
                problem = f"{', '.join(without_wheel.values())} has no wheel for Python {python}"
            else:
                trial = _try_strategies(space, candidate)
                if trial.usable or trial.plan.settled:
                    return _explain_python(trial, why_not_first)
                refusals.append(trial)
                problem = f"no packages for Python {python} suit both the host and ONNX Runtime"
        except FindingError as failure:
            if not is_unresolvable(failure):
                raise
            failures.append(failure)
            wheels_only += [each.unbuildable for each in failure.findings if each.unbuildable]
            problem = f"the requirements cannot be met on Python {python}"
        why_not_first = why_not_first or problem

    for candidate in needs_compiler:  # no Python will do with wheels alone, so the host compiles
        try:
            trial = _try_strategies(space, candidate)
        except FindingError as failure:
            if not is_unresolvable(failure):
                raise
            failures.append(failure)
            continue
        if trial.usable:
            is_first = candidate.inputs.packages.python == tried[0]
            return trial if is_first else _explain_python(trial, why_not_first)
        refusals.append(trial)
    if refusals:
        return refusals[0]
    raise _no_python_works(failures[0], tried[1:])


def with_tested_advice(
    resolver: OnlineResolver, inputs: ResolverInputs, refused: StackPlan
) -> StackPlan:
    """Make a refusal of the GPU package's pin suggest a release that suits the packages too."""
    if not inputs.application.lines or not inputs.application.required_ort or refused.settled:
        return refused
    preview = replace(resolver, fetch_wheels=False)
    unpinned = inputs.with_packages(ignore_gpu_pin=True)
    plan = preview.resolve(unpinned)
    if plan.action == "refuse":
        return refused
    try:
        spec = search(preview, unpinned, plan).plan.spec
    except FindingError:  # the pin is the first thing to fix, whatever else is wrong
        return refused
    release = spec.wheel.build.version if spec else None
    return resolver.resolve(inputs.with_lookups(release_without_pin=release))


def _with_cuda_that_fits(space: SearchSpace, candidate: Candidate) -> Candidate:
    """Drop NVIDIA's wheels that a lock has only for ONNX Runtime, unless all fits as locked."""
    query = without_ort_extras(candidate.inputs.application, candidate.query)
    if query == candidate.query or fits_as_locked(
        space.resolver, candidate.inputs, candidate.query
    ):
        return candidate
    reason = "NVIDIA's wheels that the lock has only for ONNX Runtime give way to ones that fit."
    return Candidate(candidate.inputs, query, (reason,))


def _try_strategies(space: SearchSpace, candidate: Candidate) -> Trial:
    """Return the first usable trial of any strategy, or else the first refusal."""
    refusals = []
    for strategy in _STRATEGIES:
        trial = strategy(space, candidate)
        if trial and trial.usable:
            return trial.with_reasons(*candidate.reasons)
        if trial:
            refusals.append(trial)
    return refusals[0]


def _change_python(space: SearchSpace, candidate: Candidate) -> Trial | None:
    """Keep the newest packages, if only another Python has a release of ORT for their CUDA."""
    resolver = space.resolver
    current = candidate.inputs.packages.python
    newest = run_trial(resolver, candidate.inputs, candidate.query)
    if newest.plan.spec:
        return None
    for python in space.pythons:
        same_cuda = newest.inputs.with_packages(python=python, newest_ort=None)
        if python == current or not _meets_pins(resolver.resolve(same_cuda)):
            continue
        try:
            other = _candidate(space, python)
            other = other and _with_cuda_that_fits(space, other)
            if not other or _without_wheel(space, other.query):
                continue
            trial = newest_that_fit(resolver, other.inputs, other.query)
            if trial.usable:
                why = f"no release for Python {current} has the packages' CUDA"
                return _explain_python(trial, why)
        except FindingError as failure:
            if not is_unresolvable(failure):
                raise
    return None


def _downgrade_packages(space: SearchSpace, candidate: Candidate) -> Trial | None:
    """Take the newest packages, or older releases of those that do not fit."""
    return newest_that_fit(space.resolver, candidate.inputs, candidate.query)


def _ignore_soft_pin(space: SearchSpace, candidate: Candidate) -> Trial | None:
    """Let a lock's release, or a pin of the CPU package, give way to the packages' CUDA."""
    if not candidate.inputs.application.has_soft_pin:
        return None
    inputs = candidate.inputs.with_packages(ignore_soft_pin=True)
    return newest_that_fit(space.resolver, inputs, candidate.query)


# Each returns None where it does not apply.
_STRATEGIES = (_change_python, _downgrade_packages, _ignore_soft_pin)


def _meets_pins(plan: StackPlan) -> bool:
    """Say whether a plan has a stack for which no pin of ONNX Runtime gave way."""
    return bool(plan.spec and plan.application.ort.allows(plan.spec.wheel.build.version))


def _pythons_to_try(
    resolver: OnlineResolver, plan: StackPlan, inputs: ResolverInputs
) -> list[Version]:
    """List the plan's Python, then the host's others, then standalone ones, the nearest first."""
    assert plan.spec
    first = plan.spec.python.version
    request = StackRequest(resolver.host, resolver.settings, inputs, plan.target, None)
    options = sorted(
        python_options(request, standalone=True),
        key=lambda p: (p.standalone, abs(p.version.minor - first.minor), p.version < first),
    )
    pythons = list(dict.fromkeys([first, *(option.version for option in options)]))
    if inputs.application.has_soft_pin:  # it gives way to a Python only if no other will do
        release = plan.spec.wheel.build.version
        builds = inputs.catalog.ort
        offered = {p for build in builds if build.version == release for p in build.by_python}
        pythons.sort(key=lambda python: python != first and python not in offered)
    return pythons


def _candidate(space: SearchSpace, python: Version) -> Candidate | None:
    """Set up the search on one Python, or return None if no stack can have that Python."""
    resolver, guessed = space.resolver, space.inputs.application
    # The pins of ONNX Runtime may have markers, which were read for a guess of the Python.
    exact = application_for(resolver.settings, resolver.host, python)
    pinned = replace(guessed, ort=exact.ort, cpu=exact.cpu, gpu=exact.gpu)
    applications = [replace(pinned, ort_requirements=exact.ort_requirements)]
    if python == space.pythons[0]:
        applications.append(guessed)
    for application in applications:
        inputs = replace(space.inputs, application=application).with_packages(python=python)
        plan = resolver.resolve(inputs)
        if plan.spec and plan.spec.python.version == python:
            query = _query(resolver, plan, inputs)
            if plan.spec.wheel.source != "index":
                query = replace(query, excludes=(*query.excludes, ORT))
            return Candidate(inputs, query)
    return None


def _query(resolver: OnlineResolver, plan: StackPlan, inputs: ResolverInputs) -> PackageQuery:
    """Return uv's query for the application on the plan's Python. It prefers what is installed."""
    host, settings = resolver.host, resolver.settings
    assert plan.spec
    assert host.glibc
    kind = HostKind(plan.spec.python.version, host.arch, host.glibc)
    query = application_query(inputs.application, kind, settings.index_url)
    # Modules that were built for NumPy 1, as JetPack's cv2 is, do not load under NumPy 2.
    built_for_numpy_1 = host.system_numpy_1 or host.jetson
    if settings.system_site_packages and built_for_numpy_1:
        query = replace(query, constraints=(*query.constraints, "numpy<2"))
    manifest = plan.installed and plan.installed.manifest
    if not manifest or settings.upgrade:
        return query
    # ONNX Runtime is left out, so that uv's result shows the newest release that is allowed.
    installed = tuple((p.name, p.version) for p in manifest.lock.packages if p.name != ORT)
    return replace(query, preferred=installed)


def _without_wheel(space: SearchSpace, query: PackageQuery) -> dict[str, str]:
    """Find the packages that the host would compile, although another Python has their wheel.

    Returns a pin for each name, such as {"numba": "numba==0.59.0"}.
    """
    kind = query.kind
    pins = {}
    for package in solve(query):
        name, version = package["name"], package.get("version", "0")
        known_to_build = (name, version) in query.preferred  # the stack already holds it
        if "sdist" not in package or package.get("wheels") or known_to_build:
            continue
        tags = _wheel_tags(name, Version(version), query.index)
        with_wheel = {
            python
            for python in space.pythons
            if not tags.isdisjoint(supported_tags(python, kind.arch, kind.glibc))
        }
        if with_wheel and kind.python not in with_wheel:
            pins[name] = f"{name}=={version}"
    return pins


@once
def _wheel_tags(name: str, version: Version, index: str | None) -> set[Tag]:
    files = (wheel.file for wheel in list_wheels(name, index) if wheel.version == version)
    return {tag for file in files for tag in parse_wheel_filename(file.filename)[3]}


def _explain_python(trial: Trial, why: str) -> Trial:
    """Add the reason, if there is one, why the trial is not on the first choice of Python."""
    if not why:
        return trial
    return trial.with_reasons(f"It takes Python {trial.inputs.packages.python}, because {why}.")


def _no_python_works(failure: FindingError, others: list[Version]) -> FindingError:
    """Return the first Python's failure, extended by the other Pythons that failed too."""
    first, *rest = failure.findings
    if others:
        listed = ", ".join(map(str, sorted(others)))
        first = replace(first, message=f"{first.message}\nIt fails on Python {listed} too.")
    elif not first.kind:
        advice = "Another Python may do, if ort_python and the project allow one."
        first = replace(first, remedy=f"{first.remedy} {advice}")
    return FindingError(first, *rest)
