"""The status of one host."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from ..model.findings import Finding, FindingError, causes_first, findings_in, has_error, info
from ..model.host import Host
from ..plan.choose.target import check_host, driver_findings
from ..plan.origin import lacks_settings, unseen_settings
from ..plan.running import running_findings
from ..plan.upkeep import open_attempts
from ..remote.connection import Remote, survey
from ..settings import HostSettings, parse_settings
from .history import history_of
from .model import HostStatus, StackStatus
from .stacks import managed_stack, unmanaged_stack


def visit_host(
    remote: Remote, data: Mapping[str, object], read_settings: Callable[[], HostSettings]
) -> HostStatus:
    """Survey and judge a host with one command. Whatever goes wrong becomes its findings."""
    try:
        try:
            settings = replace(read_settings(), history=True)
        except FindingError as refusal:
            return _misconfigured(remote, data, refusal.findings)
        return assess_host(survey(remote, settings, processes=True), settings)
    except Exception as failure:
        return HostStatus(remote.name, host_findings=findings_in(failure))


def assess_host(host: Host, settings: HostSettings) -> HostStatus:
    """Judge a surveyed host. This reads the files that the settings name, and uses no network."""
    if settings.is_local:
        host = _with_only(host, {stack.name for stack in settings.chosen})
    findings = check_host(host)
    usable = not has_error(findings)
    # A login that may only read the prefix still learns what a deploy would do.
    seen = replace(host, prefix=replace(host.prefix, writable=True))
    installed = host.prefix.stacks
    settings_missing = {stack.name: lacks_settings(stack, settings) for stack in installed}
    # Where a deploy file names the stacks, the inventory's stack "default" was never asked for.
    named_there = any("ort_stacks" in unseen_settings(each, settings).keys for each in installed)
    stacks = [
        managed_stack(seen, stack, settings, usable)
        for stack in settings.stacks
        if not settings_missing.get(stack.name, named_there and stack.name == "default")
    ]
    named = {stack.name for stack in stacks}
    stacks += [
        unmanaged_stack(seen, stack, settings, usable)
        for stack in host.prefix.stacks
        if stack.name not in named and (stack.current is not None or stack.orphaned)
    ]
    # A refusal that still applies has just been found again, and is said once.
    current = {(s.name, f.code) for s in stacks for f in s.findings if f.severity == "error"}
    attempts = open_attempts(host, settings, already_reported=current)
    stacks = [_with_processes(host, stack) for stack in stacks]
    return HostStatus(
        host.name,
        host,
        tuple(_with_last_change(host, stack) for stack in stacks),
        (*findings, *attempts, *_elsewhere(host, stacks)),
    )


def _with_only(host: Host, names: set[str]) -> Host:
    """Leave out the other stacks of a host, such as those of other projects."""
    prefix = replace(
        host.prefix,
        stacks=tuple(stack for stack in host.prefix.stacks if stack.name in names),
        attempts=tuple(attempt for attempt in host.prefix.attempts if attempt[0] in names),
        elsewhere=tuple(f for f in host.prefix.elsewhere if f.rpartition("/")[2] in names),
    )
    return replace(host, prefix=prefix)


def _with_processes(host: Host, stack: StackStatus) -> StackStatus:
    """Add a stack's running processes, and what is wrong with them or with its service."""
    installed = host.prefix.stack(stack.name)
    processes = installed.processes if installed else None
    findings = causes_first([*stack.findings, *running_findings(installed)])
    return replace(stack, processes=processes, findings=findings)


def _with_last_change(host: Host, stack: StackStatus) -> StackStatus:
    moves = (event for event in reversed(history_of(host, stack.name)) if event.moved)
    return replace(stack, last_change=next(moves, None))


def _misconfigured(
    remote: Remote, data: Mapping[str, object], findings: tuple[Finding, ...]
) -> HostStatus:
    """Show the machine alone, since its stacks cannot be judged without their settings."""
    settings = HostSettings()
    with suppress(FindingError):
        settings = parse_settings({"ort_response_timeout": data.get("ort_response_timeout")})
    try:
        host = survey(remote, settings)
    except FindingError as refusal:
        return HostStatus(remote.name, host_findings=findings + refusal.findings)
    return HostStatus(remote.name, host, (), (*findings, *driver_findings(host)))


def _elsewhere(host: Host, stacks: list[StackStatus]) -> Iterator[Finding]:
    """Yield a note for each stack under another prefix that no finding mentions yet."""
    reported = {s.name for s in stacks if any(f.code == "other-prefix" for f in s.findings)}
    for folder in host.prefix.elsewhere:
        prefix, _, name = folder.rpartition("/")
        if name not in reported:
            message = f"There is also a stack {name} in {prefix}."
            yield info("other-prefix", message, "To see it, name that folder in ort_prefix.")
