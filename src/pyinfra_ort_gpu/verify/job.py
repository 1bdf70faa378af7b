"""What a verification is asked to check. Deploys, facts and doctor all ask in this one way."""

import hashlib
from collections.abc import Mapping

from ..model.host import Host
from ..model.stack import Artifact, Spec
from ..model.wheels import OrtBuild
from ..onhost.protocol import Checks, Gpu
from ..remote.agent import Agent, code_digest
from ..resolve import StackPlan, Target
from ..resolve.kernels import kernels_for
from ..settings import StackSettings
from ..support.local import sha256_file

_PATIENCE = {"native": 180, "jit": 1200}  # seconds; the driver takes minutes to compile PTX


def checks_for(
    settings: StackSettings, target: Target, build: OrtBuild | None, paths: Mapping[str, str]
) -> Checks:
    """Build checks that record no verdict. `paths` locates the `model_files` on the host."""
    kernels = kernels_for(build, target.capabilities) if build else "native"
    return {
        "gpus": _gpus(target),
        "model": next((paths[file.sha256] for file in model_files(settings)), None),
        "patience": settings.verify_timeout or _PATIENCE[kernels],
        "circumstances": "",
    }


def recorded_checks(
    agent: Agent, plan: StackPlan, spec: Spec, replaced: tuple[str, ...] = ()
) -> Checks:
    """Send the host the user's models, and ask that the verdict be recorded."""
    paths = {}
    if files := model_files(plan.settings):
        from ..remote.ship import ship

        paths = ship(agent, files)
    checks = checks_for(plan.settings, plan.target, spec.wheel.build, paths)
    return {**checks, "circumstances": circumstances(agent.host, plan, replaced)}


def model_files(settings: StackSettings) -> list[Artifact]:
    if not (path := settings.model):
        return []
    size = path.stat().st_size
    return [Artifact("model", "0", "model.onnx", sha256_file(path), size, path.as_uri())]


def circumstances(host: Host, plan: StackPlan, replaced: tuple[str, ...]) -> str:
    """Digest all that a verdict depends on. While this stays the same, the verdict stands."""
    models = [file.sha256 for file in model_files(plan.settings)]
    parts = (host.circumstances, replaced, _gpus(plan.target), models, code_digest())
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _gpus(target: Target) -> list[Gpu]:
    """List the GPUs to try. Of a GPU's MIG instances, which all run the same code, one is tried."""
    return [
        Gpu(index=g.index, name=g.name, uuid=g.uuid, instance=g.mig[0] if g.mig else g.uuid)
        for g in target.gpus
        if target.real
    ]
