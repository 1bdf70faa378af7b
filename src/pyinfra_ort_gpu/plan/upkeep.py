"""Plans for the jobs on installed stacks: verify, roll back, remove."""

import hashlib
from collections.abc import Container
from dataclasses import replace

from ..model.findings import Finding, FindingError, causes_first, error, has_error, info, warning
from ..model.host import Host
from ..model.manifest import newer_manifest
from ..model.stack import InstalledStack
from ..settings import HostSettings, StackSettings
from ..system.plan import plan_restore
from .choose.drift import drift_findings
from .choose.model import Plan, StackPlan
from .choose.target import check_host, find_target
from .service import announce_service


def as_installed(host: Host, settings: StackSettings) -> StackPlan:
    """Plan to leave a stack as it is, whatever the settings would choose."""
    installed = host.prefix.stack(settings.name)
    target, findings = find_target(host, settings)
    if installed and installed.newer_format:
        findings.append(newer_manifest(settings.name, installed.newer_format))
    elif not installed or not installed.manifest:
        other = [folder for folder in host.prefix.elsewhere if folder.endswith(f"/{settings.name}")]
        message = f"Stack {settings.name} is not installed in {host.prefix.path}{_present(host)}."
        remedy = (
            f"There is one in {other[0]}: set ort_prefix." if other else "Run deploys/ort_gpu.py."
        )
        findings.append(error("not-installed", message, remedy))
    findings += drift_findings(installed) if installed else []
    return StackPlan(
        settings,
        "refuse" if has_error(findings) else "keep",
        spec=installed.manifest.spec if installed and installed.manifest else None,
        findings=causes_first(findings),
        target=target,
        installed=installed,
    )


def _present(host: Host) -> str:
    """Return a clause that lists the stacks in the prefix, or "" if it has none."""
    names = [stack.name for stack in host.prefix.stacks if stack.manifest]
    return f", which holds {', '.join(names)}" if names else ""


def plan_upkeep(host: Host, settings: HostSettings) -> Plan:
    """Plan to leave each chosen stack as it is. Verifying and rolling back start from this."""
    findings = tuple(check_host(host))
    stacks = () if has_error(findings) else tuple(as_installed(host, s) for s in settings.chosen)
    return Plan(host, settings, stacks, findings)


def plan_rollback(host: Host, settings: HostSettings) -> Plan:
    """Plan a rollback. A stack that is already rolled back stays, so a repeat does not undo it."""
    if settings.undo and settings.rollback_to:
        message = "ort_undo and ort_rollback_to each say where to go back to."
        raise FindingError(error("bad-setting", message, "Give only one of them."))
    plan = _plan_undo(host, settings) if settings.undo else _plan_chosen_rollback(host, settings)
    return replace(plan, stacks=tuple(announce_service(stack, settings) for stack in plan.stacks))


def _plan_chosen_rollback(host: Host, settings: HostSettings) -> Plan:
    """Plan to roll back the chosen stacks, to `ort_rollback_to` or to the previous generation."""
    _require_one_named(settings, "roll back")
    plan = plan_upkeep(host, settings)
    if settings.rollback_to:
        named = (_plan_rollback_to(stack, settings.rollback_to) for stack in plan.stacks)
        return replace(plan, stacks=tuple(named))
    stacks = (s if s.installed and s.installed.held else _plan_rollback(s) for s in plan.stacks)
    return replace(plan, stacks=tuple(stacks))


def switch_id(installed: InstalledStack | None) -> str | None:
    """Return an id for a stack's last switch, such as "3-to-4-1a2b3c4d", or None if it had none.

    It includes a digest, since the numbers of generations start again after a removal.
    """
    if not installed or not installed.manifest or not installed.previous_spec:
        return None
    files = [*sorted(installed.previous_hashes), "", *sorted(installed.manifest.lock.hashes)]
    files += [digest for _, digest in installed.manifest.spec.own_code]
    digest = hashlib.sha256(" ".join(files).encode()).hexdigest()[:8]
    return f"{installed.previous}-to-{installed.current}-{digest}"


def _plan_undo(host: Host, settings: HostSettings) -> Plan:
    """Plan to roll back those stacks in `ort_undo` that are still as their rollout left them."""
    marks = {stack: mark for name, stack, mark in settings.undo if name == host.name}
    due = tuple(name for name in marks if switch_id(host.prefix.stack(name)) == marks[name])
    plan = plan_upkeep(host, replace(settings, stack=due)) if due else Plan(host, settings, ())
    moved = (
        info(
            "rolled-back",
            f"Stack {name} has been rolled back or changed since the rollout, so it is left alone.",
            "None needed.",
        )
        for name in marks
        if name not in due
    )
    stacks = tuple(map(_plan_rollback, plan.stacks))
    return replace(plan, stacks=stacks, host_findings=(*plan.host_findings, *moved))


def _plan_rollback_to(stack: StackPlan, number: int) -> StackPlan:
    """Plan a rollback to this generation, which then counts as the previous one."""
    installed = stack.installed
    if stack.action == "refuse" or not installed or number == installed.current:
        return stack
    target = next((each for each in installed.generations if each.generation == number), None)
    if not target:
        kept = [
            f"{each.generation}: {each.release}" if each.release else str(each.generation)
            for each in installed.generations
        ]
        message = f"Stack {stack.name} has no generation {number}. It has {'; '.join(kept)}."
        remedy = "Name one of those. ort_keep says how many are kept."
        return replace(stack, action="refuse", findings=(error("not-installed", message, remedy),))
    installed = replace(
        installed, previous=number, previous_spec=target.spec, previous_lock=target.lock
    )
    return _plan_rollback(replace(stack, installed=installed))


def _plan_rollback(stack: StackPlan) -> StackPlan:
    installed = stack.installed
    if stack.action == "refuse" or not installed:
        return stack
    if not installed.previous_spec:
        message = f"Stack {stack.name} has no previous generation."
        finding = error("not-installed", message, "Pin the release you want in ort_version.")
        return replace(stack, action="refuse", findings=(finding,))
    reasons = (f"It returns to generation {installed.previous}.",)
    spec = installed.previous_spec
    return replace(stack, action="rollback", spec=spec, findings=(), reasons=reasons)


def plan_removal(host: Host, settings: HostSettings) -> Plan:
    """Plan to remove the chosen stacks, which needs no GPU and no driver."""
    _require_one_named(settings, "remove")
    stacks = []
    for wanted in settings.chosen:
        stack = as_installed(host, wanted)
        findings = [f for f in stack.findings if f.code == "newer-format"]
        if not stack.installed and any(f.endswith(f"/{stack.name}") for f in host.prefix.elsewhere):
            findings += [f for f in stack.findings if f.code == "not-installed"]
        # A first deploy that failed leaves no stack, but it may leave a full cache.
        prefix = host.prefix
        traces = stack.name in dict(prefix.attempts) or (prefix.used and not prefix.stacks)
        stack = replace(
            stack,
            action="remove" if stack.installed or traces else "keep",
            findings=tuple(findings),
        )
        stacks.append(replace(stack, action="refuse") if findings else stack)
    blocking = ("permission-denied", "shared-prefix")
    errors = causes_first(f for f in check_host(host) if f.code in blocking and has_error([f]))
    if errors:
        return Plan(host, settings, (), errors)
    return plan_restore(Plan(host, settings, tuple(stacks)))


def _require_one_named(settings: HostSettings, verb: str) -> None:
    """Raise if there are several stacks, and `ort_stack` does not say which are meant."""
    if len(settings.stacks) > 1 and not settings.stack:
        names = ",".join(stack.name for stack in settings.stacks)
        remedy = f"Name one or more: --data ort_stack={names}"
        raise FindingError(error("bad-setting", f"It is not clear which stack to {verb}.", remedy))


def open_attempts(
    host: Host, settings: HostSettings, already_reported: Container[tuple[str, str]] = ()
) -> list[Finding]:
    """Report each stack's last change if it failed, or has not ended.

    A failure is left out if its stack's name and its code are in `already_reported`.
    """
    findings = []
    attempts = dict(host.prefix.attempts)
    for name in {*attempts, *(stack.name for stack in host.prefix.stacks if stack.unfinished)}:
        known = host.prefix.stack(name) or any(stack.name == name for stack in settings.stacks)
        clear = f"If that stack is not wanted, run deploys/remove.py with --data ort_stack={name}."
        for failure in attempts.get(name, ()):
            if (name, failure.code) in already_reported:
                continue
            message = f"The last change to stack {name} failed. {failure.message}"
            finding = replace(failure, message=message)
            if not known:
                finding = replace(finding, severity="warning", remedy=clear)
            findings.append(finding)
        if not attempts.get(name):
            message = f"A change to stack {name} is under way, or was cut off."
            findings.append(warning("unfinished", message, "If no run is at work, repeat it."))
    return sorted(findings, key=lambda finding: finding.message)
