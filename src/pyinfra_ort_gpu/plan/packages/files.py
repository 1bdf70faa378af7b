"""The files of one stack."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.metadata import version

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ...catalog.cuda import defects
from ...catalog.index import list_files
from ...model import nvidia
from ...model.findings import FindingError, error
from ...model.stack import Artifact, Lock, Spec
from ...support.downloads import fetch
from ...support.local import sha256_file
from ..choose.model import Application, Brought
from ..project.model import ORT_NAMES, bad
from .compile import Kind, Question, address, pin
from .hashes import check_file, check_ort_hash, listed_for_ort, needs_content, unhashed
from .uv import with_any_login


def cuda_projects(major: int) -> tuple[str, ...]:
    return tuple(library.wheel(major) for library in nvidia.core_components(major))


def application_question(application: Application, kind: Kind, index: str | None) -> Question:
    """Ask for the application's packages, without the CPU wheel that would overwrite ours."""
    return Question(
        kind,
        index,
        application.lines,
        application.constraints,
        excludes=("onnxruntime",),
        sources=bool(application.lines),
        config=application.config,
        # `_check_ort` sees to ONNX Runtime, whose release this question does not decide.
        hashes=tuple(each for each in application.hashes if each[0] not in ORT_NAMES),
        require_hashes=application.require_hashes,
        from_lock=application.from_lock,
    )


def stack_question(
    spec: Spec,
    question: Question,
    brought: Brought | None,
    ort_url: str | None,
    by_hand: Mapping[str, str],
) -> Question:
    """Add the stack's packages to the application's. `ort_url` is a wheel that no index has."""
    build, major = spec.wheel.build, spec.cuda.version.major
    own = [f"onnxruntime-gpu @ {ort_url}" if ort_url else f"onnxruntime-gpu=={build.version}"]
    excludes = question.excludes
    used = [nvidia.BY_STEM[nvidia.stem(soname)] for soname in spec.cuda.libraries]
    further = {each.extra: each.wheel(major) for each in used if each not in nvidia.CORE}
    if spec.cuda.source != "wheels":
        unwanted = {*cuda_projects(major), "cuda-toolkit"}  # cuDNN's wheel asks for them
        if spec.cuda.source == "packages" and nvidia.RTC in used:
            # Kernels that are compiled at run time include the headers in this wheel.
            own.append(f"{nvidia.RUNTIME.wheel(major)}=={spec.cuda.version}.*")
            unwanted.remove(nvidia.RUNTIME.wheel(major))
        excludes += tuple(sorted(unwanted))
    elif brought and brought.cuda:
        own += cuda_projects(major)  # in the versions that the application pins
        if lacking := [extra for extra, name in further.items() if name not in brought.wheels]:
            own.append(f"cuda-toolkit[{','.join(lacking)}]=={spec.cuda.version}.*")
    else:
        release = spec.cuda.release or spec.cuda.version
        parts = {each.extra: each.wheel(major) for each in nvidia.core_components(major)} | further
        pinned = dict(brought.pins if brought else ())  # these keep the application's versions
        extras = ",".join(extra for extra, name in parts.items() if name not in pinned)
        own.append(f"cuda-toolkit[{extras}]=={release}.*")
        if major >= 12:  # some releases of cuda-toolkit let this one float to a later minor
            own.append(f"{nvidia.JIT_LINK.wheel(major)}=={spec.cuda.version}.*")
    if not spec.cudnn.folder:
        own.append(f"{nvidia.cudnn_wheel(major)}=={spec.cudnn.version}")
    own += [f"{name}=={number}" for name, number in by_hand.items()]
    constraints = tuple(defect.constraint for defect in defects(build) if defect.constraint)
    return replace(
        question,
        requirements=(*question.requirements, *own),
        constraints=question.constraints + constraints,
        require_hashes=False,  # the application does not list what the stack adds
        excludes=tuple(name for name in excludes if name != "onnxruntime-gpu"),
    )


def lock_stack(
    spec: Spec, question: Question, application: Application, by_hand: Iterable[str]
) -> Lock:
    packages = pin(question)
    _check_ort(packages, spec, question, application)
    return Lock(packages, installer(question), tuple(by_hand))


def installer(question: Question) -> Artifact:
    ours = Version(version("uv"))
    requirement = f"uv~={ours.major}.{ours.minor}.0"
    kind = replace(question.kind, python=Version("3.12"))  # it is a program; any Python unpacks it
    return pin(Question(kind, question.index, (requirement,), preferred=(("uv", str(ours)),)))[0]


def _check_ort(
    packages: tuple[Artifact, ...], spec: Spec, question: Question, application: Application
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
        check_file(fetch(address(wheel, question), wheel.sha256, wheel.filename), listed)

    if application.require_hashes and application.pins:
        needed = {canonicalize_name(Requirement(line).name) for line in spec.wheel.build.requires}
        needed -= {name for name, _ in application.hashes}
        # NVIDIA's wheels are the stack's own choice.
        lacking = [
            p.name for p in packages if p.name in needed and not p.name.startswith("nvidia-")
        ]
        if lacking:
            raise unhashed(lacking)
