"""What is wrong with the Python packages: ONNX Runtime's own, and NumPy."""

import re
from collections.abc import Iterator
from shlex import join

from packaging.requirements import Requirement

from ...catalog.cuda import defects
from ...model.findings import Finding, error, warning
from ..environment.case import Case
from ..environment.model import Distribution, Ort
from .remedies import REPAIR, pip


def ort_distributions(case: Case) -> list[Distribution]:
    return [each for each in case.environment.distributions if each.is_ort]


def check_installation(case: Case) -> Iterator[Finding]:
    """Check ONNX Runtime's own files. After an error here, nothing else can be told."""
    environment, ort = case.environment, case.environment.ort
    installed = ort_distributions(case)
    if not ort and not installed:
        remedy = REPAIR
        if "managed" in environment.tools:
            remedy = "Name the application's interpreter with --python, or deploy a stack."
        yield error("not-installed", f"{environment.python} has no ONNX Runtime.", remedy)
        return
    here = [each for each in installed if not ort or each.site == ort.site]
    behind = [each for each in installed if each not in here and _is_gpu(each)]
    if ort and not ort.provider and behind:
        message = f"Python finds {ort.folder} before {behind[0]}, which is in {behind[0].site}."
        yield error("cpu-wheel-shadow", message, _unhide(case, ort, here))
    elif lost := _lost_files(ort, here):
        what = " and ".join(map(str, here)) or (ort.folder if ort else "")
        message = (
            f"{what} is half removed or damaged: {', '.join(lost[:3])}"
            f"{f' and {len(lost) - 3} more' if len(lost) > 3 else ''} cannot be read. "
            "Uninstalling one of ONNX Runtime's packages deletes the files of the others too."
        )
        yield error("broken-install", message, REPAIR)
    elif ort and (changed := sorted({p.rpartition("/")[2] for d in here for p in d.corrupt})):
        message = f"The content of {', '.join(changed)} differs from its hash."
        yield error("library-corrupt", message, REPAIR)
    elif ort and (built_for := _python_of(ort)) not in (None, str(environment.version)):
        message = (
            f"{ort.folder} was installed for Python {built_for}, and this is Python "
            f"{environment.version}."
        )
        yield error("broken-install", message, REPAIR)
    elif ort and len({each.name for each in here}) > 1 and len(_builds(here)) != 1:
        both = f"{' and '.join(map(str, here))} are installed on top of each other"
        if _gpu_wrote_module(ort, here):
            message = f"{both}. The GPU one's files are in place, until the other is touched."
            yield warning("cpu-wheel-shadow", message, REPAIR)
        else:
            message = f"{both}, and the files of the one without CUDA are in place."
            yield error("cpu-wheel-shadow", message, REPAIR)
    elif ort and ort.module and not ort.provider and not ort.module.sass:
        message = f"{here[0] if here else ort.folder} is a build without CUDA."
        yield error("cpu-wheel-shadow", message, REPAIR)


def check_numpy(case: Case) -> Iterator[Finding]:
    assert case.build
    numpy = case.environment.distribution("numpy")
    known = [defect for defect in defects(case.build) if defect.constraint]
    for defect in known:
        wanted = Requirement(defect.constraint or "")
        if numpy and wanted.name == "numpy" and not wanted.specifier.contains(numpy.version, True):
            message = f"ORT {case.build.version} cannot use NumPy {numpy.version}: {defect.reason}."
            yield error("numpy-abi", message, REPAIR)


def _python_of(ort: Ort) -> str | None:
    tag = re.search(r"\.cpython-3(\d+)[^/]*$", ort.module.real) if ort.module else None
    return f"3.{tag[1]}" if tag else None


def _builds(installed: list[Distribution]) -> set[int]:
    """Tell builds apart by their module's size. conda-forge lists its one build under two names."""
    return {size for each in installed for path, size in each.files.items() if "pybind11" in path}


def _is_gpu(distribution: Distribution) -> bool:
    return "gpu" in distribution.name or any("_cuda" in path for path in distribution.files)


def _gpu_wrote_module(ort: Ort, installed: list[Distribution]) -> bool:
    return any(
        "pybind11_state" in path and ort.module and size == ort.module.size
        for each in filter(_is_gpu, installed)
        for path, size in each.files.items()
    )


def _lost_files(ort: Ort | None, installed: list[Distribution]) -> list[str]:
    paths = [path for each in installed for path in each.missing]
    binaries = filter(None, (ort.module, ort.provider) if ort else ())
    paths += [binary.real for binary in binaries if not binary.machine]
    if not paths and not (ort and ort.module):
        paths.append("onnxruntime_pybind11_state.so")
    return sorted({path.rpartition("/")[2] for path in paths})


def _unhide(case: Case, ort: Ort, here: list[Distribution]) -> str:
    if ort.site in case.environment.variables.get("PYTHONPATH", "").split(":"):
        return "unset PYTHONPATH"
    if here:
        return pip(case, [each.name for each in here])
    return join(["mv", ort.folder, f"{ort.folder}.hidden"])
