"""The request that the controller makes of a stack's service, apart from a switch."""

from typing import List

from ...model.records import FindingRecord, TypedDict
from ..agent.protocol import Task
from ..stack.protocol import SwitchRequest


class Started(TypedDict):
    """The units that had to be started, and why they are not healthy if they are not."""

    started: List[str]
    findings: List[FindingRecord]


START: Task[SwitchRequest, Started] = Task("service.start.start")
