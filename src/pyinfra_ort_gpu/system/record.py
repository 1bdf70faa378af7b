"""The system.json that a survey found on a host. `onhost.system.record` describes it."""

from ..model.findings import Finding
from ..model.host import Host
from ..onhost.agent.channel import TaskError
from ..onhost.system.record import SystemRecord


def read_record(host: Host) -> SystemRecord:
    """Return what this tool has changed on a host. It is empty if there is a `record_error`."""
    try:
        return _parse(host)
    except TaskError:
        return SystemRecord()


def record_error(host: Host) -> Finding | None:
    """Say why the host's record cannot be used, if it is damaged or of a newer format."""
    try:
        _parse(host)
    except TaskError as failure:
        return Finding(**failure.finding)
    return None


def _parse(host: Host) -> SystemRecord:
    return SystemRecord(host.system_record.strip() or None)
