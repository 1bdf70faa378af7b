"""Installs a stack's TensorRT from NVIDIA's or JetPack's packages."""

from __future__ import annotations

from ..findings import FindingError, error
from ..resolve import StackPlan
from ..resolve.extras import tensorrt_packages, tensorrt_sonames
from ..resolve.system_packages import as_locked
from .agent import Agent
from .system import install_packages

# By host and package: the version that a stack of this run has, and that stack's name.
_claims: dict[tuple[str, str], tuple[str, str]] = {}


def provide_tensorrt(agent: Agent, plan: StackPlan) -> None:
    spec, host = plan.spec, agent.host
    assert spec
    if not spec.tensorrt or not (packages := as_locked(tensorrt_packages(spec), plan)):
        return
    first = packages[0]
    version, owner = _claims.setdefault((host.name, first.name), (first.version, plan.name))
    if version != first.version and owner != plan.name:
        message = f"Stack {plan.name} needs {first.name} {first.version}, and {owner} {version}."
        remedy = "A host can hold only one: give both the same CUDA major and ort_tensorrt."
        raise FindingError(error("cuda-unavailable", message, remedy))
    folder, sonames = spec.tensorrt.folder, tensorrt_sonames(spec)
    there = any(t.folder == folder and t.libraries >= {*sonames} for t in host.tensorrts)
    if not (there and spec.tensorrt.source == "jetpack"):
        for note in install_packages(agent, packages, [f"{folder}/{name}" for name in sonames]):
            agent.remote.log(note)
