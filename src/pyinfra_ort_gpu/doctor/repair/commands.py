"""Writes a repair as one shell command for the environment's own installer."""

from shlex import quote

from ..checks.packages import check_installation
from ..checks.remedies import conda_install, pip, put_first, uv_add
from ..environment.case import Case
from ..environment.model import is_intact
from .options import ORT, Repair, repairs
from .sources import ConflictError


def repair_command(case: Case) -> str:
    """Return the shell command for the best repair, or a sentence that says why there is none."""
    if case.redeploy:
        return case.redeploy
    try:
        repair = repairs(case)[0]
    except ConflictError as conflict:
        return str(conflict)
    steps = _by_conda(case, repair) or [*_packages(case, repair), *_hooks(case, repair)]
    return " && ".join(filter(None, steps)) or "No repair is known. Deploy a stack that fits."


def _by_conda(case: Case, repair: Repair) -> list[str]:
    """Return the commands by which conda replaces its own ORT, or [] if pip should do it."""
    environment = case.environment
    own = [each for each in repair.remove if each.is_ort and each.record["installer"] == "conda"]
    if not own or environment.bundled_folders or case.cuda_packages:
        return []
    others = [each.name for each in repair.remove if each.record["installer"] != "conda"]
    # conda's solver then chooses the release. Its CPU and GPU builds share one name.
    wanted = ["onnxruntime=*=*cuda*", f"cuda-version<{repair.build.cuda.major + 1}"]
    has_gpu_build = any(each.name == ORT for each in own)
    # An intact GPU build is being replaced because it does not fit the host. conda cannot see that.
    if has_gpu_build and not any(check_installation(case)):
        return []
    options = ["-c", "conda-forge", *["--force-reinstall"] * has_gpu_build]
    return [pip(case, others), conda_install(case, *options, *wanted)]


def _packages(case: Case, repair: Repair) -> list[str]:
    """Return the commands that remove, install and reinstall the repair's packages."""
    environment = case.environment
    wheel = repair.wheel
    add = list(repair.add)
    steps = []
    numpy = environment.distribution("numpy")
    limits = [line for line in add if "numpy" in line]
    if numpy and numpy.record["installer"] == "conda" and limits:
        steps.append(conda_install(case, *limits))
        add = [line for line in add if line not in limits]
    pin = f"{ORT}=={repair.build.version}"
    feed = []
    if wheel and wheel.feed:  # as an extra index, the feed could lose to a file of that name
        feed = ["--no-deps", "--index-url", wheel.origin, pin]
    if wheel:
        add.insert(0, pin if wheel.feed or wheel.source == "index" else wheel.origin)
    # uv links its cache's files into environments, so they share any damage.
    ort = environment.record["ort"]
    binaries = (ort["module"], ort["provider"]) if ort else ()
    if any(each.record["corrupt"] for each in repair.remove) or any(
        b and not is_intact(b) for b in binaries
    ):
        add += ["--no-cache-dir"] if add else []
    reinstall = [f"{each.name}=={each.version}" for each in repair.reinstall]
    reinstall += ["--force-reinstall", "--no-deps", "--no-cache-dir"] if reinstall else []
    remove = sorted({each.name for each in repair.remove})
    # Only `uv add` survives `uv sync`. It cannot keep out a package that the project requires.
    lasting = uv_add(case, add)
    if lasting and add and not feed and {*remove} <= {ORT}:
        return [pip(case, remove), lasting, pip(case, (), reinstall)]
    return [*steps, pip(case, remove, feed, add, reinstall)]


def _hooks(case: Case, repair: Repair) -> list[str]:
    """Return the commands that write the repair's hooks, or that set LD_LIBRARY_PATH instead."""
    environment = case.environment
    if not environment.record["writable"]:
        return [put_first([*repair.folders.values()])] if repair.hooks else []
    site = environment.record["site"]
    paths = {quote(f"{site}/{hook.name}"): hook for hook in repair.hooks}
    return [f"printf '%s' {quote(hook.line)} > {path}" for path, hook in paths.items()]
