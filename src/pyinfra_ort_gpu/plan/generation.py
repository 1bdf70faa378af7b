"""Pins every file of a new generation, including the packages that were added to it by hand."""

from dataclasses import replace

from ..build import cache as builds
from ..model.findings import FindingError
from ..model.host import Host
from ..model.stack import InstalledStack, Lock
from .application import with_own_runtime
from .by_hand import displaced, not_reproduced
from .choose.drift import added_by_hand, would_be_lost
from .choose.model import StackPlan
from .packages import wheels
from .packages.c_api import c_api_files
from .packages.compile import solve
from .packages.files import lock_stack, stack_query
from .packages.query import PackageQuery
from .trial import Trial, pinned_query


def check_resolvable(trial: Trial) -> None:
    """Raise if the application's packages cannot be installed together with the chosen stack."""
    spec = trial.plan.spec
    if spec and spec.wheel.source == "index":
        nvidia_wheels = trial.inputs.packages.nvidia_wheels
        solve(stack_query(spec, _query_to_extend(trial), nvidia_wheels, None, {}))


def _query_to_extend(trial: Trial) -> PackageQuery:
    return replace(pinned_query(trial), extends=trial.query if trial.versions else None)


def pin_generation(host: Host, trial: Trial, mirror: str | None, broken: bool) -> StackPlan:
    """Return the trial's plan with its lock: each file to install, and its hash.

    A wheel that is yet to be built gets no lock. The stack is planned again after the build.
    With `broken`, a generation will be made even if the installed one has the same packages.
    """
    plan = trial.plan
    assert plan.spec
    wheel = plan.spec.wheel
    if wheel.recipe and not (wheel.measured and wheels.cached_file(wheel)):
        builds.shared_build(builds.build_key(host, plan)).expected.add(host.name)
        return plan

    query = _query_to_extend(trial)
    lock = _lock(trial, query, mirror, {})
    installed = plan.installed
    if not installed or not installed.manifest:
        return replace(plan, lock=lock)
    if plan.action == "keep" and _versions(installed.manifest.lock) != _versions(lock):
        plan = replace(plan, action="install", reasons=("Newer packages are available.",))
    try:
        lock = _with_added_by_hand(trial, query, mirror, installed, lock)
    except FindingError:
        if plan.action != "keep" or broken:
            raise
        return replace(plan, lock=lock)  # no generation is made, so nothing is lost
    findings = [f for f in plan.findings if lock.by_hand or f.code != "added-by-hand"]
    return replace(plan, lock=lock, findings=tuple(findings))


def _with_added_by_hand(
    trial: Trial, query: PackageQuery, mirror: str | None, installed: InstalledStack, lock: Lock
) -> Lock:
    """Lock the packages that were added by hand too. Refuse unless the index has the same files."""
    lost = displaced(installed, lock, query)
    if lost:
        cause = "A requirement depends on that name, and the index has other files for it."
        raise FindingError(would_be_lost(installed, lost, cause))
    requested = {package.name for package in lock.packages}
    by_hand = {name: v for name, v in added_by_hand(installed).items() if name not in requested}
    if not by_hand:
        return lock
    # An unrelated source package of the same name must not be built: that would run its code here.
    query = replace(query, binary=(*query.binary, *by_hand))
    try:
        lock = _lock(trial, query, mirror, by_hand)
    except FindingError as refusal:
        cause = "The index does not give wheels of them all that suit the stack."
        raise FindingError(would_be_lost(installed, by_hand, cause), *refusal.findings) from None
    lost = not_reproduced(installed, by_hand, lock, query)
    if lost:
        cause = "The index has other files under that name and version."
        raise FindingError(would_be_lost(installed, lost, cause))
    return lock


def _lock(trial: Trial, query: PackageQuery, mirror: str | None, by_hand: dict[str, str]) -> Lock:
    """Pin the packages of `query` and `by_hand`, ONNX Runtime, NVIDIA's wheels and the C API."""
    plan, inputs = trial.plan, trial.inputs
    assert plan.spec
    ort_url = None
    if plan.spec.wheel.source != "index":
        ort_url = wheels.wheel_file(plan.spec.wheel, plan.settings.wheel, mirror).as_uri()
    query = stack_query(plan.spec, query, inputs.packages.nvidia_wheels, ort_url, by_hand)
    lock = lock_stack(plan.spec, query, inputs.application, by_hand)
    providers = {each.name: each.uses.own_ort for each in with_own_runtime(trial.query)}
    runtimes = tuple((p.sha256, providers[p.name]) for p in lock.packages if p.name in providers)
    return replace(lock, extras=c_api_files(plan, mirror), own_runtimes=runtimes)


def _versions(lock: Lock) -> dict[str, str]:
    """Return the versions of the packages that the settings ask for."""
    return {p.name: p.version for p in lock.packages if p.name not in lock.by_hand}
