"""Builds the request for a verification. Deploys, facts and doctor all use this."""

import hashlib
import stat
from collections.abc import Mapping
from pathlib import Path

from ...model.fingerprint import Fingerprint
from ...model.host import Host
from ...model.stack import Artifact, Spec
from ...model.wheels import OrtBuild
from ...onhost.checks import protocol
from ...onhost.checks.protocol import Checks, GpuRecord
from ...onhost.checks.sections import host_digest
from ...onhost.watch.program import ORT_VERIFY
from ...plan.choose.kernels import kernels_for
from ...plan.choose.model import StackPlan, Target
from ...plan.served import served_gpus
from ...remote.agent import Agent
from ...remote.code import checks_digest, program_digest
from ...settings import StackSettings
from ...settings.models import UserModel
from ...support.local import sha256_file

_TIMEOUTS = {"native": 180, "jit": 1200}  # seconds; the driver takes minutes to compile PTX


def checks_for(
    settings: StackSettings, target: Target, build: OrtBuild | None, paths: Mapping[str, str]
) -> Checks:
    """Build checks that record no verdict. `paths` locates the `model_files` on the host."""
    kernels = kernels_for(build, target.capabilities) if build else "native"
    return {
        "gpus": _gpus(target),
        "models": [_model_record(model, paths) for model in settings.model],
        "command": settings.check.command if settings.check else None,
        "cpu_allowed": bool(settings.check and not settings.check.gpu),
        "content": True,
        "patience": settings.verify_timeout or _TIMEOUTS[kernels],
        "circumstances": "",
        "partial": False,
    }


def recorded_checks(
    agent: Agent,
    plan: StackPlan,
    spec: Spec,
    replaced: tuple[str, ...] = (),
    trust_sent: bool = False,
) -> Checks:
    """Send the user's models to the host, and return checks whose verdict is recorded.

    Comparing files with their hashes takes seconds, so these checks do not. For the same reason,
    `trust_sent` takes the models that the host already has to be undamaged. A generation that
    passes keeps the checks.
    """
    paths = {}
    files = model_files(plan.settings)
    if files:
        from ...remote.ship import ship

        paths = ship(agent, files, lasting=True, trust_sent=trust_sent)
    checks = checks_for(plan.settings, plan.target, spec.wheel.build, paths)
    return {
        **checks,
        **_account(plan.settings),
        "circumstances": str(fingerprint(agent.host, plan, replaced)),
        "content": False,
        "standing": {
            "save": "passed",
            "gpus": list(plan.settings.gpus),
            "private": sorted(paths[digest] for digest in _private_files(plan.settings)),
            "program": program_digest(ORT_VERIFY),
            "serves": served_gpus(spec),
        },
    }


def _account(settings: StackSettings) -> protocol.AccountOptions:
    """Return `ort_user` and `ort_service` where they are set. They decide who runs the checks."""
    options = protocol.AccountOptions()
    if settings.user:
        options["user"] = settings.user
    if settings.service:
        options["services"] = list(settings.service)
    return options


def model_files(settings: StackSettings) -> list[Artifact]:
    """List the files of the user's models that the controller must send."""
    files = []
    for model in settings.model:
        if model.path:
            files.append(_file(model.path, "model.onnx"))
            files += [_file(model.path.parent / name, "weights") for name in model.weights]
        if model.inputs:
            files.append(_file(model.inputs, "inputs.npz"))
    return list({file.sha256: file for file in files}.values())


def _private_files(settings: StackSettings) -> set[str]:
    """Return the hashes of the model files that not every user of the controller may read."""
    paths = [model.inputs for model in settings.model if model.inputs]
    for model in settings.model:
        if model.path:
            paths += [model.path, *(model.path.parent / name for name in model.weights)]
    return {sha256_file(path) for path in paths if not path.stat().st_mode & stat.S_IROTH}


def _file(path: Path, role: str) -> Artifact:
    """Describe a file to send. A host keeps one copy per hash, so `role` serves as its name."""
    return Artifact("model", "0", role, sha256_file(path), path.stat().st_size, path.as_uri())


def _model_record(model: UserModel, paths: Mapping[str, str]) -> protocol.ModelRecord:
    """Describe a model for the host. `paths` maps each file's hash to its path there."""
    path = model.path
    on_host = model.in_generation or model.host_path or ""
    return {
        "name": model.name,
        "path": paths[sha256_file(path)] if path else on_host,
        "weights": {n: paths[sha256_file(path.parent / n)] for n in model.weights if path},
        "inputs": paths[sha256_file(model.inputs)] if model.inputs else None,
        "tolerance": model.tolerance,
        "min_speedup": model.min_speedup,
    }


def fingerprint(host: Host, plan: StackPlan, replaced: tuple[str, ...]) -> Fingerprint:
    """Return the fingerprint that a verdict would get now.

    `replaced` lists the stack's files that have changed since it was made, as the survey saw them.
    """
    gpus = [gpu["index"] for gpu in _gpus(plan.target)]
    return Fingerprint(
        host=host_digest(host.circumstances, replaced, gpus, checks_digest()),
        login=host.login,
        user_checks=_user_checks_digest(plan.settings),
    )


def _user_checks_digest(settings: StackSettings) -> str:
    """Digest `ort_model` and `ort_check` with who runs them, or return "" if none is set."""
    account = _account(settings)
    if not settings.model and not settings.check and not account:
        return ""
    hashes = {file.sha256: file.sha256 for file in model_files(settings)}
    models = [_model_record(model, hashes) for model in settings.model]
    command = settings.check.command if settings.check else None
    parts = (models, command, *sorted(_private_files(settings)), *account.items())
    if settings.check and not settings.check.gpu:
        parts += ("on the CPU",)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _gpus(target: Target) -> list[GpuRecord]:
    """List the GPUs to try. Of a GPU's MIG instances, which all run the same code, one is tried."""
    return [
        GpuRecord(index=g.index, name=g.name, uuid=g.uuid, instance=g.mig[0] if g.mig else g.uuid)
        for g in target.gpus
        if target.real
    ]
