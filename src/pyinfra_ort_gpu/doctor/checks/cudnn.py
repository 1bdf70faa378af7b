"""Checks cuDNN. With missing or mixed sub-libraries, it can give wrong results and no error."""

from collections.abc import Iterator

from ...catalog.cuda import cudnn_objection
from ...model.findings import Finding, error, warning
from ...model.nvidia import cudnn_libraries
from ..environment.case import Case
from ..environment.loader import Found, Resolution, unusable
from ..environment.model import folder_of, is_intact
from ..repair.sources import cudnn_cuda_major
from .remedies import REPAIR, hide_from_loader, reinstall


def check_cudnn(case: Case) -> Iterator[Finding]:
    """Check that the cuDNN which ORT gets is complete, of one release, and right for the GPU."""
    build = case.build
    assert build
    name, *parts = cudnn_libraries(build.cudnn_major)
    main = case.libraries.get(name)
    if not main or not is_intact(main.file):
        return
    missing = _missing_parts(case, main, parts)
    foreign = _foreign_parts(case, case.libraries, main)
    # A lone libcudnn that is found before a complete cuDNN is reported as mixed, not incomplete.
    if missing and not (foreign and {*missing} >= {*parts}):
        message = (
            f"The cuDNN in {folder_of(main.file)} has no usable {', '.join(missing)}. Convolutions "
            "then abort the process, raise, or give wrong numbers without any error."
        )
        yield error("cudnn-incomplete", message, reinstall(case, main.file))
    elif foreign:
        remedy = hide_from_loader(case, main) if _is_forced(case, main) else REPAIR
        yield error("cudnn-mixed", f"{_mixture(main, foreign)}.", remedy)
    else:
        yield from _mixed_by_preloading(case, name)
    if not unusable(case.libraries):  # otherwise the remedy may be another release
        yield from _right_kind(case, main)


def _missing_parts(case: Case, main: Found, parts: list[str]) -> list[str]:
    """List cuDNN's missing or damaged sub-libraries, including any that only its wheel names."""
    beside = case.environment.folders.get(folder_of(main.file), {})
    owners = case.environment.owners(main.file)
    listed = [path.rpartition("/")[2] for owner in owners[:1] for path in owner.record["files"]]
    ending = f".so.{main.file.get('soname', '').rpartition('.')[2]}"
    more = [n for n in (*listed, *beside) if n.startswith("libcudnn_") and n.endswith(ending)]
    intact = {
        n
        for name, file in beside.items()
        if is_intact(file)
        for n in (name, file.get("soname", ""))
    }
    return [part for part in dict.fromkeys([*parts, *more]) if part not in intact]


def _foreign_parts(case: Case, resolution: Resolution, main: Found) -> list[Found]:
    """List the sub-libraries that come from another folder and release than libcudnn itself."""

    def release(found: Found) -> tuple[int, ...] | str:
        version = case.environment.version_of(found.file)
        return version.release[:3] if version else folder_of(found.file)

    parts = (found for name, found in resolution.items() if found and name.startswith("libcudnn_"))
    return [
        p
        for p in parts
        if folder_of(p.file) != folder_of(main.file) and release(p) != release(main)
    ]


def _mixture(main: Found, foreign: list[Found]) -> str:
    folders = ", ".join(sorted({folder_of(part.file) for part in foreign}))
    return (
        f"cuDNN is {main.file['real']}, but {len(foreign)} of its sub-libraries come from {folders}"
    )


def _is_forced(case: Case, main: Found) -> bool:
    """Return whether LD_PRELOAD is what loads this cuDNN."""
    return main.route == "preloaded" and bool(
        case.environment.record["variables"].get("LD_PRELOAD")
    )


def _mixed_by_preloading(case: Case, name: str) -> Iterator[Finding]:
    """Warn if preloading a wheel's libcudnn would combine it with another cuDNN's sub-libraries."""
    for prelude in case.preludes[:1]:
        resolution = case.after(prelude)
        main = resolution[name]
        foreign = _foreign_parts(case, resolution, main) if main else []
        if main and foreign:
            message = f"In a program that runs `{prelude}`, {_mixture(main, foreign)}."
            yield warning("cudnn-mixed", message, REPAIR)


def _right_kind(case: Case, main: Found) -> Iterator[Finding]:
    """Check that this cuDNN is built for ORT's CUDA major, and supports the GPUs."""
    build = case.build
    environment = case.environment
    assert build
    owners = environment.owners(main.file)
    torch_cuda = environment.torch_cuda
    built_for = cudnn_cuda_major(case, main.file)
    if len(owners) > 1:
        message = f"{' and '.join(map(str, owners))} have overwritten each other's files."
        yield warning("cudnn-mixed", message, REPAIR)
    elif built_for and built_for != build.cuda.major:
        message = (
            f"{main.file['real']} is built for CUDA {built_for}, and ORT {build.version} for CUDA "
            f"{build.cuda.major}."
        )
        yield error("cudnn-mixed", message, REPAIR)
    elif torch_cuda and torch_cuda.major != build.cuda.major:
        message = (
            f"torch {environment.torch_version} is built for CUDA {torch_cuda}, and ORT "
            f"{build.version} for CUDA {build.cuda}. In a process that imports both, they may "
            "share whichever cuDNN loads first."
        )
        yield warning("cudnn-mixed", message, REPAIR)
    version = environment.version_of(main.file)
    if not version or case.host.jetson:
        return
    for capability in case.target.capabilities:
        reason = cudnn_objection(version, capability)
        if reason:
            message = f"cuDNN {version} does not support compute capability {capability}: {reason}."
            yield error("cudnn-unsupported-gpu", message, REPAIR)
