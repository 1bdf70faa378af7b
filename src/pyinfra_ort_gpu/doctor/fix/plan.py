"""Decides whether `--fix` may touch an environment, and turns its repair into files by hash."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...catalog.cuda import defects
from ...catalog.measure.refresh import refresh
from ...catalog.store import load_catalog, merged
from ...model.findings import Finding, FindingError, error, has_error
from ...model.stack import Artifact
from ...model.wheels import Catalog
from ...plan.packages import wheels
from ...plan.packages.compile import Kind, Question, pin
from ...plan.packages.files import installer
from ...settings import HostSettings
from ...support.once import once
from ..checks.application import obstacles
from ..diagnosis import diagnose
from ..environment.case import Case
from ..environment.model import Distribution
from ..repair.options import ORT, Repair, repairs
from ..repair.sources import ConflictError
from ..report import Change, Examined

# The findings whose cause may lie in the environment's packages, and that a repair may thus end.
_WORTH_A_REPAIR = {"cpu-wheel-shadow", "wheel-defect", "library-missing", "cudnn-mixed"}
_MENDABLE = _WORTH_A_REPAIR | {
    *("not-installed", "broken-install", "numpy-abi", "jetpack-mismatch", "exec-stack"),
    *("glibc-too-old", "libstdcxx-too-old", "driver-too-old", "no-kernel-image", "ptx-too-new"),
    *("library-corrupt", "cudnn-incomplete", "cudnn-unsupported-gpu"),
    *("wrong-result", "cpu-fallback", "inference-failed"),
}


@dataclass(frozen=True)
class FixPlan:
    case: Case
    repair: Repair
    packages: tuple[Artifact, ...]
    uv: Artifact | None

    @property
    def outgoing(self) -> list[Distribution]:
        """The packages that go, or give way to another copy. None lies outside the environment."""
        environment, coming = self.case.environment, {file.name for file in self.packages}
        return [
            each
            for each in environment.distributions
            if each.site == environment.site and (each in self.repair.remove or each.name in coming)
        ]

    @property
    def changes(self) -> tuple[Change, ...]:
        old = {each.name: str(each.version) for each in self.outgoing}
        new = {file.name: file for file in self.packages}
        return tuple(
            Change(name, old.get(name), file.version if file else None, file.size if file else 0)
            for name in sorted({*old, *new})
            for file in [new.get(name)]
        )


def is_mendable(examined: Examined) -> bool:
    case = examined.case
    found = any(finding.code in _MENDABLE for finding in examined.own)
    return bool(case and found and not any(_refusals(examined, case)))


def plan_fix(examined: Examined, settings: HostSettings) -> FixPlan | None:
    """Plan the repair, if one is needed. Raises FindingError if none is possible."""
    case = examined.case
    assert case
    if not _needs_repair(examined, case):
        return None
    if refusals := list(_refusals(examined, case)):
        raise FindingError(*refusals)
    index = settings.chosen[0].index_url
    try:
        options = repairs(replace(case, catalog=_offered(index)) if index else case)
    except ConflictError as conflict:
        raise FindingError(_refusal("No set of packages mends it.", str(conflict))) from None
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
            raise FindingError(_refusal("Its packages are not at fault.", "See its findings."))
        return None
    raise failures[0]


def _needs_repair(examined: Examined, case: Case) -> bool:
    """An environment that works only while LD_LIBRARY_PATH is set needs one too."""
    findings = examined.own
    if not case.redeploy:
        findings += diagnose(replace(case, environment=case.environment.without_exports))
    return has_error(examined.own) or any(f.code in _WORTH_A_REPAIR for f in findings)


def _refusals(examined: Examined, case: Case) -> Iterator[Finding]:
    environment, ort = case.environment, case.environment.ort
    if case.redeploy:
        yield _refusal("It is a stack, which is never changed in place.", case.redeploy)
    elif environment.kind == "system" or not environment.site.startswith(f"{environment.prefix}/"):
        remedy = "Name a virtual or conda environment with --python, or deploy a stack."
        yield _refusal("It is a system Python, which --fix never changes.", remedy)
    elif not environment.writable:
        message = f"{case.host.user} cannot write to {environment.site}."
        yield error("permission-denied", message, "Run this as the environment's owner.")
    else:
        ahead = environment.sites[: environment.sites.index(environment.site)]
        outside = [f.code for f in examined.own if has_error([f]) and _is_outside(f)]
        outside += [finding.code for finding in obstacles(case)]
        outside += ["cpu-wheel-shadow"] if ort and ort.site in ahead else []
        if outside:
            message = f"No change to its ONNX Runtime or CUDA ends {', '.join(sorted({*outside}))}."
            yield _refusal(message, "Apply the fix for that, above. Then run this again.")


def _is_outside(finding: Finding) -> bool:
    return finding.code not in _MENDABLE or finding.kind == "hidden"


def _refusal(message: str, remedy: str) -> Finding:
    return error("unresolvable", message, remedy)


@once
def _offered(index: str) -> Catalog:
    """List an index's releases. It need not have the CUDA that an environment already holds."""
    known = load_catalog()
    offered = refresh(known, index)
    there = {(each.project, each.version.major) for each in offered.cuda + offered.cudnn}
    cuda, cudnn = (
        tuple(each for each in releases if (each.project, each.version.major) not in there)
        for releases in (known.cuda, known.cudnn)
    )
    return merged(offered, Catalog((), cuda, cudnn))


def _pinned(case: Case, repair: Repair, settings: HostSettings) -> FixPlan:
    """Ask only for what the repair adds. Whatever is installed and still serves is left out."""
    environment, wheel = case.environment, repair.wheel
    lines = [*repair.add, *(f"{each.name}=={each.version}" for each in repair.again)]
    if wheel and wheel.source == "index":
        lines.append(f"{ORT}=={wheel.build.version}")
    elif wheel:
        if not (wheel := wheels.inspected(wheel, settings.wheel_mirror)):
            raise FindingError(_refusal("Its feed lacks the release that fits.", "Deploy a stack."))
        lines.append(f"{ORT} @ {wheels.wheel_file(wheel, None, settings.wheel_mirror).as_uri()}")
    if not lines:
        return FixPlan(case, repair, (), None)

    forced = {ORT, *(each.name for each in repair.again)}
    free = {canonicalize_name(Requirement(line).name) for line in lines}
    limits = [each.constraint for each in defects(wheel.build) if each.constraint] if wheel else []
    for needed in map(Requirement, (*wheel.build.requires, *limits) if wheel else ()):
        present = environment.distribution(canonicalize_name(needed.name))
        if present and not needed.specifier.contains(present.version, True):
            free.add(canonicalize_name(present.name))
    required = (each for package in environment.application for each in package.required.values())
    limits += [f"{each.name}{each.specifier}" for each in required if each.specifier]
    assert case.host.glibc
    question = Question(
        Kind(environment.version, case.host.arch, case.host.glibc),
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
