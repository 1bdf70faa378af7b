"""Pins every file of a stack: the application's packages, ONNX Runtime, NVIDIA's wheels and uv."""

import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.metadata import version

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ...catalog.cuda import defects
from ...catalog.index import list_files
from ...catalog.logins import with_any_login
from ...catalog.nvidia_wheels import for_stack
from ...model.findings import FindingError, error
from ...model.host import Host
from ...model.stack import Artifact, Lock, Spec
from ...support.downloads import fetch
from ...support.local import sha256_file
from ..choose.model import Application, NvidiaDependencies, StackPlan
from ..project.files import bad
from ..project.model import ORT_NAMES
from ..project.tables import uv_settings
from .hashes import check_file, check_ort_hash, listed_for_ort, needs_content, unhashed
from .pin import pin
from .query import HostKind, PackageQuery


def application_query(application: Application, kind: HostKind, index: str | None) -> PackageQuery:
    """Return the query for the application's packages alone.

    It excludes the CPU package `onnxruntime`, whose files would overwrite the GPU package's. It
    also excludes nvidia-pyindex, which has no code to run: building it adds NVIDIA's index to every
    pip.conf of the machine.
    """
    return PackageQuery(
        kind,
        index,
        application.lines,
        application.constraints,
        excludes=("onnxruntime", "nvidia-pyindex"),
        sources=bool(application.lines),
        config=application.config,
        # This query does not decide ONNX Runtime's release, so `_check_ort` checks its hashes.
        hashes=tuple(each for each in application.hashes if each[0] not in ORT_NAMES),
        require_hashes=application.require_hashes,
        from_lock=application.from_lock,
        sources_locked=application.sources_locked,
        locked_wheels=application.locked_wheels,
    )


def stack_query(
    spec: Spec,
    query: PackageQuery,
    dependencies: NvidiaDependencies | None,
    ort_url: str | None,
    by_hand: Mapping[str, str],
) -> PackageQuery:
    """Return the application's query with ONNX Runtime and NVIDIA's wheels added.

    `ort_url` is the address of ONNX Runtime's wheel, if it does not come from the index. `by_hand`
    has the names and versions of packages that were installed by hand and are to be kept.
    """
    build = spec.wheel.build
    required = dependencies.wheels if dependencies and dependencies.cuda else None
    pinned = dict(dependencies.pins if dependencies else ())
    nvidia = for_stack(spec.cuda, spec.cudnn, required, pinned)
    own = [f"onnxruntime-gpu @ {ort_url}" if ort_url else f"onnxruntime-gpu=={build.version}"]
    own += nvidia.requirements
    own += [f"{name}=={number}" for name, number in by_hand.items()]
    constraints = tuple(defect.constraint for defect in defects(build) if defect.constraint)
    excludes = (*query.excludes, *nvidia.excluded)
    return replace(
        query,
        requirements=(*query.requirements, *own),
        constraints=query.constraints + constraints,
        require_hashes=False,  # the application does not list what the stack adds
        excludes=tuple(name for name in excludes if name != "onnxruntime-gpu"),
    )


def lock_stack(
    spec: Spec, query: PackageQuery, application: Application, by_hand: Iterable[str]
) -> Lock:
    """Resolve a stack's query, check ONNX Runtime's wheel, and return all the pinned files."""
    packages = pin(query)
    _check_ort(packages, spec, query, application)
    return Lock(packages, installer(query), tuple(by_hand)).with_own(application.own_files)


def build_tools(host: Host, plan: StackPlan, known: tuple[Artifact, ...]) -> tuple[Artifact, ...]:
    """Pin what builds the application's own packages, so that a bundle can do that offline.

    The `known` tools stay if they are still enough.
    """
    application = plan.application
    python = Version(f"3.{sys.version_info.minor}")
    versions = {(tool.name, tool.version) for tool in known}

    def is_known(line: str) -> bool:
        wanted = Requirement(line)
        if wanted.marker and not wanted.marker.evaluate():
            return True
        return any(
            n == canonicalize_name(wanted.name) and v in wanted.specifier for n, v in versions
        )

    if known and all(is_known(line) for lines in application.build_requires for line in lines):
        return known if application.build_requires else ()
    assert host.glibc
    options = tuple(line for line in application.lines if line.startswith("-"))
    settings = uv_settings(application.config)
    config = tomli_w.dumps({"tool": {"uv": {"workspace": {}, "index": settings.get("index", [])}}})
    query = PackageQuery(
        HostKind(python, host.arch, host.glibc), plan.settings.index_url, (), config=config
    )
    tools: list[Artifact] = []
    for lines in filter(None, application.build_requires):
        # uv has its own backend built in, so an index need not have that one.
        needed = [line for line in lines if not re.match(r"uv[-_]build\b", line)]
        tools += pin(replace(query, requirements=(*options, *needed))) if needed else ()
    return tuple(dict.fromkeys(tools))


def installer(query: PackageQuery) -> Artifact:
    """Return the wheel of uv that a host installs with, in the controller's version if it can."""
    ours = Version(version("uv"))
    requirement = f"uv~={ours.major}.{ours.minor}.0"
    kind = replace(query.kind, python=Version("3.12"))  # it is a program; any Python unpacks it
    preferred = (("uv", str(ours)),)
    return pin(PackageQuery(kind, query.index, (requirement,), preferred=preferred))[0]


def _check_ort(
    packages: tuple[Artifact, ...], spec: Spec, query: PackageQuery, application: Application
) -> None:
    """Refuse a wheel of ONNX Runtime that is not the one measured, or not the one asked for."""
    wheel = next(package for package in packages if package.name == "onnxruntime-gpu")
    if wheel.sha256 != spec.wheel.build.files[0].sha256:
        message = f"The index's {wheel.filename} is not the file that was measured."
        remedy = "Name that index in ort_index_url, so that its wheel is inspected."
        raise FindingError(error("download-failed", message, remedy))

    if application.ort_index and spec.wheel.source == "index":
        index = with_any_login(application.ort_index, (), application.config)
        offered = [f for f in list_files(wheel.name, index) if f.filename == wheel.filename]
        if not any((f.sha256 or sha256_file(fetch(f.url, None))) == wheel.sha256 for f in offered):
            raise bad(
                f"The project takes onnxruntime-gpu from {index}, and the {wheel.filename} "
                "that this host would get is not from there.",
                "Name that index in ort_index_url or its wheel in ort_wheel, or remove the source.",
            )

    listed = listed_for_ort(application, spec.wheel)
    check_ort_hash(application, spec.wheel)
    if needs_content(listed, wheel.sha256):
        check_file(fetch(query.with_login(wheel.url), wheel.sha256, wheel.filename), listed)

    if application.require_hashes and application.pins:
        needed = {canonicalize_name(Requirement(line).name) for line in spec.wheel.build.requires}
        needed -= {name for name, _ in application.hashes}
        # NVIDIA's wheels are the stack's own choice.
        names = [package.name for package in packages]
        missing = [name for name in names if name in needed and not name.startswith("nvidia-")]
        if missing:
            raise unhashed(missing)
