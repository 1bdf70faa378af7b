"""The request that sets up a stack's timer and its metrics."""

from typing import List, Optional

from ...model.records import FindingRecord
from ..agent.protocol import Task
from ..stack.protocol import Named


class WatchRequest(Named):
    """The values of `ort_watch` and `ort_metrics`. With neither, the watch is removed."""

    period: int  # seconds, or 0
    metrics: Optional[str]  # the path of the file for Prometheus


WATCH: Task[WatchRequest, List[FindingRecord]] = Task("watch.timer.configure")
