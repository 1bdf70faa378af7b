"""`--check`: runs the user's own program, and says which of its models ran where, and why."""

from dataclasses import replace

from ..model.findings import Finding, FindingError
from ..onhost.doctor import protocol
from ..remote.agent import Agent
from ..remote.connection import Remote
from ..settings import HostSettings
from .report import Checked, Report
from .visit import DoctorOptions

_TIMEOUT = 600  # seconds; a program may have to download its models first


def with_check(
    remote: Remote, settings: HostSettings, options: DoctorOptions, report: Report
) -> Report:
    """Run the command of `--check`, if there is one, in each environment that was examined."""
    if not options.check or not report.host:
        return report
    agent = Agent(remote, report.host, settings)
    # An interpreter that was not run may be one that root must not run.
    pythons: list[str | None] = [each.python for each in report.environments if each.case]
    if report.source == "path" and pythons and not options.python:
        pythons = [None]
        if any(each.code == "not-installed" for each in report.findings):
            # The command brings its own ONNX Runtime, so python3's lack of one is no fault.
            hardware = report.host_findings
            report = replace(report, environments=(), trouble=hardware, offer=None, proposal=None)
    try:
        checks = tuple(_run(agent, options.check, options.folder, each) for each in pythons)
    except FindingError as failure:
        return replace(report, trouble=(*report.trouble, *failure.findings))
    return replace(report, checks=checks)


def _run(agent: Agent, command: str, folder: str | None, python: str | None) -> Checked:
    settings = agent.settings.chosen[0]
    host = agent.host
    request = protocol.CommandRequest(
        command=command,
        folder=folder,
        python=python,
        timeout=settings.verify_timeout or _TIMEOUT,
        needs_gpu=settings.require_gpu or bool(host.gpus),
    )
    result = agent.call(protocol.OBSERVE, request)
    findings = tuple(Finding(**each) for each in result["findings"])
    return Checked(python, result["gpu"], result["summary"], tuple(result["sessions"]), findings)
