"""Whether the installed build can run on this driver, these GPUs and this system."""

import re
from collections.abc import Iterator

from packaging.version import Version

from ...catalog.cuda import defects
from ...model.findings import Finding, error, warning
from ...model.loader import CXX
from ...model.nvidia import DRIVER
from ...plan.choose.reasons import clause
from ..environment.build import is_published
from ..environment.case import COMPAT, Case
from ..environment.loader import Found
from ..environment.model import is_intact, version_in_name
from .remedies import REPAIR, conda_install, hide_from_loader, pip, put_first, system_install


def check_driver_library(case: Case, said_stub: bool) -> Iterator[Finding]:
    """Check that the loader finds the driver's real libcuda.

    `said_stub` is true if, in the verification, libcuda answered as the toolkit's stub does.
    """
    found = case.libraries.get(DRIVER)
    if found and (said_stub or "/stubs/" in found.file["real"]):
        message = (
            f"{found.folder}/{DRIVER} is the CUDA toolkit's stub, which is only for linking. "
            "It hides the driver's library, so ONNX Runtime falls back to the CPU."
        )
        yield error("driver-stub", message, hide_from_loader(case, found))
    elif found and not is_intact(found.file):
        message = f"{found.file['real']} is empty or damaged, and hides the driver's library."
        yield error("driver-not-loaded", message, hide_from_loader(case, found))
    elif found and COMPAT.search(found.file["real"]) and not case.host.jetson:
        yield _compat(case, found)
    elif not found and case.target.real:
        folders = case.environment.folders
        holding = [each for each in folders if DRIVER in folders[each] and "/stubs" not in each]
        if holding:
            message = f"The driver's {DRIVER} is in {holding[0]}, where the loader does not look."
            yield error("driver-not-loaded", message, put_first(holding[:1]))


def _compat(case: Case, found: Found) -> Finding:
    """Describe a libcuda from the forward-compatibility package, and whether it can work here."""
    own = version_in_name(found.file)
    driver = case.host.driver.version
    start = f"{DRIVER} comes from the forward-compatibility package in {found.folder}"
    remedy = hide_from_loader(case, found)
    if own and driver and own < Version(driver):
        message = f"{start}, and is older ({own}) than the driver ({driver}), which refuses it."
        return error("compat-unsupported", message, remedy)
    consumer = [gpu.name for gpu in case.target.gpus if re.search("GeForce|TITAN", gpu.name)]
    if consumer:
        return error("compat-unsupported", f"{start}, which refuses a {consumer[0]}.", remedy)
    message = f"{start}. That works only on data-centre GPUs, and only while the driver is older."
    return warning("compat-unsupported", message, "Prefer a driver that runs this CUDA itself.")


def check_fit(case: Case) -> Iterator[Finding]:
    """Report why this build cannot run on this host, and any defect that it is known to have."""
    build = case.build
    assert build
    for blocker in case.blockers:
        remedy = REPAIR if case.best() else blocker.remedy
        yield error(blocker.code, f"ORT {build.version} {clause(blocker)}.", remedy)
    for defect in defects(build) if is_published(build) else ():
        if not defect.constraint:
            message = f"ORT {build.version} has a defect: {defect.reason}."
            yield warning("wheel-defect", message, REPAIR)


def check_cxx(case: Case) -> Iterator[Finding]:
    """Check the libstdc++ that this interpreter gets, which need not be the system's."""
    build = case.build
    found = case.libraries.get(CXX)
    assert build
    if found and Version(found.file.get("glibcxx", "0")) >= build.glibcxx:
        return
    need = f"ORT {build.version} needs a libstdc++ with GLIBCXX_{build.glibcxx}"
    if not found:
        remedy = system_install(case, deb="libstdc++6", rpm="libstdc++", arch="gcc-libs")
        yield error("libstdcxx-too-old", f"{need}, and the loader finds none.", remedy)
        return
    environment = case.environment
    if environment.record["kind"] == "conda" and found.file["real"].startswith(
        f"{environment.record['prefix']}/"
    ):
        remedy = conda_install(case, "-c", "conda-forge", "libstdcxx-ng>=12")
    elif found.folder in environment.record["search"]["defaults"]:
        remedy = REPAIR
    else:
        remedy = hide_from_loader(case, found)
    message = (
        f"{need}, and gets {found.file['real']}, which ends at {found.file.get('glibcxx', '0')}."
    )
    yield error("libstdcxx-too-old", message, remedy)


def check_jetson(case: Case) -> Iterator[Finding]:
    """On a Jetson, check that ORT and its libraries were built for its JetPack."""
    build = case.build
    jetpack = case.tegra
    assert build
    if not jetpack:
        return
    name = f"JetPack {jetpack.version}"
    foreign = [f for f in case.libraries.values() if f and case.is_sbsa(f.file)]
    if foreign:
        wheels = sorted({d.name for f in foreign for d in case.environment.owners(f.file)})
        message = (
            f"{', '.join(sorted({f.folder for f in foreign}))} holds libraries for Arm servers "
            f"(SBSA), which cannot drive the GPU under {name}."
        )
        remedy = pip(case, wheels) if wheels else hide_from_loader(case, foreign[0])
        yield error("jetpack-mismatch", message, remedy)
    if is_published(build):
        message = f"This ORT {build.version} is built for servers, and cannot run under {name}."
        yield error("jetpack-mismatch", message, REPAIR)
    elif (build.cuda.major, build.cudnn_major) != (jetpack.cuda.major, jetpack.cudnn.major) and any(
        found is None for found in case.libraries.values()
    ):
        message = (
            f"ORT {build.version} is built for CUDA {build.cuda.major} and cuDNN "
            f"{build.cudnn_major}, and {name} has CUDA {jetpack.cuda} and cuDNN {jetpack.cudnn}."
        )
        yield error("jetpack-mismatch", message, REPAIR)
