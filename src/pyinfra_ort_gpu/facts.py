"""The facts. Both read the host's `ort_*` data, and change no stack."""

import json
from dataclasses import asdict
from typing import Any

from pyinfra.api import FactBase
from pyinfra.api.exceptions import FactProcessError

from .converge import upkeep
from .fleet.engine import Connection
from .model.findings import FindingError
from .model.statuses import worst
from .remote.connection import survey
from .resolve.upkeep import plan_upkeep
from .survey import read_survey, survey_script
from .verify.outcome import HostOutcome

__all__ = ["GpuHost", "GpuInference"]


class GpuHost(FactBase[dict[str, Any]]):
    """The host's survey: `{"os": {...}, "arch": "x86_64", "driver": {...}, "gpus": [...], ...}`."""

    def command(self) -> str:
        self.connection = Connection.current()
        return survey_script(self.connection.settings())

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

    def command(self, stack: str | None = None) -> str:
        """Do the work here, because a fact's own command cannot be given standard input."""
        connection = Connection.current()
        try:
            settings = connection.settings({"ort_stack": stack} if stack else {})
            plan = plan_upkeep(survey(connection, settings), settings)
            self.outcome = upkeep.verify(connection, plan)
        except FindingError as refusal:
            self.outcome = HostOutcome(host_findings=refusal.findings)
        return "echo done"

    def process(self, output: list[str]) -> dict[str, Any]:
        return {
            "status": worst(stack.status for stack in self.outcome.stacks),
            "findings": [finding.to_json() for finding in self.outcome.findings],
            "stacks": [
                {
                    "name": stack.name,
                    "status": stack.status,
                    "ort": str(stack.spec.wheel.build.version) if stack.spec else None,
                    "findings": [finding.to_json() for finding in stack.findings],
                    "runs": list(stack.runs),
                }
                for stack in self.outcome.stacks
            ],
        }
