"""The facts. Both read the host's `ort_*` data, and change no stack."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from shlex import quote
from typing import Any

from pyinfra.api import FactBase
from pyinfra.api.exceptions import FactProcessError

from .converge.agent import Agent, read_result
from .converge.outcome import StackOutcome
from .converge.remote import survey
from .converge.verification import check_job, current_outcome
from .findings import Finding, FindingError, causes_first
from .fleet.engine import Connection
from .resolve import Plan
from .resolve.upkeep import plan_upkeep
from .settings import parse_settings
from .survey import read_survey, survey_script

__all__ = ["GpuHost", "GpuInference"]

_TOKEN = "@@verification"


class GpuHost(FactBase[dict[str, Any]]):
    """The survey: `{"os": {...}, "arch": "x86_64", "driver": {...}, "gpus": [...], ...}`."""

    def command(self) -> str:
        self.connection = Connection.current()
        return survey_script(parse_settings(self.connection.data()))

    def process(self, output: list[str]) -> dict[str, Any]:
        try:
            host = asdict(read_survey(self.connection.name, output))
        except FindingError as fault:
            raise FactProcessError(str(fault)) from None
        plain = json.dumps(
            host, default=lambda v: sorted(v) if isinstance(v, frozenset) else str(v)
        )
        return dict(json.loads(plain))


class GpuInference(FactBase[dict[str, Any]]):
    """Runs the verification on the installed stacks, or on the one named by `stack=`.

    .. code:: python

        {
            "status": "verified",  # the worst of the stacks': or "staged", "busy", "failed"
            "findings": [],
            "stacks": [{"name": "default", "status": "verified", "ort": "1.32.0", "findings": [],
                        "runs": [{"on": "GPU 0 (NVIDIA H100)", "errors": {"Conv": 1e-07, ...},
                                  "loaded": ["/opt/ort-gpu/.../libcudnn.so.9", ...]}]}],
        }
    """

    plan: Plan | None = None
    trouble: tuple[Finding, ...] = ()

    def command(self, stack: str | None = None) -> str:
        """The survey runs first, as a command of its own: it tells which GPUs must answer."""
        connection = Connection.current()
        try:
            settings = parse_settings(connection.data() | ({"ort_stack": stack} if stack else {}))
            self.plan = plan_upkeep(survey(connection, settings), settings)
            if ready := [each for each in self.plan.stacks if each.action == "keep"]:
                agent = Agent(
                    connection, self.plan.host, replace(settings, proxy=None)
                )  # no secret in a command
                command, stdin = agent.invocation("tasks.check", check_job(agent, ready), _TOKEN)
                return f"printf '%s\\n' {' '.join(map(quote, stdin))} | {command}"
        except FindingError as refusal:
            self.plan, self.trouble = None, refusal.findings
        return f"echo {_TOKEN} '{{\"result\": []}}'"

    def process(self, output: list[str]) -> dict[str, Any]:
        stacks = []
        findings = [*self.trouble, *(self.plan.host_findings if self.plan else ())]
        try:
            answers = iter(read_result(output, _TOKEN))
            for plan in self.plan.stacks if self.plan else ():
                answer = next(answers) if plan.action == "keep" else {}
                failed = StackOutcome(plan.name, "failed", plan.spec, findings=plan.findings)
                outcome = current_outcome(plan, answer) if answer else failed
                findings += outcome.findings
                stacks.append(
                    {
                        "name": outcome.name,
                        "status": outcome.status,
                        "ort": str(outcome.spec.wheel.build.version) if outcome.spec else None,
                        "findings": [finding.to_json() for finding in outcome.findings],
                        "runs": answer.get("runs", []),
                    }
                )
        except FindingError as refusal:
            findings += refusal.findings
        order = ["failed", "busy", "staged", "verified"]
        return {
            "status": min((str(s["status"]) for s in stacks), key=order.index, default="failed"),
            "findings": [finding.to_json() for finding in causes_first(findings)],
            "stacks": stacks,
        }
