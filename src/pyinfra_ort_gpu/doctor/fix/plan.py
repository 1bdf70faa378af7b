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
from ..environment.model import Distribution, site_of
from ..repair.options import ORT, Repair, repairs
from ..repair.sources import ConflictError
from ..report import Examined, PackageChange

# The findings whose cause may lie in the environment's packages, so that a repair may fix them.
_WORTH_A_REPAIR = {"cpu-wheel-shadow", "wheel-defect", "library-missing", "cudnn-mixed"}
_REPAIRABLE = _WORTH_A_REPAIR | {
    *("not-installed", "broken-install", "numpy-abi", "jetpack-mismatch", "exec-stack"),
    *("glibc-too-old", "libstdcxx-too-old", "driver-too-old", "no-kernel-image", "ptx-too-new"),
    *("library-corrupt", "cudnn-incomplete", "cudnn-unsupported-gpu"),
    *("wrong-result", "cpu-fallback", "inference-failed"),
}


@dataclass(frozen=True)
class FixPlan:
    """A repair, with the files that it installs and the uv that installs them."""

    case: Case
    repair: Repair
    packages: tuple[Artifact, ...]
    uv: Artifact | None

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


def is_repairable(examined: Examined) -> bool:
    """Return whether `--fix` may help, and would agree to change this environment."""
    case = examined.case
    found = any(finding.code in _REPAIRABLE for finding in examined.own)
    return bool(case and found and not any(_refusals(examined, case)))


def plan_fix(examined: Examined, settings: HostSettings) -> FixPlan | None:
    """Plan the repair, if one is needed. Raises FindingError if none is possible."""
    case = examined.case
    assert case
    if not _needs_repair(examined, case):
        return None
    refusals = list(_refusals(examined, case))
    if refusals:
        raise FindingError(*refusals)
    index = settings.chosen[0].index_url
    try:
        options = repairs(replace(case, catalog=_offered(index)) if index else case)
    except ConflictError as conflict:
        raise FindingError(_refusal("No set of packages can repair it.", str(conflict))) from None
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
                _refusal("Its packages are not the cause.", "See the findings above.")
            )
        return None
    raise failures[0]


def _needs_repair(examined: Examined, case: Case) -> bool:
    """Return whether it has an error, or a problem that shows once LD_LIBRARY_PATH is unset."""
    findings = examined.own
    if not case.redeploy:
        findings += diagnose(replace(case, environment=case.environment.without_exports))
    return has_error(examined.own) or any(f.code in _WORTH_A_REPAIR for f in findings)


def _refusals(examined: Examined, case: Case) -> Iterator[Finding]:
    """Yield the reasons why `--fix` must not change this environment."""
    environment = case.environment
    ort = environment.record["ort"]
    if case.redeploy:
        yield _refusal("It is a stack, which is never changed in place.", case.redeploy)
    elif environment.record["kind"] == "system" or not environment.record["site"].startswith(
        f"{environment.record['prefix']}/"
    ):
        remedy = "Name a virtual or conda environment with --python, or deploy a stack."
        yield _refusal("It is a system Python, which --fix never changes.", remedy)
    elif not environment.record["writable"]:
        message = f"{case.host.user} cannot write to {environment.record['site']}."
        yield error("permission-denied", message, "Run this as the environment's owner.")
    else:
        ahead = environment.record["sites"][
            : environment.record["sites"].index(environment.record["site"])
        ]
        outside = [f.code for f in examined.own if has_error([f]) and _is_outside(f)]
        outside += [finding.code for finding in obstacles(case)]
        outside += ["cpu-wheel-shadow"] if ort and site_of(ort) in ahead else []
        if outside:
            codes = ", ".join(sorted(set(outside)))
            message = f"Changing its ONNX Runtime or CUDA packages would not fix {codes}."
            yield _refusal(message, "Apply the fix for that, above. Then run this again.")


def _is_outside(finding: Finding) -> bool:
    """Return whether a finding's cause lies outside the environment's packages."""
    return finding.code not in _REPAIRABLE or finding.kind == "hidden"


def _refusal(message: str, remedy: str) -> Finding:
    return error("unresolvable", message, remedy)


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
            raise FindingError(_refusal("Its feed lacks the release that fits.", "Deploy a stack."))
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
