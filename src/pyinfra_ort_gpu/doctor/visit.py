"""Examines one host: surveys it, inspects each environment, and runs their verification."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from shlex import join

from ..apply.checks.job import checks_for, model_files
from ..apply.checks.saved import saved_checks
from ..catalog.store import load_catalog
from ..explain.failures import explain_failure
from ..model.findings import Finding, FindingError, causes_first, error, has_error
from ..model.host import Host
from ..model.manifest import FORMAT, newer_manifest
from ..model.stack import InstalledStack
from ..model.wheels import OrtBuild
from ..onhost.checks.protocol import Outcome
from ..onhost.doctor import protocol
from ..plan.choose.drift import drift_findings
from ..plan.choose.model import StackPlan, Target
from ..plan.choose.target import check_host, find_target
from ..plan.host import plan_host
from ..plan.origin import given_for_this_run, lacks_settings, with_origin_note
from ..plan.running import running_findings
from ..plan.upkeep import open_attempts
from ..remote.agent import Agent
from ..remote.connection import Remote, survey
from ..remote.ship import temporary_copies
from ..settings import HostSettings, StackSettings
from ..support.text import redact
from .checks.packages import check_installation
from .choice import Source
from .diagnosis import diagnose, subject_of
from .environment.case import Case
from .environment.model import read_environment
from .fix.refusals import is_repairable
from .report import Examined, Proposal, Report

_DEPLOY = "pyinfra_ort_gpu.deploys.ort_gpu"
_ITS_OWN = "Run deploys/ort_gpu.py with the inventory that made this stack. That repairs it."


@dataclass(frozen=True)
class DoctorOptions:
    """What the user asked doctor to examine. It is also used to write the commands to run next."""

    python: str | None
    inventory: str | None
    # The flags and the data with which pyinfra or ort-gpu can connect to this host again.
    options: tuple[str, ...] = ()
    data: Mapping[str, object] = field(default_factory=dict)
    system: bool = False  # `--fix` may change a system Python
    folder: str | None = None  # the working folder, if the host is this machine
    check: str | None = None  # the command to observe
    source: Source = "named"  # how `python` was chosen
    last_resort: str = "python3"  # the interpreter to examine without `python` and without stacks

    def command(self, program: str, *arguments: str, **data: object) -> str:
        """Write a command line that runs `program` on this host, with `data` as `--data` flags."""
        words = [*program.split(), self.inventory or "@local", *arguments, *self.options]
        for key, value in {**self.data, **data}.items():
            words += ["--data", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
        return redact(join(words))

    def fix_command(self, examined: Examined, **data: object) -> str:
        """Write the `ort-gpu doctor --fix` command for this interpreter."""
        is_system = examined.case and examined.case.environment.record["kind"] == "system"
        flags = ["--fix", "--system"] if is_system else ["--fix"]
        return self.command("ort-gpu doctor", "--python", examined.python, *flags, **data)


def examine(remote: Remote, settings: HostSettings, options: DoctorOptions) -> Report:
    """Diagnose the requested environment, or else the host's stacks. Nothing is changed."""
    # With the interpreter in the survey, it can run the tasks on a host that has no other Python.
    named = (StackSettings("examined", python=options.python),) if options.python else ()
    host = survey(remote, replace(settings, stacks=(*settings.stacks, *named)), processes=True)
    findings = [f for f in check_host(host) if f.code != "permission-denied"]
    if not options.python:
        findings += open_attempts(host, settings)
    else:  # an environment of the user's own does not depend on the prefix
        findings = [finding for finding in findings if finding.code != "shared-prefix"]
    try:
        examined = _examine(Agent(remote, host, settings), options)
    except FindingError as failure:
        examined = []
        findings += failure.findings
    if not examined:
        findings += _target(host, settings.chosen[0])[1]
    broken = any(each.case and not each.stack and has_error(each.own) for each in examined)
    proposal = _proposal(host, settings, options) if broken else None
    data = {"ort_require_gpu": False} if not (host.gpus or host.pci_gpus) else {}
    offers = (options.fix_command(each, **data) for each in examined if is_repairable(each))
    source = options.source
    if not options.python:
        source = "stacks" if _stack_pythons(host, settings) else "path"
    offer = next(offers, None)
    return Report(tuple(examined), tuple(findings), proposal, offer, source=source, host=host)


def _examine(agent: Agent, options: DoctorOptions) -> list[Examined]:
    pythons = [options.python] if options.python else _stack_pythons(agent.host, agent.settings)
    pythons = pythons or [options.last_resort]
    results = agent.call(protocol.INSPECT, inspect_request(agent, pythons))
    return [_examine_one(agent, options, seen) for seen in results]


def inspect_request(agent: Agent, pythons: list[str]) -> protocol.InspectRequest:
    """Build the request that inspects these interpreters on the agent's host."""
    folders = [folder for toolkit in agent.host.toolkits for folder in toolkit.folders]
    return {"pythons": pythons, "folders": folders, "timeout": agent.settings.response_timeout}


def _examine_one(agent: Agent, options: DoctorOptions, seen: protocol.InspectResult) -> Examined:
    host = agent.host
    settings = agent.settings
    python = seen["python"]
    name = seen["manifest"]["stack"] if "manifest" in seen else None
    own = next((stack for stack in settings.stacks if stack.name == name), settings.chosen[0])
    target, hardware = _target(host, own)
    installed = _installed(host, python)
    findings = _obstacles(seen, options) + (drift_findings(installed) if installed else [])
    examined = Examined(python, name, tuple(hardware))
    if not has_error(findings):
        # A deploy with this inventory would make the stack without its keyword arguments.
        is_foreign = options.inventory and lacks_settings(installed, settings)
        redeploy = _ITS_OWN if is_foreign else _redeploy(options)
        environment = read_environment(seen)
        case = Case(host, target, environment, load_catalog(), name and redeploy, own.version)
        answer = None if has_error(check_installation(case)) else _verify(agent, case, own)
        findings += diagnose(case, answer)
        examined = replace(examined, case=case, answer=answer)
        if seen["unfinished"]:
            message = "A --fix is running here, or was interrupted before it could undo its change."
            findings.append(error("unfinished", message, options.fix_command(examined)))
    told = with_origin_note(installed, settings, findings) if installed else findings
    processes = installed.processes if installed else None
    own_findings = causes_first([*told, *running_findings(installed)])
    return replace(examined, own=own_findings, processes=processes)


def _verify(agent: Agent, case: Case, settings: StackSettings) -> Outcome:
    """Run the verification. A stack gets that of deploys/verify.py, but records no verdict."""
    trial = _with_saved_checks(agent, case, settings)
    if trial:
        return agent.call(protocol.TRY, trial)
    with temporary_copies(agent, model_files(settings) if case.redeploy else ()) as paths:
        return agent.call(protocol.TRY, trial_of(case, settings, paths, case.build))


def _with_saved_checks(
    agent: Agent, case: Case, settings: StackSettings
) -> protocol.TrialRequest | None:
    """Ask for a stack's saved checks, unless it has none, or this run is given others."""
    installed = _installed(agent.host, case.environment.python)
    if not (installed and installed.saved_checks and installed.manifest and installed.current):
        return None
    plan = StackPlan(settings, "keep", target=case.target, installed=installed)
    given = given_for_this_run(plan, agent.settings)
    if given & {"check", "model"}:
        return None
    which = saved_checks(agent, plan, installed.manifest.spec, installed.current, given)
    which["verify"]["content"] = True
    return {"python": case.environment.python, "prelude": None, "subject": None, **which}


def trial_of(
    case: Case, settings: StackSettings, paths: Mapping[str, str], build: OrtBuild | None
) -> protocol.TrialRequest:
    """Build the request that verifies an environment. `paths` locates the models on the host."""
    settings = settings if case.redeploy else settings.without("model", "check")
    return {
        "python": case.environment.python,
        "prelude": case.prelude,
        "verify": checks_for(settings, case.target, build, paths),
        "saved": None,
        "subject": None if case.redeploy else subject_of(case),
    }


def _stack_pythons(host: Host, settings: HostSettings) -> list[str]:
    """List the interpreters of the host's stacks, or of those that `ort_stack` names."""
    folders = [stack.folder for stack in host.prefix.stacks if stack.current]
    folders = folders or list(host.prefix.elsewhere)
    if settings.stack:
        known = {folder.rpartition("/")[2]: folder for folder in folders}
        folders = [known.get(name, f"{host.prefix.path}/{name}") for name in settings.stack]
    return [f"{folder}/current/bin/python" for folder in folders]


def _target(host: Host, settings: StackSettings) -> tuple[Target, list[Finding]]:
    """Find the GPUs to check against. Those that cannot be used now are included."""
    target, findings = find_target(host, replace(settings, require_gpu=True))
    if not has_error(findings):
        return target, findings
    if not settings.require_gpu and not host.gpus:
        findings = [replace(f, severity="info") if f.code == "no-gpu" else f for f in findings]
        if settings.assume:
            return find_target(host, settings)[0], findings
    driver = None if host.jetson else host.driver.version
    return Target(driver, target.gpus or host.gpus or host.pci_gpus, real=False), findings


def _obstacles(seen: protocol.InspectResult, options: DoctorOptions) -> list[Finding]:
    """Return the reason why an interpreter could not be inspected, if there is one."""
    python = seen["python"]
    if seen.get("absent"):
        if python.endswith("/current/bin/python") and not options.python:
            return [error("not-installed", f"{python} is not there.", _redeploy(options))]
        message = (
            f"{python} is not there, is not executable, or is a link to a Python that is gone."
        )
        return [error("python-unavailable", message, "Name an interpreter with --python.")]
    if "unsafe" in seen:
        message = (
            f"A user other than root can change {seen['unsafe']}, so root does not run {python}."
        )
        flags = ("--python", python, "--sudo", "--data", f"_sudo_user={seen['owner']}")
        return [error("permission-denied", message, options.command("ort-gpu doctor", *flags))]
    manifest = seen.get("manifest")
    if manifest and manifest["format"] > FORMAT:
        return [newer_manifest(manifest["stack"], manifest["format"])]
    if "inside" in seen:
        return []
    if seen.get("hung"):
        return [error("timeout", f"{python} did not start in time.", "Raise ort_response_timeout.")]
    remedy = _redeploy(options) if manifest else "Name a working one with --python."
    fallback = error("python-unavailable", f"{python} does not run as Python 3.6 or later.", remedy)
    return explain_failure(fallback, seen["log"], trust=("glibc-too-old", "library-missing"))


def _installed(host: Host, python: str) -> InstalledStack | None:
    """Find the stack whose current generation this interpreter belongs to."""
    for stack in host.prefix.stacks:
        folders = (f"{stack.folder}/current/", f"{stack.folder}/generations/{stack.current}/")
        if python.startswith(folders):
            return stack
    return None


def _redeploy(options: DoctorOptions) -> str:
    """Advise a deploy, with a command only if the inventory that made the stack may be known."""
    if options.source == "project-stack":
        return "ort-gpu deploy"
    if (options.inventory or "").endswith(".py"):
        return options.command("pyinfra -y", _DEPLOY)
    return _ITS_OWN


def _proposal(host: Host, settings: HostSettings, options: DoctorOptions) -> Proposal | None:
    """Propose a stack from the catalogue alone, leaving out settings that need an index."""
    has_gpu = bool(host.gpus or host.pci_gpus)
    stack = replace(settings.chosen[0], index_url=None, requirements=(), wheel=None)
    stack = replace(stack, require_gpu=stack.require_gpu and has_gpu)
    plan = plan_host(host, replace(settings, stacks=(stack,), stack=()), thorough=False)
    spec = plan.stacks[0].spec if plan.ok else None
    if not spec:
        return None
    data: dict[str, object] = {
        "ort_version": str(spec.wheel.build.version),
        "ort_cuda_source": spec.cuda.source,
        **({} if stack.require_gpu else {"ort_require_gpu": False}),
    }
    return Proposal(spec, data, options.command("pyinfra -y", _DEPLOY, **data))
