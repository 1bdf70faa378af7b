"""The controller's cache of builds, keyed by everything that affects the wheel."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..catalog.cuda import defects
from ..catalog.nvidia_wheels import cudnn_requirement
from ..model import nvidia
from ..model.findings import Finding, FindingError, error
from ..model.host import Host
from ..model.manifest import recipe_to_json
from ..model.stack import Artifact, Lock, Spec
from ..model.wheels import Wheel, wheel_python
from ..plan.choose.kernels import architecture, code_for
from ..plan.choose.model import StackPlan
from ..plan.locks.lockfiles import system_of
from ..plan.packages import wheels
from ..plan.packages.archives import artifact
from ..plan.packages.c_api import tag_archive
from ..plan.packages.files import installer
from ..plan.packages.pin import pin
from ..plan.packages.query import HostKind, PackageQuery
from ..support.downloads import fetch
from ..support.local import cache_dir, cached_folder, sha256_file
from ..support.once import once
from .inputs import packed
from .releases import build_requirements, repairs

# Raise it when onhost/build makes a different wheel from the same inputs.
_PROCEDURE = 1


@dataclass
class SharedBuild:
    """What the hosts of one run tell each other about a build that they all need."""

    expected: set[str] = field(default_factory=set)  # hosts that will ask for it
    declined: set[str] = field(default_factory=set)  # hosts that cannot make it
    failure: Finding | None = None  # a failure that any other host would meet too


@once
def shared_build(key: str) -> SharedBuild:
    """Return this run's one `SharedBuild` for a build key."""
    return SharedBuild()


def build_key(host: Host, plan: StackPlan) -> str:
    """Return a digest of everything that affects the wheel. Hosts with the same one share a build.

    The distribution's name takes the place of the versions of its compiler and libraries.
    """
    spec = plan.spec
    source = plan.settings.build_source
    assert spec
    assert spec.wheel.recipe
    version = spec.wheel.build.version
    local_source_hash = source and source.version and packed(source.location).parent.name
    parts = [
        _PROCEDURE,
        [version, repairs(version), local_source_hash],
        recipe_to_json(replace(spec.wheel.recipe, source_digest="")),  # the archive's hash is above
        [system_of(host), host.glibc, spec.python.version, spec.cudnn.version],
        spec.tensorrt and spec.tensorrt.releases,
    ]
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:20]


def build_folder(key: str) -> Path:
    """Return the controller's folder for a build's lock and notes."""
    return cache_dir() / "builds" / key


def cached_build(host: Host, plan: StackPlan) -> Wheel | None:
    """Return the wheel that an earlier build made for this plan, if the cache has it intact."""
    with suppress(OSError, ValueError):
        sha256, filename = (build_folder(build_key(host, plan)) / "wheel").read_text().split()
        path = cached_folder(sha256) / filename
        if sha256_file(path) == sha256:
            return _as_built(plan, path)
    return None


def accept_build(host: Host, plan: StackPlan, path: Path, log: str) -> None:
    """Cache a new wheel. Raise FindingError if its GPU code or versions differ from the plan's."""
    spec = plan.spec
    assert spec
    build = _as_built(plan, path).build
    requested = spec.wheel.build
    problems = [
        f"has no code for sm_{architecture(cc)}, only for {', '.join(build.sass) or 'PTX'}"
        for cc in plan.target.capabilities
        if code_for(build.sass, (), cc, host.jetson is not None) != "native"
    ]
    code = "no-kernel-image" if problems else "build-failed"
    pairs = {
        "release": (build.version, requested.version),
        "Python": (wheel_python(path.name), spec.python.version),
        "CUDA": (build.cuda.major, requested.cuda.major),
        "cuDNN": (build.cudnn_major, requested.cudnn_major),
        "TensorRT": (requested.tensorrt_major and build.tensorrt_major, requested.tensorrt_major),
    }
    problems += [
        f"is for {part} {got}, not {wanted}"
        for part, (got, wanted) in pairs.items()
        if got != wanted
    ]
    if problems:
        message = (
            f"The wheel that {host.name} built {'; and '.join(problems)}. No host installs it."
        )
        remedy = f"See in {log} what overruled the flags. Fix the source or ort_build_options."
        raise FindingError(error(code, message, remedy))
    kept = fetch(path, sha256_file(path))
    (build_folder(build_key(host, plan)) / "wheel").write_text(f"{kept.parent.name} {kept.name}\n")


def _as_built(plan: StackPlan, path: Path) -> Wheel:
    """Return the plan's wheel, described by what the built file really holds."""
    assert plan.spec
    wheel = plan.spec.wheel
    build = wheels.measured(path)
    if wheel.recipe and build.cuda.major == wheel.recipe.cuda.major:  # not all record their minor
        build = replace(build, cuda=wheel.recipe.cuda)
    return replace(wheel, build=build, measured=True)


def source_archive(plan: StackPlan, mirror: str | None) -> Artifact | None:
    """Return the source to send to the host, or None if the host is to clone the tag."""
    assert plan.spec
    source = plan.settings.build_source
    version = plan.spec.wheel.build.version
    if source and source.version:
        return artifact("onnxruntime-source", version, packed(source.location))
    if mirror and not source:
        return artifact("onnxruntime-source", version, tag_archive(version, mirror))
    return None


def build_tools(host: Host, spec: Spec, index: str | None) -> Lock:
    """Pin the Python packages that the build runs with: CMake, Ninja, and cuDNN's headers."""
    version = spec.wheel.build.version
    major = spec.wheel.build.cuda.major
    needs = build_requirements(version, host.arch)
    assert needs
    assert host.glibc
    requirements = [
        f"cmake>={needs.cmake},<4",  # CMake 4 refuses some of the dependencies
        *("ninja", "numpy", "packaging", "setuptools", "wheel"),
        *(defect.constraint for defect in defects(spec.wheel.build) if defect.constraint),
    ]
    if not spec.cudnn.folder:
        requirements.append(cudnn_requirement(major, spec.cudnn.version))
    libraries = (nvidia.BLAS.wheel(major), nvidia.RTC.wheel(major))
    kind = HostKind(spec.python.version, host.arch, host.glibc)
    question = PackageQuery(kind, index, tuple(requirements), excludes=libraries)
    return Lock(pin(question), installer(question))
