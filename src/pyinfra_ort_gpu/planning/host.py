"""Plans one host. A stack that stays as it is costs no request to any index."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.version import Version

from ..catalog.store import load_catalog
from ..findings import FindingError, causes_first, error, has_error
from ..host import Host
from ..resolve import Plan, StackPlan, Supply, check_host, resolve_stack
from ..resolve.drift import added_by_hand
from ..settings import HostSettings, StackSettings
from ..stack import Lock


def plan_host(host: Host, settings: HostSettings, thorough: bool = True) -> Plan:
    """`thorough` is for a deploy: it inspects and locks. Without it, the plan is a forecast."""
    findings = check_host(host)
    known = [stack.name for stack in settings.stacks]
    for name in set(settings.stack) - set(known):
        message = f"ort_stack names {name}, and the settings have {', '.join(known)}."
        findings.append(
            error("bad-setting", message, "Name one of those, or add it to ort_stacks.")
        )
    if has_error(findings):
        return Plan(host, settings, (), tuple(findings))
    stacks = tuple(_guarded(host, settings, stack, thorough, False) for stack in settings.chosen)
    return Plan(host, settings, stacks, tuple(findings))


def plan_repair(plan: Plan, stack: StackPlan) -> StackPlan:
    """For a stack that looked whole, and then failed its verification."""
    return _guarded(plan.host, plan.settings, stack.settings, True, True)


def local_supply(host: Host, settings: StackSettings) -> Supply:
    """What is known without asking an index."""
    supply = Supply(load_catalog())
    if settings.requirements:
        from ..lock.requirements import read_application

        python = (
            max(host.pythons, key=lambda p: p.default).version if host.pythons else Version("3.12")
        )
        supply = replace(
            supply, application=read_application(settings.requirements, host.arch, python)
        )
    if settings.wheel:
        from .wheels import own_wheel

        installed = host.prefix.stack(settings.name)
        in_use = installed.manifest.spec.wheel if installed and installed.manifest else None
        supply = replace(supply, own_wheel=own_wheel(settings.wheel, in_use))
    return supply


def _guarded(
    host: Host, shared: HostSettings, settings: StackSettings, thorough: bool, broken: bool
) -> StackPlan:
    try:
        return _with_room(host, _plan_stack(host, shared, settings, thorough, broken))
    except FindingError as refusal:
        installed = host.prefix.stack(settings.name)
        return StackPlan(
            settings, "refuse", findings=causes_first(refusal.findings), installed=installed
        )


def _plan_stack(
    host: Host, shared: HostSettings, settings: StackSettings, thorough: bool, broken: bool
) -> StackPlan:
    supply = local_supply(host, settings)
    plan = _mended(resolve_stack(host, settings, supply), broken)
    upgrading = settings.upgrade and not plan.held
    if plan.settled or (plan.action == "keep" and not upgrading):
        return plan
    if plan.action == "repair" and not upgrading and (lock := _reusable_lock(host, plan)):
        return replace(plan, lock=lock)
    unknown_release = plan.action == "refuse" and (settings.version or supply.application.ort).named
    if not (thorough or settings.index_url or supply.application.lines or unknown_release):
        return plan

    # Imported late, like the rest of what needs a network: most runs change nothing.
    from .stack import StackPlanner

    return _mended(StackPlanner(host, shared, settings, thorough).plan(supply), broken)


def _mended(plan: StackPlan, broken: bool) -> StackPlan:
    return replace(plan, action="repair") if broken and plan.action == "keep" else plan


def _reusable_lock(host: Host, plan: StackPlan) -> Lock | None:
    """A repair installs the very same files, if they can all still be had."""
    if not plan.installed or not plan.installed.manifest:
        return None
    lock = plan.installed.manifest.lock
    at_hand = all(
        file.sha256 in host.prefix.shipped or Path(unquote(urlsplit(file.url).path)).is_file()
        for file in (*lock.packages, lock.uv)
        if file.local
    )
    same = plan.held or set(added_by_hand(plan.installed)) == set(lock.by_hand)
    return lock if at_hand and same else None


def _with_room(host: Host, plan: StackPlan) -> StackPlan:
    """Refuses before anything is fetched. Wheels unpack to about twice their size."""
    prefix = host.prefix
    if plan.action not in ("install", "repair") or not plan.lock or prefix.free is None:
        return plan
    needed = 20 << 20
    for file in (*plan.lock.packages, plan.lock.uv):
        if file.sha256 not in prefix.unpacked and (file != plan.lock.uv or not prefix.unpacked):
            needed += file.size * (3 if file.local and file.sha256 not in prefix.shipped else 2)
    if needed <= prefix.free:
        return plan
    finding = error(
        "disk-full",
        f"Stack {plan.name} needs about {needed >> 20} MB in {prefix.path}, "
        f"which has {prefix.free >> 20} MB.",
        "Free some space, or move ort_prefix.",
    )
    return replace(plan, action="refuse", findings=causes_first([*plan.findings, finding]))
