"""Finds NVIDIA's wheels that are in a project's lock only because ONNX Runtime asked for them.

`onnxruntime-gpu[cuda,cudnn]` locks the CUDA of one release. Where the host needs another release,
or another CUDA, the stack chooses those wheels itself.
"""

from dataclasses import replace

from packaging.utils import canonicalize_name

from ..catalog.nvidia_wheels import TOOLKIT, cuda_projects
from ..catalog.uses import read_requirements
from ..model import nvidia
from ..model.findings import FindingError
from .application import ORT
from .choose.model import Application, ResolverInputs
from .online import OnlineResolver
from .packages.compile import solve
from .packages.query import PackageQuery
from .trial import is_unresolvable, run_trial

_EXTRAS = frozenset(
    name
    for major in nvidia.MAJORS
    for name in (TOOLKIT, nvidia.cudnn_wheel(major), *cuda_projects(major))
)


def without_ort_extras(application: Application, query: PackageQuery) -> PackageQuery:
    """Return the query without the NVIDIA wheels that only ONNX Runtime brought into the lock.

    A wheel stays if the project or another package needs it too. To find out which do, this
    resolves the requirements once without ONNX Runtime.
    """
    if not application.locked_ort:
        return query
    suspects = {_name(line) for line in query.requirements} & _EXTRAS
    if not suspects:
        return query
    pins = [line for line in query.requirements if _name(line) in suspects]
    others = [line for line in query.requirements if _name(line) not in suspects]
    # A lock's lines have no extras, so the project's own lines are needed to bring those in.
    declared = [line for line in application.declared if "[" in line or _name(line) in suspects]
    probe = replace(
        query,
        requirements=(*others, *declared),
        constraints=(*query.constraints, *pins),
        excludes=(*query.excludes, ORT),
    )
    unneeded = suspects - {package["name"] for package in solve(probe)}
    return replace(
        query,
        requirements=tuple(line for line in query.requirements if _name(line) not in unneeded),
        hashes=tuple(each for each in query.hashes if each[0] not in unneeded),
    )


def fits_as_locked(resolver: OnlineResolver, inputs: ResolverInputs, query: PackageQuery) -> bool:
    """Say whether the host can have the lock's ONNX Runtime with all of the lock's packages."""
    try:
        trial = run_trial(resolver, inputs, query)
    except FindingError as failure:
        if not is_unresolvable(failure):
            raise
        return False
    spec = trial.plan.spec
    return bool(trial.usable and spec and spec.wheel.build.version == inputs.application.locked_ort)


def _name(line: str) -> str:
    """Return the package that a line requires, or "" if the line is an option or a URL."""
    return next((canonicalize_name(each.name) for each in read_requirements([line])), "")
