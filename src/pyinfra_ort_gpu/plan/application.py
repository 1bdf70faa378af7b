"""Fits the stack and the application's packages to each other, for one Python."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from itertools import product

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..catalog.cuda import defects
from ..catalog.measure.uses import wheel_uses
from ..catalog.uses import read_requirements
from ..model import nvidia
from ..model.findings import Finding, FindingError, causes_first
from ..model.stack import Artifact, Spec
from ..model.wheels import Uses
from ..support.once import once
from ..support.versions import Wanted
from .choose.demands import objection
from .choose.model import GpuPackage, NvidiaDependencies, ResolverInputs, StackPlan
from .packages.compile import Question, address, pin, solve
from .packages.files import cuda_projects

_PROJECTS = "|".join(each.project for each in nvidia.LIBRARIES if each != nvidia.JIT_LINK)
_LIBRARY = re.compile(rf"nvidia-(?:{_PROJECTS}|cudnn)(?:-cu(\d+))?")
_ORT = "onnxruntime-gpu"
_ROUNDS = 16  # how often packages are lowered before the search is given up


@dataclass(frozen=True)
class Fitted:
    """A plan, with the question to which the application's packages are the answer."""

    plan: StackPlan
    inputs: ResolverInputs
    question: Question
    versions: dict[str, Version]
    objections: dict[GpuPackage, Finding]  # against packages whose own GPU code cannot run

    @property
    def usable(self) -> bool:
        return self.plan.action != "refuse"

    @property
    def faults(self) -> tuple[bool, int, bool]:
        """What is wrong with it, the worst first. The last is two CUDAs among NVIDIA's wheels."""
        return not self.usable, len(self.objections), len(_majors(self.versions)) > 1


@dataclass(frozen=True)
class Fitter:
    resolve: Callable[[ResolverInputs], StackPlan]
    inputs: ResolverInputs

    def fit(self, question: Question) -> Fitted:
        """Find the newest packages that run on the host and share one CUDA with ONNX Runtime.

        A package that stands in the way gives place to an older release. If there is none, the
        first answer stands, and its plan names the conflict.
        """
        best = last = self.ask(question)
        lowered: dict[str, str] = {}
        for _ in range(_ROUNDS):
            if last.usable and last.faults < best.faults:
                best = _with_reasons(last, lowered)
            if not (culprits := self._culprits(last)):
                break
            for name, reason in culprits.items():
                lowered.setdefault(name, reason)
            try:
                last = self._lower(last, culprits)
            except FindingError as refusal:
                if refusal.findings[0].code != "unresolvable":
                    raise
                break
            # A release from before the package used a GPU at all is no way out.
            users = {demand.name for demand in last.inputs.packages.gpu_packages or ()}
            if last.usable and not {*culprits} & {*last.versions} <= users:
                break
        return best

    def ask(self, question: Question) -> Fitted:
        """Solve a question, and plan around the answer. Wheels are read only if that can help."""
        versions = {p["name"]: Version(p["version"]) for p in solve(question) if "version" in p}
        brought = _brought(versions, question)
        inputs = self.inputs.with_packages(newest_ort=versions.get(_ORT), nvidia_wheels=brought)
        if (plan := self.resolve(inputs)).action == "refuse":
            return Fitted(plan, inputs, question, versions, {})
        inputs = inputs.with_packages(gpu_packages=_demands(question))
        plan = self.resolve(inputs)
        found = {each: objection(each, plan.target) for each in inputs.packages.gpu_packages or ()}
        objections = {demand: finding for demand, finding in found.items() if finding}
        plan = replace(plan, findings=causes_first([*plan.findings, *objections.values()]))
        if any(finding.severity == "error" for finding in objections.values()):
            plan = replace(plan, action="refuse")
        elif plan.spec and (narrower := _for_release(question, plan.spec, versions)) != question:
            again = self.ask(narrower)
            same = again.plan.spec == plan.spec
            return replace(again, plan=replace(again.plan, reasons=plan.reasons)) if same else again
        fitted = Fitted(plan, inputs, question, versions, objections)
        return self._with_older_ort(fitted) or fitted

    def _with_older_ort(self, fitted: Fitted) -> Fitted | None:
        """Take an older release if this one needs a newer protobuf, say, than is allowed."""
        spec, question = fitted.plan.spec, fitted.question
        if not spec or spec.wheel.source != "index" or _ORT in fitted.versions:
            return None
        release = spec.wheel.build.version
        if not (lacking := _broken(spec.wheel.build.requires, fitted.versions)):
            return None
        asked = (*question.requirements, f"{_ORT}<={release}")
        try:
            answer = solve(replace(as_answered(fitted), requirements=asked, preferred=()))
        except FindingError as refusal:
            if refusal.findings[0].code != "unresolvable":
                raise
            return None
        if (newest := next(Version(p["version"]) for p in answer if p["name"] == _ORT)) == release:
            return None
        older = self.ask(replace(question, requirements=(*asked, f"{_ORT}<={newest}")))
        reason = f"{release} needs {' and '.join(lacking)}, which the requirements rule out."
        plan = replace(older.plan, reasons=(*older.plan.reasons, reason))
        return replace(older, plan=plan) if older.plan.spec else None

    def _culprits(self, fitted: Fitted) -> dict[str, str]:
        """Name the packages that must be older, or NVIDIA's wheels that must go, with reasons."""
        brought, demands = fitted.inputs.packages.nvidia_wheels, fitted.inputs.packages.gpu_packages
        mixed = len(_majors(fitted.versions)) > 1
        if brought and (demands is None or mixed):
            return _without(brought, "does not fit")
        if fitted.plan.spec or not (shared := self._shared(fitted.inputs)):
            worst = "warning" if fitted.usable else "error"
            return {d.name: f.message for d, f in fitted.objections.items() if f.severity == worst}
        major, cudnn = shared
        if brought and brought.major != major:
            return _without(brought, "does not serve every package")
        return {
            demand.name: f"{demand} cannot use the stack's CUDA {major} and cuDNN {cudnn}."
            for demand in demands or ()
            if major not in (demand.uses.majors or [major])
            or cudnn not in (demand.uses.cudnn or [cudnn])
        }

    def _shared(self, inputs: ResolverInputs) -> tuple[int, int] | None:
        """Find the newest CUDA and cuDNN that suit the host, and no package is too old for."""
        uses = [demand.uses for demand in inputs.packages.gpu_packages or ()]
        newest = [max(each.majors) for each in uses if each.majors]
        newest += [inputs.packages.nvidia_wheels.major] if inputs.packages.nvidia_wheels else []
        newest_cudnn = [max(each.cudnn) for each in uses if each.cudnn]
        cudnns = sorted({build.cudnn_major for build in inputs.catalog.ort} | {8, 9}, reverse=True)
        for major, cudnn in product(reversed(nvidia.MAJORS), cudnns):
            if all(major <= n for n in newest) and all(cudnn <= n for n in newest_cudnn):
                trial = GpuPackage("", "", Uses((major,), (cudnn,)))
                if self.resolve(
                    inputs.with_packages(nvidia_wheels=None, gpu_packages=(trial,))
                ).spec:
                    return major, cudnn
        return None

    def _lower(self, last: Fitted, culprits: Iterable[str]) -> Fitted:
        """Ask again without the culprits' releases, keeping all else that can be kept."""
        versions = last.versions
        older = {name: versions[name].public for name in versions if not _LIBRARY.fullmatch(name)}
        limits = (f"{name}<{older.get(name, 0)}" for name in culprits)
        question = replace(
            last.question,
            constraints=(*last.question.constraints, *limits),
            binary=(*last.question.binary, *culprits),
            preferred=tuple((name, str(versions[name])) for name in versions if name != _ORT),
        )
        return self.ask(question)


def _for_release(question: Question, spec: Spec, versions: dict[str, Version]) -> Question:
    """Add to a question those limits of the chosen release that its answer breaks."""
    build = spec.wheel.build
    limits = [f"{_ORT}<={build.version}", *(d.constraint for d in defects(build) if d.constraint)]
    constraints = dict.fromkeys([*question.constraints, *_broken(limits, versions)])
    return replace(question, constraints=tuple(constraints))


def _broken(limits: Iterable[str], versions: dict[str, Version]) -> list[str]:
    return [
        str(limit)
        for limit in map(Requirement, limits)
        if limit.name in versions and versions[limit.name] not in limit.specifier
    ]


def as_answered(fitted: Fitted) -> Question:
    """Hold the application's packages, so that adding the stack's own cannot move them.

    What ONNX Runtime requires itself, and NVIDIA's wheels that the stack chooses, may still move.
    """
    assert fitted.plan.spec
    requires = fitted.plan.spec.wheel.build.requires
    free = {_ORT, "cuda-toolkit", *(canonicalize_name(Requirement(r).name) for r in requires)}
    brought = fitted.inputs.packages.nvidia_wheels
    if not (brought and brought.cuda):
        free |= {name for name in fitted.versions if _LIBRARY.fullmatch(name)}
    free |= {nvidia.JIT_LINK.wheel(major) for major in nvidia.MAJORS}
    held = [f"{name}=={version}" for name, version in fitted.versions.items() if name not in free]
    return replace(fitted.question, constraints=(*fitted.question.constraints, *held))


def _with_reasons(fitted: Fitted, lowered: dict[str, str]) -> Fitted:
    reasons = (
        f"{reason} It gets {fitted.versions[name]}." if name in fitted.versions else reason
        for name, reason in lowered.items()
    )
    plan = replace(fitted.plan, reasons=tuple(dict.fromkeys([*fitted.plan.reasons, *reasons])))
    return replace(fitted, plan=plan)


def _without(brought: NvidiaDependencies, fault: str) -> dict[str, str]:
    reason = f"{brought.by} is passed over: it brings CUDA {brought.major}, which {fault}."
    names = (*cuda_projects(brought.major), nvidia.cudnn_wheel(brought.major))
    return dict.fromkeys(names, reason)


def _majors(names: Iterable[str]) -> set[int]:
    return {int(match[1] or 13) for name in names if (match := _LIBRARY.fullmatch(name))}


def _brought(versions: dict[str, Version], question: Question) -> NvidiaDependencies | None:
    if not (major := max(_majors(versions), default=0)):
        return None
    runtime = versions.get(nvidia.RUNTIME.wheel(major))
    pins = (
        (name, Wanted(str(line.specifier)))
        for line in read_requirements((*question.requirements, *question.constraints))
        if _LIBRARY.fullmatch(name := canonicalize_name(line.name)) and name in versions
        if line.specifier and versions[name] in line.specifier
    )
    return NvidiaDependencies(
        f"torch {versions['torch']}" if "torch" in versions else "a requirement",
        major,
        runtime and Version(f"{runtime.major}.{runtime.minor}"),
        versions.get(nvidia.cudnn_wheel(major)) if runtime else None,
        frozenset(filter(_LIBRARY.fullmatch, versions)),
        tuple(pins),
    )


@once
def _demands(question: Question) -> tuple[GpuPackage, ...]:
    """Read the wheels that answer a question. What a host compiles itself cannot be read."""

    def read(file: Artifact) -> GpuPackage:
        return GpuPackage(file.name, file.version, wheel_uses(file, address(file, question)))

    wheels = [f for f in pin(question) if f.filename.endswith(".whl") and f.name != _ORT]
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(copy_context().run, read, file) for file in wheels]
        return tuple(demand for job in jobs if (demand := job.result()).uses != Uses())
