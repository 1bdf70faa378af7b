"""A repair as one command for the environment's own installer."""

from shlex import quote

from ..checks.packages import check_installation
from ..checks.remedies import conda_install, pip, put_first, uv_add
from ..environment.case import Case
from .options import ORT, Repair, repairs
from .sources import ConflictError


def repair_command(case: Case) -> str:
    """Write the best repair, or say why there is none."""
    if case.redeploy:
        return case.redeploy
    try:
        repair = repairs(case)[0]
    except ConflictError as conflict:
        return str(conflict)
    steps = _by_conda(case, repair) or [*_packages(case, repair), *_hooks(case, repair)]
    return " && ".join(filter(None, steps)) or "No repair is known. Deploy a stack that fits."


def _by_conda(case: Case, repair: Repair) -> list[str]:
    """Let conda replace its own ONNX Runtime, unless CUDA's wheels are there to be shared."""
    environment = case.environment
    own = [each for each in repair.remove if each.is_ort and each.installer == "conda"]
    if not own or environment.bundled_folders or case.neighbours:
        return []
    others = [each.name for each in repair.remove if each.installer != "conda"]
    # conda's solver then chooses the release. Its CPU and GPU builds share one name.
    wanted = ["onnxruntime=*=*cuda*", f"cuda-version<{repair.build.cuda.major + 1}"]
    has_gpu_build = any(each.name == ORT for each in own)
    # A whole one goes only if it does not fit the host, which conda cannot tell.
    if has_gpu_build and not any(check_installation(case)):
        return []
    options = ["-c", "conda-forge", *["--force-reinstall"] * has_gpu_build]
    return [pip(case, others), conda_install(case, *options, *wanted)]


def _packages(case: Case, repair: Repair) -> list[str]:
    environment, wheel, add = case.environment, repair.wheel, list(repair.add)
    steps = []
    numpy = environment.distribution("numpy")
    if numpy and numpy.installer == "conda" and (limits := [n for n in add if "numpy" in n]):
        steps.append(conda_install(case, *limits))
        add = [line for line in add if line not in limits]
    pin, feed = f"{ORT}=={repair.build.version}", []
    if wheel and wheel.feed:  # as an extra index, the feed could lose to a file of that name
        feed = ["--no-deps", "--index-url", wheel.origin, pin]
    if wheel:
        add.insert(0, pin if wheel.feed or wheel.source == "index" else wheel.origin)
    # uv links its cache's files into environments, so they share any damage.
    binaries = (environment.ort.module, environment.ort.provider) if environment.ort else ()
    if any(each.corrupt for each in repair.remove) or any(b and not b.machine for b in binaries):
        add += ["--no-cache-dir"] if add else []
    again = [f"{each.name}=={each.version}" for each in repair.again]
    again += ["--force-reinstall", "--no-deps", "--no-cache-dir"] if again else []
    remove = sorted({each.name for each in repair.remove})
    # `uv sync` undoes all else. But it would also bring back a package that the project requires.
    if add and not feed and {*remove} <= {ORT} and (lasting := uv_add(case, add)):
        return [pip(case, remove), lasting, pip(case, (), again)]
    return [*steps, pip(case, remove, feed, add, again)]


def _hooks(case: Case, repair: Repair) -> list[str]:
    environment = case.environment
    if not environment.writable:
        return [put_first([*repair.folders.values()])] if repair.hooks else []
    paths = {quote(f"{environment.site}/{hook.name}"): hook for hook in repair.hooks}
    return [f"printf '%s' {quote(hook.line)} > {path}" for path, hook in paths.items()]
