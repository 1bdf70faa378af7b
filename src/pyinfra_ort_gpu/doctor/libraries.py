"""CUDA's and cuDNN's libraries that the build does not get, and why not."""

import re
from collections.abc import Iterator

from ..catalog.cuda import cudnn_objection
from ..model.findings import Finding, error, warning
from ..model.nvidia import BY_STEM, cudnn_wheel, stem
from ..model.stack import Spec
from ..support.versions import minor
from .case import Case
from .environment import Binary
from .loader import resolve, unusable
from .remedies import pip, put_first, reinstall, switch, system_install, take_away


def check_libraries(case: Case) -> Iterator[Finding]:
    assert case.build
    for name in unusable(case.libraries):
        if found := case.libraries[name]:
            message = (
                f"{name} cannot be loaded: {found.file.real} is empty, cut short or unreadable."
            )
            yield error(
                "library-missing", message, reinstall(case, found.file) or take_away(case, found)
            )
    if case.prelude:
        lines = " or ".join(f"`{line}`" for line in case.preludes if not unusable(case.after(line)))
        message = (
            f"{_listed(unusable(case.plain))} installed where the loader does not look, in Python "
            f"packages. Only a program that runs {lines} before its first session gets them; any "
            "other falls back to the CPU or fails."
        )
        yield warning("library-missing", message, put_first(_within_reach(case)[0]))
    elif any(case.plain[name] is None for name in unusable(case.plain)):
        yield _missing(case)
    runtime = _runtime(case)
    version = case.environment.version_of(runtime) if runtime else None
    if version and len(version.release) > 2 and minor(version) < case.build.cuda:
        message = f"ORT {case.build.version} was built with CUDA {case.build.cuda}, and gets "
        remedy = f"If it misbehaves, give it CUDA {case.build.cuda} or later."
        yield warning("cuda-older", f"{message}{minor(version)}.", remedy)


def cudnn_cuda_major(case: Case, file: Binary) -> int | None:
    """Return the CUDA that a cuDNN was built for, where its package tells."""
    if owners := case.environment.owners(file):
        named = re.search(r"-cu(\d+)$", owners[0].name)
        return int(named[1]) if named and len(owners) == 1 else None
    return next((c.cuda_major for c in case.host.cudnns if c.folder == file.folder), None)


def cudnn_requirement(case: Case) -> str:
    """Return the newest cuDNN wheel for this build that serves the host's GPUs."""
    build = case.build
    assert build
    project = cudnn_wheel(build.cuda.major)
    versions = [
        release.version
        for release in case.catalog.cudnn_wheels(build, case.host.arch)
        if (not case.host.glibc or release.glibc <= case.host.glibc)
        and not any(cudnn_objection(release.version, cc) for cc in case.target.capabilities)
    ]
    return f"{project}=={max(versions) if versions else f'{build.cudnn_major}.*'}"


def wheel_folder(case: Case, name: str) -> str:
    ort = case.environment.ort
    return f"{ort.site if ort else case.environment.site}/nvidia/{name}/lib"


def _missing(case: Case) -> Finding:
    build, torch = case.build, case.environment.torch
    assert build
    folders, absent = _within_reach(case)
    lines = [f"ORT {build.version} needs CUDA {build.cuda.major} and cuDNN {build.cudnn_major}."]
    others = {name: other for name in absent if (other := _other_major(case, name))}
    if plain := [name for name in absent if name not in others]:
        lines.append(f"{_listed(plain)} not installed.")
    for name, (soname, folder) in others.items():
        kind = "one for another CUDA" if soname == name else "another major"
        lines.append(f"In place of {name}, {kind} is installed: {folder}/{soname}.")
    if hidden := [n for n in unusable(case.plain) if n not in absent and not case.plain[n]]:
        where = ", ".join(folders)
        lines.append(f"{_listed(hidden)} installed where the loader does not look: {where}.")
    if torch and torch.cuda and others:
        lines.append(f"torch {torch.version} brings its own, for CUDA {torch.cuda}.")

    if case.redeploy:
        remedy = case.redeploy
    elif spec := _for_what_is_there(case, others):
        remedy = switch(case, spec)
    elif torch and torch.cuda and others and _would_break_torch(case, absent):
        remedy = (
            f"Install a torch for CUDA {build.cuda.major} and cuDNN {build.cudnn_major}, or give "
            "ONNX Runtime a stack of its own."
        )
    else:
        remedy = _supply(case, absent, folders)
    return error("library-missing", "\n".join(lines), remedy)


def _listed(names: list[str]) -> str:
    return f"{', '.join(names)} {'is' if len(names) == 1 else 'are'}"


def _runtime(case: Case) -> Binary | None:
    return next((f.file for n, f in case.libraries.items() if f and stem(n) == "libcudart"), None)


def _copies(case: Case) -> Iterator[tuple[str, str, Binary]]:
    """Yield the folder, name and file of each library that could be put to use."""
    for folder, listing in case.environment.search.folders.items():
        for name, file in listing.items():
            fits = file.machine == case.environment.program.machine and "/stubs/" not in file.real
            if fits and not (case.tegra and case.is_sbsa(file)):
                yield folder, name, file


def _within_reach(case: Case) -> tuple[list[str], list[str]]:
    """Return the folders to put on the path, and the libraries that would still be missing then."""
    assert case.build
    majors = (None, case.build.cuda.major)
    folders: list[str] = []
    while True:
        resolution = resolve(case.environment, case.build, folders)
        absent = [name for name in unusable(resolution) if not resolution[name]]
        holding = (
            folder
            for folder, name, file in _copies(case)
            if name in absent
            and folder not in folders
            and (stem(name) != "libcudnn" or cudnn_cuda_major(case, file) in majors)
        )
        if not (folder := next(holding, None)):
            return folders, absent
        folders.append(folder)


def _other_major(case: Case, name: str) -> tuple[str, str] | None:
    copies = ((other, folder) for folder, other, file in _copies(case) if other == file.soname)
    return next((copy for copy in copies if stem(copy[0]) == stem(name)), None)


def _for_what_is_there(case: Case, others: dict[str, tuple[str, str]]) -> Spec | None:
    """Find an ORT release for the CUDA that is there, which is the smaller download."""
    assert case.build
    majors = {stem(name): other.split(".")[2] for name, (other, _) in others.items()}
    cuda = majors.get("libcudart") or majors.get("libcublas")
    if not cuda and majors.get("libcudnn") in (None, str(case.build.cudnn_major)):
        return None
    cudnn = majors.get("libcudnn", "")
    return case.best(cuda or str(case.build.cuda.major), cudnn)


def _would_break_torch(case: Case, absent: list[str]) -> bool:
    """Say whether a new cuDNN wheel would overwrite torch's, as they all share one folder."""
    installed = any(
        each.name.startswith("nvidia-cudnn-cu") for each in case.environment.distributions
    )
    return installed and "libcudnn" in map(stem, absent)


def _supply(case: Case, absent: list[str], folders: list[str]) -> str:
    build = case.build
    assert build
    steps, wheels = [], []
    stems = {stem(name) for name in absent}
    if "libz" in stems:
        steps.append(system_install(case, "zlib1g", "zlib"))
    if case.tegra and stems - {"libz"}:
        steps.append(system_install(case, "nvidia-jetpack-runtime"))
    elif not case.tegra:
        if libraries := [BY_STEM[each] for each in sorted(stems) if each in BY_STEM]:
            extras = ",".join(sorted({library.extra for library in libraries}))
            wheels.append(f"cuda-toolkit[{extras}]=={_toolkit_minor(case)}.*")
            own = (wheel_folder(case, library.folder(build.cuda.major)) for library in libraries)
            folders = [*folders, *own]
        if "libcudnn" in stems:
            wheels.append(cudnn_requirement(case))
            folders = [*folders, wheel_folder(case, "cudnn")]
    steps += [pip(case, add=wheels)] if wheels else []
    steps += [put_first(folders)] if folders else []
    return " && ".join(steps) or f"Install the CUDA {build.cuda} toolkit, which has them."


def _toolkit_minor(case: Case) -> str:
    """Choose the CUDA minor to install: that of the runtime in use, if there is one."""
    assert case.build
    runtime = _runtime(case)
    version = case.environment.version_of(runtime) if runtime else None
    offered = sorted({minor(r.version) for r in case.catalog.cuda if r.arch == case.host.arch})
    if version and minor(version) in offered:
        return str(minor(version))
    spec = case.best(str(case.build.cuda.major))
    later = (str(version) for version in offered if version >= case.build.cuda)
    return (
        str(max(spec.cuda.version, case.build.cuda)) if spec else next(later, str(case.build.cuda))
    )
