"""The controller's side of a verification: what to ask, and what the answer means."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..explain import explain_text
from ..findings import Finding, causes_first, warning
from ..host import Host
from ..local import sha256_file
from ..resolve import StackPlan, Target
from ..resolve.kernels import kernels_for
from ..stack import Artifact, InstalledStack, Spec
from .agent import Agent, code_digest
from .outcome import StackOutcome

PASSED = ("verified", "staged")
PATIENCE = {"native": 180, "jit": 1200}  # seconds; the driver takes minutes to compile PTX


def verification_job(
    agent: Agent, plan: StackPlan, spec: Spec, replaced: tuple[str, ...] = ()
) -> dict[str, Any]:
    kernels = kernels_for(spec.wheel.build, plan.target.capabilities)
    model = None
    if file := _model(plan.settings.model):
        from .ship import ship

        model = ship(agent, [file])[file.sha256]
    return {
        "gpus": gpus_job(plan.target),
        "model": model,
        "patience": plan.settings.verify_timeout or PATIENCE[kernels],
        "circumstances": circumstances(agent.host, plan, replaced),
    }


def gpus_job(target: Target) -> list[dict[str, Any]]:
    """A GPU's MIG instances all run the same code, so one of them is tried."""
    return [
        {
            "index": g.index,
            "name": g.name,
            "uuid": g.uuid,
            "instance": g.mig[0] if g.mig else g.uuid,
        }
        for g in target.gpus
        if target.real
    ]


def check_job(agent: Agent, plans: Sequence[StackPlan]) -> dict[str, Any]:
    stacks = []
    for plan in plans:
        assert plan.installed
        assert plan.installed.manifest
        job = verification_job(agent, plan, plan.installed.manifest.spec, plan.installed.replaced)
        stacks.append({"name": plan.name, "generation": plan.installed.current, "verify": job})
    return {"stacks": stacks}


def verify_current(agent: Agent, plans: Sequence[StackPlan]) -> list[StackOutcome]:
    """All in one command."""
    answers = agent.call("tasks.check", check_job(agent, plans)) if plans else []
    return [current_outcome(plan, answer) for plan, answer in zip(plans, answers, strict=True)]


def still_proven(host: Host, plan: StackPlan) -> StackOutcome | None:
    """For `ort_verify=changed`: the last verdict, if it passed and nothing has changed since."""
    installed = plan.installed
    if plan.settings.verify == "always" or not installed or not (verdict := installed.verdict):
        return None
    if verdict.status not in PASSED or verdict.circumstances != circumstances(
        host, plan, installed.replaced
    ):
        return None
    outcome = current_outcome(plan, {"status": verdict.status, "findings": []})
    return replace(outcome, note=f"unchanged since its check at {verdict.at}")


def current_outcome(plan: StackPlan, answer: dict[str, Any]) -> StackOutcome:
    installed = plan.installed
    assert installed
    assert installed.manifest
    outcome = outcome_of(plan, installed.manifest.spec, installed.folder, answer)
    if outcome.status != "busy":
        return outcome
    if not installed.verdict or installed.verdict.status not in PASSED:
        return replace(outcome, **_last_verdict(installed))
    findings = tuple(
        replace(f, severity="warning") if f.code == "gpu-busy" else f for f in outcome.findings
    )
    return replace(outcome, findings=findings, **_last_verdict(installed))


def outcome_of(plan: StackPlan, spec: Spec, folder: str, answer: dict[str, Any]) -> StackOutcome:
    return StackOutcome(
        plan.name,
        answer["status"],
        spec,
        f"{folder}/current",
        tuple(gpu.name for gpu in plan.target.gpus if plan.target.real),
        "unchanged",
        findings=causes_first([*plan.findings, *findings_of(answer)]),
    )


def findings_of(answer: dict[str, Any]) -> list[Finding]:
    findings = [Finding(**found) for found in answer["findings"]]
    codes = {finding.code for finding in findings}
    if codes & {"inference-failed", "broken-install", "cpu-fallback"}:
        explained = explain_text(answer.get("log", ""))
        findings += [f for f in explained if f.severity == "error" and f.code not in codes]
    for number, users in answer.get("stragglers", {}).items():
        message = f"Still on generation {number}: {', '.join(users)}."
        findings.append(
            warning("old-generation", message, "Restart them; ort_on_switch can do that.")
        )
    return findings


def _last_verdict(installed: InstalledStack) -> dict[str, Any]:
    verdict = installed.verdict
    if not verdict:
        return {}
    return {"status": verdict.status, "note": f"as of {verdict.at}; the GPU is busy now"}


def _model(path: Path | None) -> Artifact | None:
    if not path:
        return None
    return Artifact(
        "model", "0", "model.onnx", sha256_file(path), path.stat().st_size, path.as_uri()
    )


def circumstances(host: Host, plan: StackPlan, replaced: tuple[str, ...]) -> str:
    model = _model(plan.settings.model)
    parts = (
        host.circumstances,
        replaced,
        gpus_job(plan.target),
        model and model.sha256,
        code_digest(),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()
