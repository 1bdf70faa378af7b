"""Chooses the repair that `--fix` makes, and turns it into files by hash."""

from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ...catalog.cuda import defects
from ...catalog.measure.refresh import refresh
from ...catalog.nvidia_wheels import TOOLKIT
from ...catalog.store import load_catalog, merged
from ...model import nvidia
from ...model.findings import FindingError, has_error
from ...model.stack import Artifact
from ...model.wheels import Catalog
from ...plan.application import is_nvidia_library
from ...plan.packages import wheels
from ...plan.packages.compile import solve
from ...plan.packages.files import installer
from ...plan.packages.pin import pin
from ...plan.packages.query import HostKind, PackageQuery
from ...settings import HostSettings
from ...support.once import once
from ..checks.remedies import pip
from ..environment.case import Case
from ..environment.model import Distribution
from ..project.lasting import Repaired
from ..project.uv import UvChange
from ..repair.options import ORT, Repair, TorchConflictError, repairs
from ..repair.sources import ConflictError
from ..report import Examined, PackageChange
from .refusals import needs_repair, refusal, refusals
from .replaced import still_replaced


@dataclass(frozen=True)
class FixPlan:
    """A repair, with the files that it installs and the uv that installs them."""

    case: Case
    repair: Repair
    packages: tuple[Artifact, ...]
    uv: Artifact | None
    project: UvChange | None = None
    temporary: bool = False  # something is expected to undo it

    @property
    def outgoing(self) -> list[Distribution]:
        """The packages to remove or replace. Only those in the environment's own site-packages."""
        environment = self.case.environment
        coming = {file.name for file in self.packages}
        return [
            each
            for each in environment.distributions
            if each.record["site"] == environment.record["site"]
            and (each in self.repair.remove or each.name in coming)
        ]

    @property
    def changes(self) -> tuple[PackageChange, ...]:
        """The changes to show the user, by package name."""
        old = {each.name: str(each.version) for each in self.outgoing}
        new = {file.name: file for file in self.packages}
        changes = []
        for name in sorted({*old, *new}):
            file = new.get(name)
            version = file.version if file else None
            changes.append(PackageChange(name, old.get(name), version, file.size if file else 0))
        return tuple(changes)

    @property
    def alias(self) -> Version | None:
        """The release at which to record the CPU package, so that no installer adds it again."""
        environment = self.case.environment
        present = environment.distribution("onnxruntime")
        is_absent = not present or present in self.outgoing
        return (
            self.repair.build.version if is_absent and environment.limits("onnxruntime") else None
        )

    @property
    def repaired(self) -> Repaired:
        """What the environment will be like."""
        before = as_it_is(self.case)
        old = {each.name for each in self.outgoing}
        asked = {canonicalize_name(Requirement(line).name) for line in self.repair.add}
        versions = {name: version for name, version in before.versions.items() if name not in old}
        for file in self.packages:
            if _is_relied_on(file.name) or file.name in old | (asked - {TOOLKIT}):
                versions[file.name] = Version(file.version)
        alias = self.alias or before.alias
        outgoing = [*before.outgoing, *self.outgoing]
        return Repaired(versions, outgoing, alias, self.repair.build.cuda.major)


def as_it_is(case: Case) -> Repaired:
    """Describe an environment that is not changed. The packages of conda are conda's concern."""
    wheels = [e for e in case.environment.distributions if e.record["installer"] != "conda"]
    replaced = still_replaced(case.environment)
    names = {each.name for each in replaced}
    versions = {
        each.name: each.version
        for each in reversed(wheels)
        if not each.is_alias and (_is_relied_on(each.name) or each.name in names)
    }
    alias = next((each.version for each in wheels if each.is_alias), None)
    return Repaired(versions, replaced, alias, case.build.cuda.major if case.build else 0)


def _is_relied_on(name: str) -> bool:
    return name == ORT or is_nvidia_library(name)


def plan_fix(examined: Examined, settings: HostSettings, system: bool) -> FixPlan | None:
    """Plan the repair, if one is needed. Raises FindingError if none is possible."""
    case = examined.case
    assert case
    if not needs_repair(examined, case):
        return None
    reasons = list(refusals(examined, case, system))
    if reasons:
        raise FindingError(*reasons)
    index = settings.chosen[0].index_url
    try:
        options = repairs(replace(case, catalog=_offered(index)) if index else case)
    except ConflictError as conflict:
        remedy = str(conflict)
        if isinstance(conflict, TorchConflictError):
            remedy += _torch_for(conflict, case, index)
        raise FindingError(refusal("No set of packages can repair it.", remedy)) from None
    failures = []
    for repair in options:
        try:
            plan = _pinned(case, repair, settings)
        except FindingError as failure:
            if failure.findings[0].code != "unresolvable":
                raise
            failures.append(failure)
            continue
        if plan.changes or repair.hooks:
            return plan
        if has_error(examined.own):
            raise FindingError(
                refusal("Its packages are not the cause.", "See the findings above.")
            )
        return None
    raise failures[0]


def _torch_for(conflict: TorchConflictError, case: Case, index: str | None) -> str:
    """Name the newest torch on the index that is built for the CUDA which ONNX Runtime has."""
    environment = case.environment
    assert case.host.glibc
    names = ["torch"]
    limits = [
        f"{nvidia.cudnn_wheel(major)}<0" for major in nvidia.MAJORS if major != conflict.major
    ]
    for package in environment.application:
        limit = package.required.get("torch")
        if limit and "==" in str(limit.specifier):  # as torchvision does, so it must move too
            names.append(package.name)
        elif limit:
            limits.append(f"torch{limit.specifier}")
    kind = HostKind(environment.version, case.host.arch, case.host.glibc)
    try:
        packages = solve(PackageQuery(kind, index, tuple(names), tuple(limits)))
    except FindingError:  # the advice stands without the example
        return ""
    versions = {package["name"]: package.get("version") for package in packages}
    if nvidia.cudnn_wheel(conflict.major) not in versions:
        return ""
    command = pip(case, (), [f"{name}=={versions[name]}" for name in names])
    return f" This installs the index's newest such torch: {command}"


@once
def _offered(index: str) -> Catalog:
    """Return the catalogue of an index, plus the CUDA and cuDNN releases that it lacks.

    Those are kept because the environment may have them installed already.
    """
    known = load_catalog()
    offered = refresh(known, index)
    there = {(each.project, each.version.major) for each in offered.cuda + offered.cudnn}
    cuda, cudnn = (
        tuple(each for each in releases if (each.project, each.version.major) not in there)
        for releases in (known.cuda, known.cudnn)
    )
    return merged(offered, Catalog((), cuda, cudnn))


def _pinned(case: Case, repair: Repair, settings: HostSettings) -> FixPlan:
    """Resolve a repair to files with hashes. Installed packages that still fit are left out."""
    environment = case.environment
    wheel = repair.wheel
    lines = [*repair.add, *(f"{each.name}=={each.version}" for each in repair.reinstall)]
    if wheel and wheel.source == "index":
        lines.append(f"{ORT}=={wheel.build.version}")
    elif wheel:
        wheel = wheels.inspected(wheel, settings.wheel_mirror)
        if not wheel:
            raise FindingError(refusal("Its feed lacks the release that fits.", "Deploy a stack."))
        lines.append(f"{ORT} @ {wheels.wheel_file(wheel, None, settings.wheel_mirror).as_uri()}")
    if not lines:
        return FixPlan(case, repair, (), None)

    forced = {ORT, *(each.name for each in repair.reinstall)}
    free = {canonicalize_name(Requirement(line).name) for line in lines}
    limits = [each.constraint for each in defects(wheel.build) if each.constraint] if wheel else []
    for needed in map(Requirement, (*wheel.build.requires, *limits) if wheel else ()):
        present = environment.distribution(canonicalize_name(needed.name))
        if present and not needed.specifier.contains(present.version, True):
            free.add(canonicalize_name(present.name))
    required = (each for package in environment.application for each in package.required.values())
    limits += [f"{each.name}{each.specifier}" for each in required if each.specifier]
    assert case.host.glibc
    question = PackageQuery(
        HostKind(environment.version, case.host.arch, case.host.glibc),
        settings.chosen[0].index_url,
        tuple(lines),
        tuple(line for line in limits if canonicalize_name(Requirement(line).name) != ORT),
        excludes=tuple(sorted({each.name for each in environment.distributions} - free)),
    )
    present_already = {(each.name, str(each.version)) for each in environment.distributions}
    packages = tuple(
        file
        for file in pin(question)
        if file.name in forced or (file.name, file.version) not in present_already
    )
    return FixPlan(case, repair, packages, installer(question))
