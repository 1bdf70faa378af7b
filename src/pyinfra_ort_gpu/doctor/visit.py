"""Examines one host: a survey, a look at each environment, and their verification."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from shlex import join
from typing import Any

from ..catalog.store import load_catalog
from ..converge.agent import Agent
from ..converge.remote import Remote, survey
from ..explain.failures import explain_failure
from ..findings import Finding, FindingError, causes_first, error, has_error
from ..host import Host
from ..manifest import FORMAT, newer_manifest
from ..planning import plan_host
from ..resolve import Target, check_host, find_target
from ..resolve.drift import drift_findings
from ..settings import HostSettings, StackSettings
from ..text import redact
from .case import Case
from .diagnosis import diagnose, verification_job
from .environment import read_environment
from .report import Examined, Proposal, Report

_DEPLOY = "pyinfra_ort_gpu.deploys.ort_gpu"


@dataclass(frozen=True)
class Question:
    python: str | None
    inventory: str | None
    # What reaches this host again, for pyinfra and for us.
    options: tuple[str, ...] = ()
    data: Mapping[str, object] = field(default_factory=dict)

    def command(self, program: str, *arguments: str, **data: object) -> str:
        words = [*program.split(), self.inventory or "@local", *arguments, *self.options]
        for key, value in {**self.data, **data}.items():
            words += ["--data", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
        return redact(join(words))


def examine(remote: Remote, settings: HostSettings, question: Question) -> Report:
    # Naming the interpreter lets it carry our code on a host that has no other.
    named = (StackSettings("examined", python=question.python),) if question.python else ()
    host = survey(remote, replace(settings, stacks=(*settings.stacks, *named)))
    findings = [f for f in check_host(host) if f.code != "permission-denied"]
    try:
        examined = _examine(Agent(remote, host, settings), question)
    except FindingError as fault:
        examined = []
        findings += fault.findings
    if not examined:
        findings += _target(host, settings.chosen[0])[1]
    broken = any(each.case and not each.stack and has_error(each.own) for each in examined)
    proposal = _proposal(host, settings, question) if broken else None
    return Report(tuple(examined), tuple(findings), proposal)


def _examine(agent: Agent, question: Question) -> list[Examined]:
    host, settings = agent.host, agent.settings
    job = {
        "pythons": [question.python] if question.python else _default_pythons(host, settings),
        "folders": [folder for toolkit in host.toolkits for folder in toolkit.folders],
        "patience": settings.response_timeout,
    }
    examined: list[Examined] = []
    cases: dict[int, Case] = {}
    jobs: dict[int, dict[str, Any]] = {}
    for number, seen in enumerate(agent.call("examine.tasks.look", job)):
        manifest = seen.get("manifest")
        name = manifest["stack"] if manifest else None
        own = next((s for s in settings.stacks if s.name == name), settings.chosen[0])
        target, hardware = _target(host, own)
        findings = [*_obstacles(seen, question), *_drift(host, seen["python"])]
        examined.append(Examined(seen["python"], name, tuple(hardware), tuple(findings)))
        if not has_error(findings):
            redeploy = _redeploy(question) if manifest else None
            case = Case(host, target, read_environment(seen), load_catalog(), redeploy)
            cases[number] = case
            if wanted := verification_job(case, manifest):
                jobs[number] = wanted | {"patience": own.verify_timeout or wanted["patience"]}

    results = agent.call("examine.tasks.verify", {"environments": [*jobs.values()]}) if jobs else []
    answers = dict(zip(jobs, results, strict=True))
    for number, case in cases.items():
        each, answer = examined[number], answers.get(number)
        own_findings = causes_first([*each.own, *diagnose(case, answer)])
        examined[number] = replace(each, own=own_findings, case=case, answer=answer)
    return examined


def _default_pythons(host: Host, settings: HostSettings) -> list[str]:
    folders = [stack.folder for stack in host.prefix.stacks if stack.current]
    folders = folders or list(host.prefix.elsewhere)
    if settings.stack:
        known = {folder.rpartition("/")[2]: folder for folder in folders}
        folders = [known.get(name, f"{host.prefix.path}/{name}") for name in settings.stack]
    return [f"{folder}/current/bin/python" for folder in folders] or ["python3"]


def _target(host: Host, settings: StackSettings) -> tuple[Target, list[Finding]]:
    """GPUs that cannot be used now are still checked against the build's code."""
    target, findings = find_target(host, replace(settings, require_gpu=True))
    if not has_error(findings):
        return target, findings
    if not settings.require_gpu and not host.gpus:
        findings = [replace(f, severity="info") if f.code == "no-gpu" else f for f in findings]
    driver = None if host.jetson else host.driver.version
    return Target(driver, target.gpus or host.gpus or host.pci_gpus, real=False), findings


def _obstacles(seen: Mapping[str, Any], question: Question) -> list[Finding]:
    python = seen["python"]
    if seen.get("absent"):
        if python.endswith("/current/bin/python") and not question.python:
            return [error("not-installed", f"{python} is not there.", _redeploy(question))]
        message = (
            f"{python} is not there, is not executable, or is a link to a Python that is gone."
        )
        return [error("python-unavailable", message, "Name an interpreter with --python.")]
    if "unsafe" in seen:
        message = (
            f"A user other than root can change {seen['unsafe']}, so root does not run {python}."
        )
        options = ("--python", python, "--sudo", "--data", f"_sudo_user={seen['owner']}")
        return [error("permission-denied", message, question.command("ort-gpu doctor", *options))]
    if (manifest := seen["manifest"]) and manifest["format"] > FORMAT:
        return [newer_manifest(manifest["stack"], manifest["format"])]
    if "search" in seen:
        return []
    if seen.get("hung"):
        return [error("timeout", f"{python} did not start in time.", "Raise ort_response_timeout.")]
    remedy = _redeploy(question) if seen["manifest"] else "Name a working one with --python."
    fallback = error("python-unavailable", f"{python} does not run as Python 3.6 or later.", remedy)
    return explain_failure(fallback, seen["log"], trust=("glibc-too-old", "library-missing"))


def _drift(host: Host, python: str) -> list[Finding]:
    return [
        finding
        for stack in host.prefix.stacks
        for folder in ("current", f"generations/{stack.current}")
        if python.startswith(f"{stack.folder}/{folder}/")
        for finding in drift_findings(stack)
    ]


def _redeploy(question: Question) -> str:
    """Without the stack's own inventory, a deploy would build it from other settings."""
    if (question.inventory or "").endswith(".py"):
        return question.command("pyinfra -y", _DEPLOY)
    return "Run deploys/ort_gpu.py with the inventory that made this stack. That repairs it."


def _proposal(host: Host, settings: HostSettings, question: Question) -> Proposal | None:
    """From the catalogue alone: the settings that need an index are left out."""
    has_gpu = bool(host.gpus or host.pci_gpus)
    stack = replace(settings.chosen[0], index_url=None, requirements=(), wheel=None)
    stack = replace(stack, require_gpu=stack.require_gpu and has_gpu)
    plan = plan_host(host, replace(settings, stacks=(stack,), stack=()), thorough=False)
    if not plan.ok or not (spec := plan.stacks[0].spec):
        return None
    data: dict[str, object] = {
        "ort_version": str(spec.wheel.build.version),
        "ort_cuda_source": spec.cuda.source,
        **({} if stack.require_gpu else {"ort_require_gpu": False}),
    }
    return Proposal(spec, data, question.command("pyinfra -y", _DEPLOY, **data))
