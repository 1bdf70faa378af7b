"""Keeps a run from dropping a setting that came from a source which it does not see.

A stack remembers which of its settings came from `--data`, `--group-data` or a deploy file's
keyword arguments. Deleting a line from the inventory drops a setting, but forgetting one of those
must not.
"""

from collections.abc import Iterable
from dataclasses import replace

from ..model.findings import Finding, causes_first, error, info
from ..model.host import Host
from ..model.stack import InstalledStack, Origin
from ..settings import HostSettings
from ..settings.parse import HOST_KEYS, STACK_KEYS
from .choose.model import StackPlan

_PINS = {key for key, setting in STACK_KEYS.items() if setting.shapes == "pin"}
# These matter only to a new generation.
_SHAPING = {key for key, setting in STACK_KEYS.items() if setting.shapes}


def unseen_settings(installed: InstalledStack | None, settings: HostSettings) -> Origin:
    """Return the remembered settings that this run neither gives nor drops on purpose."""
    if not installed or not installed.origin:
        return Origin()
    origin, sources = installed.origin, settings.sources
    inventory, overruled = dict(sources.inventory), dict(origin.overruled)

    def is_seen(key: str, digest: str) -> bool:
        if key in sources.explicit or (installed.name, key) in sources.per_stack:
            return True
        if key not in inventory:
            return False
        inventory_was_edited = key in overruled and inventory[key] != overruled[key]
        return inventory[key] == digest or inventory_was_edited

    same_deploy = origin.deploy == settings.origin.deploy
    unseen = replace(
        origin,
        keywords=tuple(pair for pair in origin.keywords if not (same_deploy or is_seen(*pair))),
        options=tuple(pair for pair in origin.options if not is_seen(*pair)),
        group_data=tuple(
            pair for pair in origin.group_data if not (sources.group_data or is_seen(*pair))
        ),
    )
    return replace(unseen, overruled=tuple(p for p in origin.overruled if p[0] in unseen.keys))


def lacks_settings(installed: InstalledStack | None, settings: HostSettings) -> bool:
    """Say whether this run lacks settings that the stack was made with, other than version pins."""
    unseen = unseen_settings(installed, settings)
    return bool(unseen.keywords or set(unseen.keys) - _PINS)


def origin_after(plan: StackPlan, settings: HostSettings) -> Origin | None:
    """Return the sources of settings to store after this run. Unseen ones stay on record."""
    given, unseen = settings.origin, unseen_settings(plan.installed, settings)
    origin = Origin(
        deploy=unseen.deploy if unseen.keywords else given.deploy,
        keywords=tuple(sorted(given.keywords + unseen.keywords)),
        options=tuple(sorted(given.options + unseen.options)),
        digest=unseen.digest if _SHAPING & {*unseen.keys} else plan.digest,
        group_data=tuple(sorted(given.group_data + unseen.group_data)),
        overruled=tuple(sorted(given.overruled + unseen.overruled)),
    )
    if not origin.keywords:
        origin = replace(origin, deploy="")
    return origin if origin.keys else None


def refuse_dropping(host: Host, plan: StackPlan, settings: HostSettings) -> StackPlan:
    """Refuse a plan that would drop a setting which the user may only have forgotten."""
    finding = (
        _forgotten_setting(plan, settings)
        or _forgotten_for_host(host, settings)
        or _forgotten_stacks(host, plan, settings)
        or _forgotten_inventory(plan, settings)
    )
    if not finding:
        return plan
    # Any other error may be an effect of the missing settings, so this one comes first.
    findings = (finding, *(other for other in plan.findings if other.severity == "error"))
    return replace(plan, action="refuse", settled=True, findings=findings, reasons=(), lock=None)


def _forgotten_setting(plan: StackPlan, settings: HostSettings) -> Finding | None:
    """Return an error if this run would drop a setting that the stack remembers."""
    unseen = unseen_settings(plan.installed, settings)
    # Other settings would end a hold, even if they leave the stack as it is.
    stays = plan.action == "keep" and plan.installed and not plan.installed.held
    if not unseen.keys or (stays and set(unseen.keys) <= _SHAPING):
        return None
    message = f"Stack {plan.name} got {_describe(unseen)}. This run would drop that."
    return error("other-settings", message, _how_to_keep_or_drop(unseen, settings))


def _forgotten_for_host(host: Host, settings: HostSettings) -> Finding | None:
    """Return an error if this run would drop a host-wide setting that any stack remembers."""
    own = {stack.name for stack in settings.chosen}
    for stack in host.prefix.stacks:
        if settings.is_local and stack.name not in own:
            continue
        options = unseen_settings(stack, settings).options
        lost = tuple(pair for pair in options if pair[0] in HOST_KEYS)
        if lost:
            unseen = Origin(options=lost)
            message = f"The host got {_describe(unseen)}. This run would drop that."
            return error("other-settings", message, _how_to_keep_or_drop(unseen, settings))
    return None


def _forgotten_stacks(host: Host, plan: StackPlan, settings: HostSettings) -> Finding | None:
    """Return an error if `ort_stacks` was forgotten, so that a stack "default" would be added."""
    if plan.installed or settings.is_local or "ort_stacks" in dict(settings.sources.inventory):
        return None
    for stack in host.prefix.stacks:
        unseen = unseen_settings(stack, settings)
        if "ort_stacks" in unseen.keys:
            message = (
                f"Stack {stack.name} got {_describe(unseen)}. Without that, this run would add "
                f"a stack {plan.name}."
            )
            remedy = "Give ort_stacks as before. To add that stack, use --data ort_stacks=null."
            return error("other-settings", message, remedy)
    return None


def _forgotten_inventory(plan: StackPlan, settings: HostSettings) -> Finding | None:
    """Return an error if a host is named without its inventory, and so would lose settings."""
    installed, wanted = plan.installed, plan.settings
    if not settings.sources.bare_hosts or not installed or not installed.manifest:
        return None
    had_checks = installed.verdict and installed.verdict.circumstances.user_checks
    lost = {
        "ort_requirements": installed.manifest.spec.application and not wanted.requirements,
        "ort_check": had_checks and not (wanted.check or wanted.model),
        "ort_watch": installed.watch.period and not wanted.watch,
        "ort_metrics": installed.watch.metrics and not wanted.metrics,
    }
    known = {*settings.sources.explicit, *(installed.origin.keys if installed.origin else ())}
    known |= {"ort_check"} if "ort_model" in known else set()
    keys = [key for key, is_lost in lost.items() if is_lost and key not in known]
    if not keys:
        return None
    message = (
        f"This run has no inventory file, and would drop {', '.join(keys)} from stack {plan.name}."
    )
    remedy = (
        "Name the inventory file, and choose the host with --limit. "
        f"To drop that on purpose, run once with {_as_null(keys)}."
    )
    return error("other-settings", message, remedy)


def _describe(origin: Origin) -> str:
    """Say what came from where, as in "ort_check from --data"."""
    sources = (
        (origin.keywords, f"keyword arguments in {origin.deploy}"),
        (origin.options, "--data"),
        (origin.group_data, "--group-data"),
    )
    parts = (f"{', '.join(dict(pairs))} from {source}" for pairs, source in sources if pairs)
    return ", and ".join(parts)


def _how_to_keep_or_drop(unseen: Origin, settings: HostSettings) -> str:
    """Return the remedy for forgotten settings."""
    keep = f"Deploy it with {unseen.deploy}" if unseen.keywords else "Give it again"
    remedy = f"{keep}, or move it into the inventory."
    inventory = dict(settings.sources.inventory)
    absent = [key for key in unseen.keys if key not in inventory]
    if absent:
        remedy += f" To drop it on purpose, run once with {_as_null(absent)}."
    overruled = [key for key in unseen.keys if key in inventory]
    if overruled:
        names = ", ".join(overruled)
        remedy += f" To return to the inventory's {names}, give that value once with --data."
    return remedy


def _as_null(keys: Iterable[str]) -> str:
    return " ".join(f"--data {key}=null" for key in keys)


def with_origin_note(
    installed: InstalledStack, settings: HostSettings, findings: Iterable[Finding]
) -> tuple[Finding, ...]:
    """Add a note on a stack's unseen settings, and name its own deploy file in other remedies."""
    if not lacks_settings(installed, settings):
        return tuple(findings)
    unseen = unseen_settings(installed, settings)
    if unseen.keywords:
        findings = (
            replace(each, remedy=each.remedy.replace("deploys/ort_gpu.py", unseen.deploy))
            for each in findings
        )
    message = f"Stack {installed.name} got {_describe(unseen)}, which this command does not see."
    note = info("other-settings", message, _how_to_keep_or_drop(unseen, settings))
    return causes_first([*findings, note])


def given_for_this_run(plan: StackPlan, settings: HostSettings) -> set[str]:
    """Name the stack's settings that `--data` or keywords give in order to overrule the host.

    A value that only repeats the inventory's or the last deploy's does not count. The command that
    undoes a rollout repeats them all, and they are meant for the release that is being left.
    """
    origin = plan.installed.origin if plan.installed else None
    deployed = {*origin.keywords, *origin.options} if origin else set()
    given = dict((*settings.origin.keywords, *settings.origin.options))
    names = set()
    for key in settings.sources.explicit & STACK_KEYS.keys():
        name = key.removeprefix("ort_")
        is_new = key in given and (key, given[key]) not in deployed
        if is_new or not getattr(plan.settings, name) or not STACK_KEYS[key].lasting:
            names.add(name)
    return names
