"""What is wrong with the Python packages: ONNX Runtime's own, and NumPy."""

import re
from collections.abc import Iterator
from shlex import join

from packaging.requirements import Requirement

from ...catalog.cuda import defects
from ...model.findings import Finding, error, warning
from ...onhost.doctor.protocol import OrtRecord
from ...support.wording import some
from ..environment.case import Case
from ..environment.model import Distribution, is_intact, site_of
from .remedies import REPAIR, pip


def ort_distributions(case: Case) -> list[Distribution]:
    """List the installed packages that are builds of ONNX Runtime."""
    return [each for each in case.environment.distributions if each.is_ort]


def check_installation(case: Case) -> Iterator[Finding]:
    """Check that one intact GPU build of ONNX Runtime is what Python imports.

    After an error here, the other checks of ONNX Runtime cannot run.
    """
    environment = case.environment
    ort = environment.record["ort"]
    installed = ort_distributions(case)
    if not ort and not installed:
        remedy = REPAIR
        if "managed" in environment.record["tools"]:
            remedy = "Name the application's interpreter with --python, or deploy a stack."
        yield error("not-installed", f"{environment.python} has no ONNX Runtime.", remedy)
        return
    here = [each for each in installed if not ort or each.record["site"] == site_of(ort)]
    behind = [each for each in installed if each not in here and _is_gpu(each)]
    lost = _lost_files(ort, here)
    changed = sorted({path.rpartition("/")[2] for each in here for path in each.record["corrupt"]})
    built_for = _python_of(ort) if ort else None
    if ort and not ort["provider"] and behind:
        site = behind[0].record["site"]
        message = f"Python finds {ort['folder']} before {behind[0]}, which is in {site}."
        yield error("cpu-wheel-shadow", message, _unhide(case, ort, here))
    elif lost:
        what = " and ".join(map(str, here)) or (ort["folder"] if ort else "")
        message = (
            f"{what} is half removed or damaged: {some(lost, 3)} cannot be read. "
            "Uninstalling one of ONNX Runtime's packages deletes the files of the others too."
        )
        yield error("broken-install", message, REPAIR)
    elif ort and changed:
        message = f"The content of {', '.join(changed)} does not match its recorded hash."
        yield error("library-corrupt", message, REPAIR)
    elif ort and built_for and built_for != str(environment.version):
        message = (
            f"{ort['folder']} was installed for Python {built_for}, and this is Python "
            f"{environment.version}."
        )
        yield error("broken-install", message, REPAIR)
    elif ort and len({each.name for each in here}) > 1 and len(_builds(here)) != 1:
        both = f"{' and '.join(map(str, here))} are installed on top of each other"
        if _gpu_wrote_module(ort, here):
            message = (
                f"{both}. The GPU build's files are in place now, but upgrading or removing the "
                "other package will break them."
            )
            yield warning("cpu-wheel-shadow", message, REPAIR)
        else:
            message = f"{both}, and the files of the one without CUDA are in place."
            yield error("cpu-wheel-shadow", message, REPAIR)
    elif ort and ort["module"] and not ort["provider"] and not ort["module"].get("sass", []):
        message = f"{here[0] if here else ort['folder']} is a build without CUDA."
        yield error("cpu-wheel-shadow", message, REPAIR)


def check_numpy(case: Case) -> Iterator[Finding]:
    """Check that the installed NumPy is one that this build of ONNX Runtime can use."""
    assert case.build
    numpy = case.environment.distribution("numpy")
    known = [defect for defect in defects(case.build) if defect.constraint]
    for defect in known:
        wanted = Requirement(defect.constraint or "")
        if numpy and wanted.name == "numpy" and not wanted.specifier.contains(numpy.version, True):
            message = f"ORT {case.build.version} cannot use NumPy {numpy.version}: {defect.reason}."
            yield error("numpy-abi", message, REPAIR)


def _python_of(ort: OrtRecord) -> str | None:
    """Return the Python version in the name of ORT's extension module, such as "3.12"."""
    tag = re.search(r"\.cpython-3(\d+)[^/]*$", ort["module"]["real"]) if ort["module"] else None
    return f"3.{tag[1]}" if tag else None


def _builds(installed: list[Distribution]) -> set[int]:
    """Return the module size of each distinct build. conda-forge lists one under two names."""
    return {
        size
        for each in installed
        for path, size in each.record["files"].items()
        if "pybind11" in path
    }


def _is_gpu(distribution: Distribution) -> bool:
    return "gpu" in distribution.name or any(
        "_cuda" in path for path in distribution.record["files"]
    )


def _gpu_wrote_module(ort: OrtRecord, installed: list[Distribution]) -> bool:
    """Return whether the extension module on disk is the one that a GPU package installed."""
    return any(
        "pybind11_state" in path and ort["module"] and size == ort["module"].get("size", 0)
        for each in filter(_is_gpu, installed)
        for path, size in each.record["files"].items()
    )


def _lost_files(ort: OrtRecord | None, installed: list[Distribution]) -> list[str]:
    """Name ONNX Runtime's essential files that are missing or damaged."""
    paths = [path for each in installed for path in each.record["missing"]]
    binaries = [ort["module"], ort["provider"]] if ort else []
    paths += [binary["real"] for binary in binaries if binary and not is_intact(binary)]
    if not paths and not (ort and ort["module"]):
        paths.append("onnxruntime_pybind11_state.so")
    return sorted({path.rpartition("/")[2] for path in paths})


def _unhide(case: Case, ort: OrtRecord, here: list[Distribution]) -> str:
    """Write a command that removes the copy of ONNX Runtime that hides the GPU build."""
    if site_of(ort) in case.environment.record["variables"].get("PYTHONPATH", "").split(":"):
        return "unset PYTHONPATH"
    if here:
        return pip(case, [each.name for each in here])
    return join(["mv", ort["folder"], f"{ort['folder']}.hidden"])
