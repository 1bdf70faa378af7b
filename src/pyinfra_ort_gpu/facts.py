"""The facts. Both read the host's `ort_*` data, and change no stack."""

from typing import Any

from pyinfra.api import FactBase
from pyinfra.api.exceptions import FactProcessError

from .apply import upkeep
from .apply.outcome import HostOutcome
from .fleet.engine import Connection
from .fleet.exit_status import guard_fact_command
from .fleet.run import DeployRun
from .model.findings import FindingError, findings_in
from .model.statuses import worst
from .plan.upkeep import plan_upkeep
from .remote.connection import survey
from .remote.login import portable
from .support.text import shown, without_secrets
from .survey import read_survey, survey_script
from .survey.fact import host_fact

__all__ = ["GpuHost", "GpuInference"]

guard_fact_command()


class GpuHost(FactBase[dict[str, Any]]):
    """What a host has: its system, driver, GPUs, Pythons, CUDA libraries and stacks.

    docs/reference/facts.md lists every field.

    .. code:: python

        {
            "os": {"id": "ubuntu", "version": "24.04", ...},
            "arch": "x86_64",
            "driver": {"version": "580.65.06", "flavour": "open", ...},
            "gpus": [{"index": 0, "name": "NVIDIA H100", "capability": "9.0", ...}],
            "prefix": {"path": "/opt/ort-gpu", "stacks": [{"name": "default", ...}], ...},
            ...
        }
    """

    refusal = ""

    def command(self) -> str:
        self.connection = Connection.current()
        with self.connection.attached(DeployRun).memo.active():
            try:
                return portable(survey_script(self.connection.settings()))
            except Exception as error:
                self.refusal = shown(FindingError(*findings_in(error)))
        return "echo refused"

    def process(self, output: list[str]) -> dict[str, Any]:
        if self.refusal:
            raise FactProcessError(self.refusal)
        try:
            return host_fact(read_survey(self.connection.name, output))
        except FindingError as error:
            raise FactProcessError(str(error)) from None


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
        self.run = connection.attached(DeployRun)

        def verify() -> HostOutcome:
            settings = connection.settings({"ort_stack": stack} if stack else {})
            return upkeep.verify(connection, plan_upkeep(survey(connection, settings), settings))

        self.outcome = self.run.guarded(verify)
        return "echo done"

    def process(self, output: list[str]) -> dict[str, Any]:
        with self.run.memo.active():
            return dict(without_secrets(self._data()))

    def _data(self) -> dict[str, Any]:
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
                    "check": stack.check,
                    "processes": stack.processes,
                }
                for stack in self.outcome.stacks
            ],
        }
