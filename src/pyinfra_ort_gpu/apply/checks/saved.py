"""Asks a host for the checks that a generation has saved.

The settings describe the release that is wanted now. Their checks may not suit any other.
"""

from collections.abc import Collection
from dataclasses import replace

from ...model.findings import Finding, warning
from ...model.fingerprint import Fingerprint
from ...model.stack import InstalledStack, Spec
from ...onhost.stack.protocol import SavedRequest, WhichChecks
from ...plan.choose.model import StackPlan
from ...plan.origin import lacks_settings
from ...remote.agent import Agent
from ...settings import HostSettings
from .job import fingerprint, recorded_checks

# These settings belong to the stack, not to a generation. A deploy applies them even on hold.
FOLLOWED = ("user", "service", "gpus")


def saved_checks(
    agent: Agent,
    plan: StackPlan,
    spec: Spec,
    generation: int,
    overruled: Collection[str],
    replaced: tuple[str, ...] = (),
    required: bool = False,
) -> WhichChecks:
    """Return a request for a generation's saved checks, except for the `overruled` settings.

    If they are lost, the built-in checks run. That is a failure only if they are `required`.
    """
    settings = plan.settings
    if "model" not in overruled:
        settings = settings.without("model")
    checks = recorded_checks(agent, replace(plan, settings=settings), spec, replaced)
    saved = SavedRequest(
        generation=generation,
        overruled=sorted(overruled),
        timeout=settings.verify_timeout,
        required=required,
    )
    return WhichChecks(verify=checks, saved=saved)


def with_saved_checks(
    now: Fingerprint, installed: InstalledStack, settings: HostSettings
) -> Fingerprint:
    """Give a fingerprint the saved checks, if the stack is held or this run lacks its settings."""
    saved = installed.saved_checks
    if saved and (installed.held or lacks_settings(installed, settings)):
        return now._replace(user_checks=saved.fingerprint.user_checks)
    return now


def has_new_checks(agent: Agent, plan: StackPlan) -> bool:
    """Say whether the settings have checks for the current generation that it has not passed."""
    installed = plan.installed
    if not installed or not installed.saved_checks:
        return False
    now = with_saved_checks(fingerprint(agent.host, plan, ()), installed, agent.settings)
    return now.user_checks != installed.saved_checks.fingerprint.user_checks


def new_checks_warning(plan: StackPlan) -> Finding:
    """Say that a verification ran the saved checks, and that the settings have others."""
    message = (
        f"Stack {plan.name} ran the checks that it was deployed with. Its settings have others."
    )
    return warning("unverified", message, "Run deploys/ort_gpu.py, which runs and saves those.")
