"""cuDNN is many files that find each other at run time. With wrong ones it still gives answers."""

from collections.abc import Iterator

from ...catalog.cuda import cudnn_objection
from ...model.findings import Finding, error, warning
from ...model.nvidia import cudnn_libraries
from ..environment.case import Case
from ..environment.loader import Found, Resolution, unusable
from ..repair.sources import cudnn_cuda_major
from .remedies import REPAIR, reinstall, take_away


def check_cudnn(case: Case) -> Iterator[Finding]:
    build = case.build
    assert build
    name, *parts = cudnn_libraries(build.cudnn_major)
    main = case.libraries.get(name)
    if not main or not main.file.machine:
        return
    lacking = _lacking(case, main, parts)
    foreign = _foreign_parts(case, case.libraries, main)
    # A lone libcudnn in front of a whole cuDNN is a mixture, not a cuDNN with holes.
    if lacking and not (foreign and {*lacking} >= {*parts}):
        message = (
            f"The cuDNN in {main.file.folder} has no usable {', '.join(lacking)}. Convolutions "
            "then abort the process, raise, or give wrong numbers without any error."
        )
        yield error("cudnn-incomplete", message, reinstall(case, main.file))
    elif foreign:
        remedy = take_away(case, main) if _is_forced(case, main) else REPAIR
        yield error("cudnn-mixed", f"{_mixture(main, foreign)}.", remedy)
    else:
        yield from _mixed_by_preloading(case, name)
    if not unusable(case.libraries):  # otherwise the remedy may be another release
        yield from _right_kind(case, main)


def _lacking(case: Case, main: Found, parts: list[str]) -> list[str]:
    """List cuDNN's missing parts. Its package may name more parts than the catalogue does."""
    beside = case.environment.search.folders.get(main.file.folder, {})
    owners = case.environment.owners(main.file)
    listed = [path.rpartition("/")[2] for owner in owners[:1] for path in owner.files]
    ending = f".so.{main.file.soname.rpartition('.')[2]}"
    more = [n for n in (*listed, *beside) if n.startswith("libcudnn_") and n.endswith(ending)]
    whole = {n for name, file in beside.items() if file.machine for n in (name, file.soname)}
    return [part for part in dict.fromkeys([*parts, *more]) if part not in whole]


def _foreign_parts(case: Case, resolution: Resolution, main: Found) -> list[Found]:
    """List the parts that come from another folder and also from another release."""

    def release(found: Found) -> tuple[int, ...] | str:
        version = case.environment.version_of(found.file)
        return version.release[:3] if version else found.file.folder

    parts = (found for name, found in resolution.items() if found and name.startswith("libcudnn_"))
    return [p for p in parts if p.file.folder != main.file.folder and release(p) != release(main)]


def _mixture(main: Found, foreign: list[Found]) -> str:
    folders = ", ".join(sorted({part.file.folder for part in foreign}))
    return f"cuDNN is {main.file.real}, but {len(foreign)} of its parts come from {folders}"


def _is_forced(case: Case, main: Found) -> bool:
    return main.route == "preloaded" and bool(case.environment.variables.get("LD_PRELOAD"))


def _mixed_by_preloading(case: Case, name: str) -> Iterator[Finding]:
    """Warn if a prelude loads a wheel's main library, and the loader gives it foreign parts."""
    for prelude in case.preludes[:1]:
        resolution = case.after(prelude)
        main = resolution[name]
        if main and (foreign := _foreign_parts(case, resolution, main)):
            message = f"In a program that runs `{prelude}`, {_mixture(main, foreign)}."
            yield warning("cudnn-mixed", message, REPAIR)


def _right_kind(case: Case, main: Found) -> Iterator[Finding]:
    build, environment = case.build, case.environment
    assert build
    owners, torch = environment.owners(main.file), environment.torch
    built_for = cudnn_cuda_major(case, main.file)
    if len(owners) > 1:
        message = f"{' and '.join(map(str, owners))} have overwritten each other's files."
        yield warning("cudnn-mixed", message, REPAIR)
    elif built_for and built_for != build.cuda.major:
        message = (
            f"{main.file.real} is built for CUDA {built_for}, and ORT {build.version} for CUDA "
            f"{build.cuda.major}."
        )
        yield error("cudnn-mixed", message, REPAIR)
    elif torch and torch.cuda and torch.cuda.major != build.cuda.major:
        message = (
            f"torch {torch.version} is built for CUDA {torch.cuda}, and ORT {build.version} for "
            f"CUDA {build.cuda}. In a process with both, the first cuDNN to load may serve both."
        )
        yield warning("cudnn-mixed", message, REPAIR)
    version = environment.version_of(main.file)
    for capability in case.target.capabilities if version and not case.host.jetson else ():
        if version and (objection := cudnn_objection(version, capability)):
            message = f"cuDNN {version} cannot serve compute capability {capability}: {objection}."
            yield error("cudnn-unsupported-gpu", message, REPAIR)
