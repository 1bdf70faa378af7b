"""What a verification is asked to check. Deploys, facts and doctor all ask in this one way."""

import hashlib
import stat
from collections.abc import Mapping
from pathlib import Path

from ...model.host import Host
from ...model.stack import Artifact, InstalledStack, Spec
from ...model.wheels import OrtBuild
from ...onhost.checks import protocol
from ...onhost.checks.protocol import Checks, GpuRecord
from ...onhost.checks.sections import host_circumstances
from ...plan.choose.kernels import kernels_for
from ...plan.choose.model import StackPlan, Target
from ...plan.origin import lacks_settings
from ...remote.agent import Agent, code_digest
from ...settings import HostSettings, StackSettings
from ...settings.models import UserModel
from ...support.local import sha256_file

_PATIENCE = {"native": 180, "jit": 1200}  # seconds; the driver takes minutes to compile PTX


def checks_for(
    settings: StackSettings, target: Target, build: OrtBuild | None, paths: Mapping[str, str]
) -> Checks:
    """Build checks that record no verdict. `paths` locates the `model_files` on the host."""
    kernels = kernels_for(build, target.capabilities) if build else "native"
    return {
        "gpus": _gpus(target),
        "models": [_sent(model, paths) for model in settings.model],
        "command": settings.check,
        "content": True,
        "patience": settings.verify_timeout or _PATIENCE[kernels],
        "circumstances": "",
        "partial": False,
    }


def recorded_checks(
    agent: Agent,
    plan: StackPlan,
    spec: Spec,
    replaced: tuple[str, ...] = (),
    content: bool = False,
    trust_sent: bool = False,
) -> Checks:
    """Send the host the user's models, and ask that the verdict be recorded.

    Comparing the files' `content` with their hashes takes seconds, so the main job does not.
    For the same reason, `trust_sent` takes the models that the host already has to be undamaged.
    A generation that passes keeps the checks for `ort-verify`.
    """
    paths = {}
    if files := model_files(plan.settings):
        from ...remote.ship import ship

        paths = ship(agent, files, lasting=True, trust_sent=trust_sent)
    checks = checks_for(plan.settings, plan.target, spec.wheel.build, paths)
    return {
        **checks,
        "circumstances": circumstances(agent.host, plan, replaced),
        "content": content,
        "standing": {
            "save": "passed",
            "gpus": list(plan.settings.gpus),
            "private": sorted(paths[digest] for digest in _private_files(plan.settings)),
        },
    }


def model_files(settings: StackSettings) -> list[Artifact]:
    """List the files of the user's models that the controller must send."""
    files = []
    for model in settings.model:
        files += [_file(model.path, "model.onnx")] if model.path else []
        files += [
            _file(model.path.parent / name, "weights") for name in model.weights if model.path
        ]
        files += [_file(model.inputs, "inputs.npz")] if model.inputs else []
    return list({file.sha256: file for file in files}.values())


def _private_files(settings: StackSettings) -> set[str]:
    """Return the hashes of the model files that not every user of the controller may read."""
    paths = [model.inputs for model in settings.model if model.inputs]
    for model in settings.model:
        if model.path:
            paths += [model.path, *(model.path.parent / name for name in model.weights)]
    return {sha256_file(path) for path in paths if not path.stat().st_mode & stat.S_IROTH}


def _file(path: Path, role: str) -> Artifact:
    """A host keeps one copy of each content, so a file is named by its role and not as it was."""
    return Artifact("model", "0", role, sha256_file(path), path.stat().st_size, path.as_uri())


def _sent(model: UserModel, paths: Mapping[str, str]) -> protocol.ModelRecord:
    path = model.path
    return {
        "name": model.name,
        "path": paths[sha256_file(path)] if path else model.host_path or "",
        "weights": {n: paths[sha256_file(path.parent / n)] for n in model.weights if path},
        "inputs": paths[sha256_file(model.inputs)] if model.inputs else None,
        "tolerance": model.tolerance,
        "min_speedup": model.min_speedup,
    }


def circumstances(host: Host, plan: StackPlan, replaced: tuple[str, ...]) -> str:
    """Digest all that a verdict depends on. While this stays the same, the verdict stands.

    It reads "host.login", and "+own" follows if the user has checks. `ort-verify` works out the
    first part by itself, and repeats the others as the last deploy gave them.
    """
    hashes = {file.sha256: file.sha256 for file in model_files(plan.settings)}
    models = [_sent(model, hashes) for model in plan.settings.model]
    own = models, plan.settings.check, *sorted(_private_files(plan.settings))
    gpus = (gpu["index"] for gpu in _gpus(plan.target))
    machine = host_circumstances(host.circumstances, replaced, gpus, code_digest())
    general = f"{machine}.{host.login}"
    return f"{general}+{hashlib.sha256(repr(own).encode()).hexdigest()}" if any(own) else general


def with_unseen_checks(now: str, installed: InstalledStack, settings: HostSettings) -> str:
    """Take the user's checks from the last verdict, if a deploy file's keywords may give them."""
    own = installed.verdict and str(installed.verdict.circumstances).partition("+")[2]
    unseen = own and lacks_settings(installed, settings)
    return f"{now.partition('+')[0]}+{own}" if unseen else now


def _gpus(target: Target) -> list[GpuRecord]:
    """List the GPUs to try. Of a GPU's MIG instances, which all run the same code, one is tried."""
    return [
        GpuRecord(index=g.index, name=g.name, uuid=g.uuid, instance=g.mig[0] if g.mig else g.uuid)
        for g in target.gpus
        if target.real
    ]
