"""Plans one host. A stack that stays as it is costs no request to any index."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from packaging.version import Version

from ..catalog.store import load_catalog
from ..model.findings import Finding, FindingError, causes_first, error, has_error
from ..model.host import Host
from ..model.stack import Lock
from ..settings import HostSettings, StackSettings
from ..support.versions import minor
from ..system.plan import plan_system
from .choose.drift import added_by_hand, changed_by_hand, guarded, is_held, would_be_lost
from .choose.model import Plan, ResolverInputs, StackPlan
from .choose.pythons import admits
from .choose.stack import resolve_stack
from .choose.target import check_host
from .locks.locked import follow_locks, is_locked, lock_files, lost_to_lock
from .locks.lockfiles import LockFile
from .origin import refuse_dropping
from .watch import is_due, watch_words


def plan_host(
    host: Host, settings: HostSettings, thorough: bool = True, use_locks: bool = True
) -> Plan:
    """Plan a host's stacks and system. Unless `thorough`, no wheel is inspected or locked."""
    findings = check_host(host)
    known = [stack.name for stack in settings.stacks]
    for name in set(settings.stack) - set(known):
        message = f"ort_stack names {name}, and the settings have {', '.join(known)}."
        remedy = "Name one of those, or add it to ort_stacks."
        findings.append(error("bad-setting", message, remedy))
    if has_error(findings):
        return Plan(host, settings, (), tuple(findings))
    planner = _Planner(host, settings, thorough, use_locks)
    plans = (guarded(planner.plan(stack)) for stack in settings.chosen)
    stacks = tuple(refuse_dropping(host, plan, settings) for plan in plans)
    watches = tuple(watch_words(stack.settings) for stack in stacks if is_due(stack))
    return plan_system(Plan(host, settings, stacks, tuple(findings), watches=watches))


def plan_repair(plan: Plan, stack: StackPlan) -> StackPlan:
    """Plan a new generation for a stack that looked whole, and then failed its verification."""
    return _Planner(plan.host, plan.settings, broken=True).plan(stack.settings)


def local_supply(
    host: Host, settings: StackSettings, locks: Sequence[LockFile] = ()
) -> ResolverInputs:
    """Gather what is known without asking an index. The wheels of `locks` need not be fetched."""
    inputs = ResolverInputs(load_catalog())
    if settings.requirements or settings.extras:
        from .project.requirements import read_application

        read = partial(
            read_application,
            settings.requirements,
            host.arch,
            extras=settings.extras,
            folder=settings.requirements_folder,
        )
        guess = _likely_python(host, settings)
        minors = sorted(range(6, 30), key=lambda number: abs(number - guess.minor))
        near = (Version(f"3.{number}") for number in minors)
        application = read(next((p for p in near if admits(read(guess).python, p)), guess))
        inputs = replace(inputs, application=application)
    if settings.wheel:
        from .packages.wheels import own_wheel

        installed = host.prefix.stack(settings.name)
        in_use = installed.manifest.spec.wheel if installed and installed.manifest else None
        known = (lock.spec.wheel for lock in locks)
        named = (wheel for wheel in known if wheel.build.files[0].sha256 in settings.wheel.lower())
        inputs = replace(inputs, own_wheel=own_wheel(settings.wheel, next(named, in_use)))
    return _as_first_digested(host, settings, inputs, locks)


def _as_first_digested(
    host: Host, settings: StackSettings, inputs: ResolverInputs, locks: Sequence[LockFile]
) -> ResolverInputs:
    """Keep the digest without hidden files, if a stack, a lock or a hold was made with that one."""
    application = inputs.application
    if application.digest == application.former_digest:
        return inputs
    from .project.contents import hidden_edit

    former = replace(inputs, application=replace(application, digest=application.former_digest))
    installed = host.prefix.stack(settings.name)
    if installed and is_held(installed, settings, former):
        return former
    made = [(file.spec, file.lock) for file in locks if file.stack == settings.name]
    if installed and installed.manifest:
        made.append((installed.manifest.spec, installed.manifest.lock))
    if any(spec.application == application.digest for spec, _ in made):
        return inputs
    old = [lock for spec, lock in made if spec.application == application.former_digest]
    return former if old and not hidden_edit(old[0], application) else inputs


def _likely_python(host: Host, settings: StackSettings) -> Version:
    """Guess the Python, since markers on a pin of ONNX Runtime are read before it is chosen."""
    wanted = settings.python
    if isinstance(wanted, str):
        fitting = [python for python in host.pythons if python.asked == wanted]
    elif wanted.named and len(wanted.named.release) > 1:
        return minor(wanted.named)
    else:
        fitting = [python for python in host.pythons if wanted.allows(python.version)]
    usual = max(fitting, key=lambda python: python.default, default=None)
    return usual.version if usual else Version("3.12")


@dataclass(frozen=True)
class _Planner:
    host: Host
    shared: HostSettings
    thorough: bool = True
    use_locks: bool = True
    broken: bool = False  # the installed stack is, whatever the survey says

    def plan(self, settings: StackSettings) -> StackPlan:
        try:
            locks, warnings = lock_files(self.shared) if self.use_locks else ([], [])
            plan = _with_room(self.host, self.shared, self._by_lock(settings, locks))
            if plan.spec and plan.application.hashes and not plan.held:
                from .packages.hashes import check_ort_hash

                check_ort_hash(plan.application, plan.spec.wheel)
            if warnings and plan.action != "keep" and not self.shared.locking:
                refusals = [replace(finding, severity="error") for finding in warnings]
                raise FindingError(*refusals, *plan.findings)
            return replace(plan, findings=(*plan.findings, *warnings))
        except FindingError as refusal:
            installed = self.host.prefix.stack(settings.name)
            findings = causes_first(refusal.findings)
            return StackPlan(settings, "refuse", findings=findings, installed=installed)

    def _by_lock(self, settings: StackSettings, locks: list[LockFile]) -> StackPlan:
        inputs = local_supply(self.host, settings, locks)
        plan = self._mended(resolve_stack(self.host, settings, inputs))
        locked = (
            follow_locks(self.host, self.shared, plan, inputs, locks) if self.use_locks else None
        )
        if isinstance(locked, StackPlan):
            plan = self._mended(locked)
            lost = None if self.shared.locking else lost_to_lock(plan)
            if lost:
                raise FindingError(lost, *(f for f in plan.findings if f.code != lost.code))
            return plan
        if locked:
            raise FindingError(locked)
        return self._afresh(settings, inputs, plan, is_locked(self.shared, locks))

    def _afresh(
        self, settings: StackSettings, inputs: ResolverInputs, plan: StackPlan, locked: bool
    ) -> StackPlan:
        upgrading = settings.upgrade and not plan.held
        if plan.settled or (plan.action == "keep" and not upgrading):
            return plan
        if plan.held and plan.installed and (lost := changed_by_hand(plan.installed)):
            cause = "It was rolled back, so it is made again only from the files that it had."
            raise FindingError(would_be_lost(plan.installed, lost, cause))
        if plan.action == "repair" and not upgrading and (lock := _reusable_lock(self.host, plan)):
            return replace(plan, lock=lock)
        if locked:  # only a stack that was rolled back comes here without following its lock
            raise FindingError(_held_outside_locks(plan), *plan.findings)
        pin = settings.version or inputs.application.gpu or inputs.application.ort
        twinless = any(finding.code == "requirement-adapted" for finding in plan.findings)
        unknown = (plan.action == "refuse" or twinless) and pin.named
        if not (self.thorough or settings.index_url or inputs.application.lines or unknown):
            return replace(plan, findings=causes_first([*plan.findings, *inputs.application.notes]))

        # Imported late, like the rest of what needs a network: most runs change nothing.
        from .stack import StackPlanner

        planner = StackPlanner(self.host, self.shared, settings, self.thorough, self.broken)
        try:
            plan = self._mended(planner.plan(inputs))
        except FindingError as refusal:
            raise FindingError(*refusal.findings, *inputs.application.notes) from None
        return replace(plan, findings=causes_first([*plan.findings, *inputs.application.notes]))

    def _mended(self, plan: StackPlan) -> StackPlan:
        return replace(plan, action="repair") if self.broken and plan.action == "keep" else plan


def _held_outside_locks(plan: StackPlan) -> Finding:
    assert plan.installed
    held = shlex.quote(f"{plan.installed.folder}/held")
    return error(
        "lock-stale",
        f"Stack {plan.name} was rolled back, and cannot be made again from the same files. "
        "Any others would be outside its locks.",
        f"Lock other versions with `ort-gpu lock`, or return to the present lock: rm {held}",
    )


def _reusable_lock(host: Host, plan: StackPlan) -> Lock | None:
    """Return the installed lock for a repair, if all of its files can still be had."""
    if not plan.installed or not plan.installed.manifest:
        return None
    lock = plan.installed.manifest.lock
    at_hand = all(
        file.sha256 in host.prefix.shipped or file.path.is_file()
        for file in (*lock.packages, *lock.extras, lock.uv)
        if file.local
    )
    removed = set(lock.by_hand) - set(added_by_hand(plan.installed))
    same = plan.held or not (removed or changed_by_hand(plan.installed))
    return lock if at_hand and same else None


def _with_room(host: Host, settings: HostSettings, plan: StackPlan) -> StackPlan:
    """Refuse a plan that the disk has no room for. Wheels unpack to about twice their size."""
    prefix = host.prefix
    if plan.action not in ("install", "repair") or not plan.lock or prefix.free is None:
        return plan
    needed = 20 << 20
    for file in (*plan.lock.packages, *plan.lock.extras, plan.lock.uv):
        if file.sha256 not in prefix.unpacked and (file != plan.lock.uv or not prefix.unpacked):
            kept = settings.sends(file) and file.sha256 not in prefix.shipped
            needed += file.size * (3 if kept else 2)
    if needed <= prefix.free:
        return plan
    finding = error(
        "disk-full",
        f"Stack {plan.name} needs about {needed >> 20} MB in {prefix.path}, "
        f"which has {prefix.free >> 20} MB.",
        "Free some space, or move ort_prefix.",
    )
    return replace(plan, action="refuse", findings=causes_first([*plan.findings, finding]))
