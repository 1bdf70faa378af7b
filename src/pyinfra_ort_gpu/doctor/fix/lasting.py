"""Extends a fix to the environment's uv project, and says what would still undo it."""

from dataclasses import replace

from ...model.findings import Finding
from ...onhost.doctor import protocol
from ...remote.agent import Agent
from ..environment.case import Case
from ..project.lasting import differences, threats
from ..project.listings import read_listings
from ..project.uv import plan_uv_change
from ..report import Fix
from .plan import FixPlan, as_it_is


def plan_to_last(
    agent: Agent, plan: FixPlan, folder: str | None
) -> tuple[FixPlan, tuple[Finding, ...]]:
    """Return the plan with any change to its uv project, and warnings of what would undo it."""
    environment = plan.case.environment
    files = _project_files(agent, plan.case, folder)
    listings = read_listings(files, environment)
    wheel = plan.repair.wheel
    from_index = not wheel or (wheel.source == "index" and not wheel.feed)
    for difference in differences(listings, plan.repaired):
        if difference.listing.tool == "uv" and from_index:
            change = plan_uv_change(difference, environment, files)
            if change:
                return replace(plan, project=change), ()
    found = tuple(threats(plan.case, listings, plan.repaired))
    return replace(plan, temporary=bool(found)), found


def still_threatened(plan: FixPlan, after: Case, result: protocol.FixResult) -> list[Finding]:
    """Return an error for each thing that would undo a repair, now that it has been made."""
    listings = read_listings(result["project"], after.environment)
    failure = result["edit_failure"]
    why = f" The project could not be changed: {failure}" if failure else ""
    return [
        replace(finding, severity="error", message=finding.message + why)
        for finding in threats(after, listings, plan.repaired)
    ]


def without_change(agent: Agent, case: Case, folder: str | None) -> Fix:
    """Return the outcome for an environment that works now, with whatever would break it."""
    if case.redeploy:
        return Fix("needless")
    listings = read_listings(_project_files(agent, case, folder), case.environment)
    state = as_it_is(case)
    found = threats(case, listings, state)
    was_fixed = bool(state.alias or state.outgoing or case.environment.record["hooks"])
    if found and was_fixed:  # running it twice must not turn a temporary fix into a success
        return Fix("temporary", findings=tuple(replace(each, severity="error") for each in found))
    return Fix("needless", findings=tuple(found))


def _project_files(agent: Agent, case: Case, folder: str | None) -> protocol.ProjectFiles:
    prefix = case.environment.record["prefix"]
    return agent.call(protocol.READ_PROJECT, protocol.ProjectRequest(prefix=prefix, folder=folder))
