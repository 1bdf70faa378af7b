"""The words for the state of a stack, which deploys, `status` and `doctor` share."""

from collections.abc import Iterable
from typing import Literal, get_args

_Bad = Literal["failed", "refused", "unreadable", "absent"]
_Doubtful = Literal["busy", "unverified", "stale", "needs-preload", "staged"]
_Good = Literal["verified"]
Status = Literal[_Bad, _Doubtful, _Good, "planned", "removed", "done"]

WORST_FIRST: tuple[Status, ...] = get_args(Status)
COLOURS = {
    status: colour
    for group, colour in ((_Bad, "red"), (_Doubtful, "yellow"), (_Good, "green"))
    for status in get_args(group)
}


def worst(statuses: Iterable[Status]) -> Status:
    """Return the worst of the statuses. With none, nothing has passed, so it is "failed"."""
    return min(statuses, key=WORST_FIRST.index, default="failed")
