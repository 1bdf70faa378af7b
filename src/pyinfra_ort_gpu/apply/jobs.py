"""The jobs that the deploys and the verbs of `ort-gpu` both run."""

from collections.abc import Callable
from dataclasses import dataclass

from ..model.host import Host
from ..plan.choose.model import Plan
from ..plan.host import plan_host
from ..plan.upkeep import plan_removal, plan_rollback, plan_upkeep
from ..remote.connection import Remote
from ..settings import HostSettings
from . import upkeep
from .host import converge
from .outcome import HostOutcome


@dataclass(frozen=True)
class Job:
    """What a deploy does: `plan` decides from a host's survey, and `act` carries the plan out."""

    title: str
    doing: str  # what a host is shown to be doing meanwhile
    plan: Callable[[Host, HostSettings], Plan]
    act: Callable[[Remote, Plan], HostOutcome]


JOBS = {
    "deploy": Job("Converge and verify", "deploying", plan_host, converge),
    "verify": Job("Verify", "verifying", plan_upkeep, upkeep.verify),
    "rollback": Job("Roll back", "rolling back", plan_rollback, upkeep.rollback),
    "remove": Job("Remove", "removing", plan_removal, upkeep.remove),
}
