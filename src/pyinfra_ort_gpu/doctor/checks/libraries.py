"""Checks that the loader finds the CUDA and cuDNN libraries that ONNX Runtime needs."""

from collections.abc import Iterator
from posixpath import basename, dirname

from ...model.findings import Finding, error, warning
from ...model.nvidia import stem
from ...support.versions import minor
from ..environment.case import Case
from ..environment.loader import resolve, unusable
from ..environment.model import Binary, folder_of
from ..repair.sources import cudnn_cuda_major
from .remedies import REPAIR, reinstall, system_install


def check_libraries(case: Case) -> Iterator[Finding]:
    """Report the libraries that are missing, damaged, corrupt or older than ORT was built with."""
    assert case.build
    for name in unusable(case.libraries):
        found = case.libraries[name]
        if found:
            message = (
                f"{name} cannot be loaded: {found.file['real']} is empty, cut short or unreadable."
            )
            yield error("library-missing", message, reinstall(case, found.file))
    for wheel in (each for each in case.environment.distributions if each.is_nvidias):
        paths = {f"{wheel.record['site']}/{path}" for path in wheel.record["corrupt"]}
        used = {folder_of(found.file) for found in case.libraries.values() if found}
        names = sorted(basename(path) for path in paths if dirname(path) in used)
        if names:
            message = (
                f"In {wheel}, the content of {', '.join(names)} does not match its recorded hash."
            )
            yield error("library-corrupt", message, REPAIR)
    if case.prelude:
        lines = " or ".join(f"`{line}`" for line in case.preludes if not unusable(case.after(line)))
        message = (
            f"{listed(unusable(case.plain))} installed where the loader does not look, in Python "
            f"packages. Only a program that runs {lines} before its first session gets them; any "
            "other falls back to the CPU or fails."
        )
        yield warning("library-missing", message, REPAIR)
    elif any(case.plain[name] is None for name in unusable(case.plain)):
        yield _missing(case)
    runtime = _runtime(case)
    version = case.environment.version_of(runtime) if runtime else None
    if version and len(version.release) > 2 and minor(version) < case.build.cuda:
        message = f"ORT {case.build.version} was built with CUDA {case.build.cuda}, and gets "
        remedy = f"If it misbehaves, give it CUDA {case.build.cuda} or later."
        yield warning("cuda-older", f"{message}{minor(version)}.", remedy)


def _missing(case: Case) -> Finding:
    """Describe the libraries that are not found: absent, of another major, or off the path."""
    build = case.build
    environment = case.environment
    assert build
    folders, absent = _search_everywhere(case)
    lines = [f"ORT {build.version} needs CUDA {build.cuda.major} and cuDNN {build.cudnn_major}."]
    copies = {name: _other_major(case, name) for name in absent}
    others = {name: copy for name, copy in copies.items() if copy}
    not_installed = [name for name in absent if name not in others]
    if not_installed:
        lines.append(f"{listed(not_installed)} not installed.")
    for name, (soname, folder) in others.items():
        kind = "one for another CUDA" if soname == name else "another major"
        lines.append(f"In place of {name}, {kind} is installed: {folder}/{soname}.")
    hidden = [name for name in unusable(case.plain) if name not in absent and not case.plain[name]]
    if hidden:
        where = ", ".join(folders)
        lines.append(f"{listed(hidden)} installed where the loader does not look: {where}.")
    if environment.torch_cuda and others:
        torch = f"torch {environment.torch_version}"
        lines.append(f"{torch} installs its own libraries, for CUDA {environment.torch_cuda}.")

    remedy = REPAIR
    if "libz" in map(stem, absent):
        remedy = system_install(case, deb="zlib1g", rpm="zlib")
    elif case.tegra and absent and not others:
        remedy = system_install(case, deb="nvidia-jetpack-runtime")
    return error("library-missing", "\n".join(lines), remedy)


def listed(names: list[str]) -> str:
    """Start a sentence about these names.

    >>> listed(["libcublas.so.12", "libcufft.so.11"])
    'libcublas.so.12, libcufft.so.11 are'
    """
    return f"{', '.join(names)} {'is' if len(names) == 1 else 'are'}"


def _runtime(case: Case) -> Binary | None:
    return next((f.file for n, f in case.libraries.items() if f and stem(n) == "libcudart"), None)


def _copies(case: Case) -> Iterator[tuple[str, str, Binary]]:
    """Yield the folder, name and file of each library that could be put to use."""
    for folder, listing in case.environment.folders.items():
        for name, file in listing.items():
            fits = (
                file.get("machine", "") == case.environment.machine
                and "/stubs/" not in file["real"]
            )
            if fits and not (case.tegra and case.is_sbsa(file)):
                yield folder, name, file


def _search_everywhere(case: Case) -> tuple[list[str], list[str]]:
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
        folder = next(holding, None)
        if not folder:
            return folders, absent
        folders.append(folder)


def _other_major(case: Case, name: str) -> tuple[str, str] | None:
    """Return the soname and folder of an installed copy of this library, of whatever major."""
    copies = (
        (other, folder) for folder, other, file in _copies(case) if other == file.get("soname", "")
    )
    return next((copy for copy in copies if stem(copy[0]) == stem(name)), None)
