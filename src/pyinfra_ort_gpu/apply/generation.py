"""Has a host build, verify and switch to a new generation."""

import re
from collections.abc import Collection
from dataclasses import replace

from ..catalog.tables import parse_toml
from ..model.findings import FindingError
from ..model.manifest import manifest_to_json
from ..model.nvidia import cudnn_libraries
from ..model.records import PASSED
from ..model.stack import InstalledStack
from ..onhost.checks.protocol import Outcome
from ..onhost.stack import protocol
from ..plan.choose.cuda import toolkit_sonames
from ..plan.choose.drift import is_broken
from ..plan.choose.extras import tensorrt_sonames
from ..plan.choose.model import StackPlan
from ..plan.origin import origin_after
from ..remote.agent import Agent
from ..settings import StackSettings
from ..support.progress import step
from ..support.text import shown
from ..system.model import SystemPlan
from ..system.python import prepare_python
from .checks.job import model_files, recorded_checks
from .checks.saved import FOLLOWED, saved_checks
from .checks.verdict import outcome_of
from .outcome import StackOutcome
from .service import with_room


def hooks_of(settings: StackSettings) -> protocol.Hooks:
    """Return the settings that say what follows a switch, which the stack saves."""
    return {
        "user": settings.user,
        "services": list(settings.service),
        "on_switch": settings.on_switch,
        "health": settings.health,
        "health_timeout": settings.health_timeout,
        "keep": settings.keep,
    }


def switch_job(
    agent: Agent, plan: StackPlan, overruling: Collection[str] | None = None
) -> protocol.SwitchRequest:
    """Build the part of a request that says what follows a switch.

    A deploy uses the hooks of its settings, and leaves `overruling` as None. Any other job uses the
    stack's saved hooks, except for the settings that `overruling` names.
    """
    fields = {"services" if name == "service" else name for name in overruling or ()}
    return {
        **agent.site,
        **hooks_of(plan.settings),
        "name": plan.name,
        "generation": plan.installed.current if plan.installed else None,
        "overruling": None if overruling is None else sorted(fields),
        "hold": [plan.digest],
    }


def undone(outcome: StackOutcome, was: InstalledStack, answer: Outcome) -> StackOutcome:
    """Describe a stack that has gone back, because its service failed after the switch."""
    same = answer["generation"] == was.current
    spec = was.manifest.spec if same and was.manifest else was.previous_spec
    note = f"rolled back to generation {answer['generation']}"
    return replace(outcome, spec=spec, note=note, changed=True, runs=(), check=None)


def build_generation(agent: Agent, plan: StackPlan, system: SystemPlan) -> StackOutcome:
    """Install, verify and switch to a generation. Raises FindingError if nothing was switched."""
    from ..plan.packages.recent import will_expire
    from ..plan.release import release_of
    from ..remote.ship import require_room, ship
    from .files import send_files

    for note in prepare_python(agent, plan):
        agent.remote.log(note)
    if not plan.lock:
        from ..build.share import with_wheel

        tools = [
            p for n in system.needs if n.for_build and n.stack == plan.name for p in n.packages
        ]
        plan = with_wheel(agent, plan, _indexes(plan), tools)
    spec = plan.spec
    lock = plan.lock
    assert spec
    assert lock
    size = sum(file.size for file in lock.packages if file.sha256 not in agent.host.prefix.unpacked)
    agent.remote.log(
        f"{plan.name}: installing {spec}" + (f", {size >> 20} MB to fetch" if size else "")
    )
    needs = toolkit_sonames(spec) | set(cudnn_libraries(spec.cudnn.version.major))
    needs |= set(tensorrt_sonames(spec))
    suspect = plan.action == "repair" or bool(plan.installed and is_broken(plan.installed))
    prefix = agent.host.prefix
    indexes = _indexes(plan)
    # What the host once downloaded itself is in its cache, unless that may be damaged.
    cached = frozenset() if suspect else prefix.unpacked - prefix.shipped
    sent = [
        file
        for file in lock.packages
        if file.local or (agent.settings.sends(file) and file.sha256 not in cached)
    ]
    # The plan has counted the packages, which unpack to about twice their size, but no models.
    models = [file for file in model_files(plan.settings) if file.sha256 not in prefix.shipped]
    if models:
        require_room(agent, models if agent.remote.is_local else [*models, *sent], more=2 * size)
    if spec.files:
        send_files(agent, plan, suspect, reserve=2 * size)
    if plan.held and plan.installed and plan.installed.current:  # the same release is made again
        checks = saved_checks(agent, plan, spec, plan.installed.current, FOLLOWED)
    else:
        checks = {"verify": recorded_checks(agent, plan, spec), "saved": None}
    manifest = manifest_to_json(plan.name, spec, lock)
    release = release_of(plan)
    if release:
        manifest["release"] = release.to_json()
    origin = origin_after(plan, agent.settings)
    job: protocol.GenerationRequest = {
        **switch_job(agent, plan),
        "manifest": manifest,
        "files": ship(agent, [lock.uv, *sent, *lock.extras], " ".join(indexes.values()).split()),
        "indexes": indexes,
        "needs": sorted(needs),
        "repair": plan.action == "repair",
        "suspect": suspect,
        "origin": origin.to_json() if origin else None,
        "held": plan.held,
        "hold_seen": plan.settings.retry or bool(plan.installed and plan.installed.held),
        "why": _why(plan),
        "may_stop": False,
        "ticket": None,
        **checks,
    }
    if agent.remote.is_local:  # a repair needs them even after they have left the cache
        built = [file for file in sent if file.local and will_expire(file.name, file.path.parent)]
        job["files"].update(ship(agent, built, lasting=True))

    def attempt(may_stop: bool) -> Outcome:
        job["may_stop"] = may_stop
        with step("installing packages", agent.remote.name):
            answer = agent.call(protocol.BUILD, job)
        job["ticket"] = answer.get("ticket")
        return answer

    try:
        answer = with_room(agent, plan.name, attempt)
    except FindingError as failure:
        withheld = [f for f in lock.packages if agent.settings.sends(f) and f not in sent]
        if not withheld or failure.findings[0].code != "download-failed":
            raise
        # Its cached copy was damaged, and this host is not meant to download.
        job["files"].update(ship(agent, withheld, " ".join(indexes.values()).split()))
        answer = with_room(agent, plan.name, attempt)
    outcome = outcome_of(plan, spec, f"{agent.host.prefix.path}/{plan.name}", answer)
    if outcome.status not in PASSED:
        raise FindingError(*outcome.findings)
    if answer.get("undone") and plan.installed:
        return undone(outcome, plan.installed, answer)
    if answer.get("overtaken"):
        return replace(outcome, note="installed by another run")
    did = "repaired as" if plan.action == "repair" else "new,"
    if plan.action == "repair":
        repaired = (
            replace(f, remedy="None needed.") if f.code == "drift" else f for f in outcome.findings
        )
        outcome = replace(outcome, findings=tuple(repaired))
    return replace(outcome, note=f"{did} generation {answer['generation']}", changed=True)


def _why(plan: StackPlan) -> str:
    """Say, for the stack's history, what calls for a new generation."""
    if not plan.installed or not (plan.installed.current or plan.installed.orphaned):
        return "It was not installed."
    drift = [finding.message for finding in plan.findings if finding.code == "drift"]
    if plan.action == "repair":
        return shown(" ".join(drift)) or "It failed its verification, and needed repair."
    if plan.lock_file:
        drift.append(f"It is locked by {plan.lock_file}.")
    elif plan.settings.upgrade:
        drift.append("ort_upgrade asked for the best fit.")
    return shown(" ".join(drift)) or "Its settings, its requirements or its files changed."


def _indexes(plan: StackPlan) -> dict[str, str]:
    """Return the variables that give the host's uv its indexes, with their logins."""
    from ..catalog.logins import own_logins
    from ..support.downloads import with_login

    variables = {}
    index = plan.settings.index_url
    if index and not index.startswith("file:"):
        variables["UV_DEFAULT_INDEX"] = index
    options = (
        re.fullmatch(r"(?:-i|--(?:extra-)?index-url) (http\S+)", line)
        for line in plan.application.lines
    )
    # Of the logins in the controller's own settings for uv, a host gets only those that it needs.
    urls = [file.url for file in plan.lock.packages if not file.local] if plan.lock else []
    own = own_logins(plan.application.config) if urls else ()
    named = [login for login in own if any(with_login(url, [login]) != url for url in urls)]
    named += [option[1] for option in options if option]
    indexes = parse_toml(plan.application.config).get("tool", {}).get("uv", {}).get("index", ())
    urls = [each["url"] for each in indexes if not (index and each.get("default"))]
    named += [url for url in urls if url.startswith("http")]
    if named:
        variables["UV_INDEX"] = " ".join(named)
    return variables
