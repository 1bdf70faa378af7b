"""Plans one stack. Deploys, `plan`, `lock`, `status` and `doctor` all go through `plan_stack`.

A stack that stays as it is, or follows a lock file, costs no request to any index. The modules
that need a network are imported late, since most runs never reach them.
"""

from dataclasses import dataclass, replace
from typing import Literal

from ..model.findings import Finding, FindingError, causes_first, error
from ..model.host import Host
from ..model.stack import Artifact, InstalledStack, Lock
from ..settings import HostSettings, StackSettings
from .choose.demands import own_runtime
from .choose.drift import added_by_hand, changed_by_hand, refuse_blind_upgrade, would_be_lost
from .choose.model import ResolverInputs, StackPlan
from .choose.stack import resolve_stack
from .inputs import local_inputs, needs_download
from .locks.locked import follow_locks, is_locked, lock_files
from .locks.lockfiles import LockFile
from .origin import refuse_dropping


@dataclass(frozen=True)
class PlanOptions:
    """How far planning goes.

    "offline" uses no network. "preview" asks an index only where the answer depends on it. "full"
    also fetches and measures ONNX Runtime's wheel, and pins every file of the new generation.
    """

    depth: Literal["offline", "preview", "full"] = "full"
    use_locks: bool = True
    broken: bool = False  # the installed stack needs a repair, whatever the survey says


@dataclass(frozen=True)
class PlanResult:
    """A stack's plan, and the local inputs from which it was made."""

    plan: StackPlan
    inputs: ResolverInputs | None = None  # None: it was refused before a stack could be chosen
    needs_network: bool = False  # an offline plan cannot tell what a deploy would do


def plan_stack(
    host: Host, shared: HostSettings, settings: StackSettings, options: PlanOptions
) -> PlanResult:
    """Decide whether to keep, install or repair a stack. A failure becomes a plan to refuse."""
    try:
        result = _plan(host, shared, settings, options)
    except FindingError as refusal:
        installed = host.prefix.stack(settings.name)
        findings = causes_first(refusal.findings)
        result = PlanResult(StackPlan(settings, "refuse", findings=findings, installed=installed))
    if options.broken:  # the plan that preceded this one has passed the two guards below
        return result
    plan = refuse_blind_upgrade(result.plan)
    plan = refuse_dropping(host, plan, shared)
    return replace(result, plan=plan)


def _plan(
    host: Host, shared: HostSettings, settings: StackSettings, options: PlanOptions
) -> PlanResult:
    offline = options.depth == "offline"

    # 1. Read the lock files, the catalogue and the application.
    locks: list[LockFile] = []
    ignored_locks: list[Finding] = []
    if options.use_locks:
        locks, ignored_locks = lock_files(shared)
    if offline and needs_download(host, settings, locks):
        undecided = StackPlan(settings, "keep", findings=tuple(ignored_locks))
        return PlanResult(undecided, needs_network=True)
    inputs = local_inputs(host, settings, locks)

    # 2. Choose a stack from those alone. What is installed stays, if it still fits.
    plan = _repair_if_broken(resolve_stack(host, settings, inputs), options)

    # 3. A lock file overrides that choice. Without one, a new generation is looked up online.
    locked = follow_locks(host, shared, plan, inputs, locks) if options.use_locks else None
    if locked:
        plan = _repair_if_broken(locked, options)
        inputs = replace(inputs, locked=locked.spec)
        if not shared.locking:
            _check_lock_keeps_added_packages(plan)
    elif _needs_new_files(plan):
        plan = _new_generation(host, shared, plan, inputs, options, is_locked(shared, locks))

    # 4. Check the plan against the disk, the application's hashes and any ignored lock files.
    plan = _refuse_without_room(host, shared, plan)
    if plan.spec and plan.application.hashes and not plan.held and not offline:
        from .packages.hashes import check_ort_hash

        check_ort_hash(plan.application, plan.spec.wheel)
    if ignored_locks and plan.action != "keep" and not shared.locking:
        errors = [replace(finding, severity="error") for finding in ignored_locks]
        raise FindingError(*errors, *plan.findings)
    plan = replace(plan, findings=(*plan.findings, *_own_runtimes(plan), *ignored_locks))
    return PlanResult(plan, inputs, needs_network=offline and _release_is_unlisted(plan, inputs))


def _own_runtimes(plan: StackPlan) -> list[Finding]:
    """Report the copies of ONNX Runtime that a lock or the installed stack has on record."""
    manifest = plan.installed.manifest if plan.installed and plan.action == "keep" else None
    lock = plan.lock or (manifest.lock if manifest else None)
    if not lock:
        return []
    providers = dict(lock.own_runtimes)
    findings = (
        own_runtime(f"{package.name} {package.version}", providers[package.sha256])
        for package in lock.packages
        if package.sha256 in providers
    )
    return [finding for finding in findings if finding not in plan.findings]


def _repair_if_broken(plan: StackPlan, options: PlanOptions) -> StackPlan:
    return replace(plan, action="repair") if options.broken and plan.action == "keep" else plan


def _is_upgrade(plan: StackPlan) -> bool:
    return plan.settings.upgrade and not plan.held


def _needs_new_files(plan: StackPlan) -> bool:
    """Say whether there is more to do than to keep the stack, or to refuse it for good."""
    return not plan.settled and (plan.action != "keep" or _is_upgrade(plan))


def _new_generation(
    host: Host,
    shared: HostSettings,
    plan: StackPlan,
    inputs: ResolverInputs,
    options: PlanOptions,
    only_locked_files: bool,
) -> StackPlan:
    """Find the files for a generation that no lock file describes: the same again, or new ones."""
    installed = plan.installed
    if plan.held and installed and changed_by_hand(installed):
        cause = "It was rolled back, so it is made again only from the files that it had."
        raise FindingError(would_be_lost(installed, changed_by_hand(installed), cause))
    if plan.action == "repair" and not _is_upgrade(plan):
        lock = _reusable_lock(host, plan)
        if lock:
            return replace(plan, lock=lock)
    if _only_code_or_files_changed(plan):
        lock = _reusable_lock(host, plan, inputs.application.own_files)
        if lock:
            return replace(plan, lock=lock)
    if only_locked_files:  # only a stack that was rolled back comes here without following its lock
        assert installed
        raise FindingError(_held_outside_locks(installed), *plan.findings)
    if options.depth == "offline":
        return plan

    notes = inputs.application.notes
    if options.depth == "full" or _preview_needs_index(plan, inputs):
        try:
            plan = _repair_if_broken(_search_online(host, shared, plan, inputs, options), options)
        except FindingError as refusal:
            raise FindingError(*refusal.findings, *notes) from None
    return replace(plan, findings=causes_first([*plan.findings, *notes]))


def _only_code_or_files_changed(plan: StackPlan) -> bool:
    """Say whether the new generation can take all its dependencies from the installed one."""
    manifest = plan.installed and plan.installed.manifest
    if plan.action != "install" or not plan.spec or not manifest or _is_upgrade(plan):
        return False
    kept = replace(manifest.spec, own_code=plan.spec.own_code, files=plan.spec.files)
    return plan.spec == replace(kept, strict=plan.spec.strict)


def _search_online(
    host: Host, shared: HostSettings, plan: StackPlan, inputs: ResolverInputs, options: PlanOptions
) -> StackPlan:
    """Choose the stack again with what the indexes offer, and pin its files."""
    from .generation import check_resolvable, pin_generation
    from .online import OnlineResolver
    from .search import search, with_tested_advice

    full = options.depth == "full"
    resolver = OnlineResolver(host, shared, plan.settings, fetch_wheels=full)
    inputs = resolver.read_indexes(inputs)
    plan = resolver.resolve(inputs)
    if plan.action == "refuse":
        plan = with_tested_advice(resolver, inputs, plan)
    else:
        trial = search(resolver, inputs, plan)
        plan = trial.plan
        if trial.usable and full:
            plan = pin_generation(host, trial, shared.wheel_mirror, options.broken)
        elif trial.usable and inputs.application.lines:
            check_resolvable(trial)
    findings = [*plan.findings, *resolver.dead_link_warnings(plan)]
    return replace(plan, findings=causes_first(findings))


def _preview_needs_index(plan: StackPlan, inputs: ResolverInputs) -> bool:
    """Say whether an index could give another answer than the catalogue did."""
    application = inputs.application
    if plan.settings.index_url or application.lines:
        return True
    pin = plan.settings.version or application.gpu or application.ort
    pin_overridden = any(finding.code == "requirement-adapted" for finding in plan.findings)
    return bool(pin.named) and (plan.action == "refuse" or pin_overridden)


def _release_is_unlisted(plan: StackPlan, inputs: ResolverInputs) -> bool:
    """Say whether a refusal is for a release that the catalogue lacks, and an index may have."""
    wanted = plan.settings.version or inputs.application.ort
    if plan.action != "refuse" or plan.settled or inputs.own_wheel or not wanted.named:
        return False
    return not any(wanted.allows(build.version) for build in inputs.catalog.ort)


def _check_lock_keeps_added_packages(plan: StackPlan) -> None:
    """Refuse a new generation whose lock file lacks packages that were added by hand."""
    if plan.action not in ("install", "repair") or not plan.installed or not plan.lock:
        return
    lost = set(added_by_hand(plan.installed)) - {package.name for package in plan.lock.packages}
    if lost:
        refusal = would_be_lost(plan.installed, lost, f"{plan.lock_file} does not have them.")
        raise FindingError(refusal, *(f for f in plan.findings if f.code != refusal.code))


def _held_outside_locks(installed: InstalledStack) -> Finding:
    return error(
        "lock-stale",
        f"Stack {installed.name} was rolled back, and cannot be made again from the same files. "
        "Any others would be outside its locks.",
        "Lock other versions with `ort-gpu lock`, or return to the present lock with "
        "--data ort_retry=true.",
    )


def _reusable_lock(host: Host, plan: StackPlan, own: tuple[Artifact, ...] = ()) -> Lock | None:
    """Return the installed generation's lock, if the same files can be installed again.

    `own` are newer builds of the application's own packages, to take in place of the lock's.
    """
    if not plan.installed or not plan.installed.manifest:
        return None
    lock = plan.installed.manifest.lock.with_own(own)
    available = all(
        file.sha256 in host.prefix.shipped or file.path.is_file()
        for file in (*lock.packages, *lock.extras, lock.uv)
        if file.local
    )
    removed = set(lock.by_hand) - set(added_by_hand(plan.installed))
    same_packages = plan.held or not (removed or changed_by_hand(plan.installed))
    return lock if available and same_packages else None


def _refuse_without_room(host: Host, shared: HostSettings, plan: StackPlan) -> StackPlan:
    """Refuse a plan that the disk has no room for. Wheels unpack to about twice their size."""
    prefix = host.prefix
    if plan.action not in ("install", "repair") or not plan.lock or prefix.free is None:
        return plan
    needed = 20 << 20
    for file in (*plan.lock.packages, *plan.lock.extras, plan.lock.uv):
        if file.sha256 not in prefix.unpacked and (file != plan.lock.uv or not prefix.unpacked):
            uploaded = shared.sends(file) and file.sha256 not in prefix.shipped
            needed += file.size * (3 if uploaded else 2)
    if needed <= prefix.free:
        return plan
    finding = error(
        "disk-full",
        f"Stack {plan.name} needs about {needed >> 20} MB in {prefix.path}, "
        f"which has {prefix.free >> 20} MB.",
        "Free some space, or move ort_prefix.",
    )
    return replace(plan, action="refuse", findings=causes_first([*plan.findings, finding]))
