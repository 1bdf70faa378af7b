"""What must change outside the prefix: packages, their repository, and the loader's settings."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..build.packages import build_need
from ..model.findings import Finding, causes_first, error
from ..model.host import Host
from ..model.loader import must_hide
from ..model.nvidia import RUNTIME, stem
from ..onhost.system.record import SystemRecord
from ..plan.choose.cuda import cuda_sonames
from ..plan.choose.model import Plan, StackPlan, platform_of
from .model import Need, SystemPlan
from .packages import distutils_command, find_need
from .record import read_record, record_error


def plan_system(plan: Plan) -> Plan:
    """Add to a plan of the main job the system packages and loader settings that it needs."""
    host = plan.host
    record = read_record(host)
    stacks: list[StackPlan] = []
    needs: list[Need] = []
    for stack in plan.stacks:
        if stack.spec and stack.action != "refuse":
            need = find_need(host, stack, record)
            obstacle = _toolkit_unavailable(host, stack)
            if need and not obstacle:
                obstacle = (
                    _without_distutils(host, stack)
                    or record_error(host)
                    or _cannot_install(host, need)
                    or _clash(need, needs)
                )
            if obstacle:
                findings = causes_first([*stack.findings, obstacle])
                stack = replace(stack, action="refuse", findings=findings)
            else:
                needs += filter(None, [need, _repair_need(host, stack), build_need(host, stack)])
        stacks.append(stack)
    plan = replace(plan, stacks=tuple(stacks))
    if all(stack.action == "refuse" for stack in stacks):
        return replace(plan, system=SystemPlan())

    system = _plan_loader(plan, record)
    if record_error(host) or (system.steps and not host.root):
        return _without_loader(plan)
    if system.registered and re.search(r"[#=\n]", system.registered):
        message = f"ld.so.conf cannot name {system.registered}, which holds # or =."
        finding = error("bad-setting", message, "Choose another ort_prefix or ort_ld_so.")
        plan = replace(plan, host_findings=(*plan.host_findings, finding))
        system = SystemPlan()
    steps = (*dict.fromkeys(map(_install_step, needs)), *system.steps)
    return replace(plan, system=replace(system, steps=steps, needs=tuple(needs)))


def plan_restore(plan: Plan) -> Plan:
    """Add to a removal's plan the changes to the system that it undoes."""
    host = plan.host
    record = read_record(host)
    going = {stack.name for stack in plan.stacks if stack.action == "remove"}
    if not host.root:
        return plan
    unusable = record_error(host)
    if unusable:
        stacks = [replace(s, action="refuse", findings=(unusable,)) for s in plan.stacks]
        return replace(plan, stacks=tuple(stacks))
    system = SystemPlan()
    if any(record.registered == libraries_of(host, name) for name in going):
        system = SystemPlan((f"take {record.registered} out of the loader's cache",), registered="")
    last = all(stack.name in going for stack in host.prefix.stacks)
    if last and record.undoable and (host.prefix.path in record.prefixes or not record.prefixes):
        step = "undo the changes to packages, their sources and the loader"
        system = replace(system, steps=(*system.steps, step), restore=True)
    return replace(plan, system=system)


def libraries_of(host: Host, stack: str) -> str:
    """Return the folder of a stack's libraries, which `ort_ld_so` can register with the loader."""
    return f"{host.prefix.path}/{stack}/current/libs"


def _repair_need(host: Host, stack: StackPlan) -> Need | None:
    """Reinstall the packages whose libraries a verification has found corrupt."""
    verdict = stack.installed and stack.installed.verdict
    paths = tuple(path for path in verdict.corrupt if path[0] == "/") if verdict else ()
    packaged = stack.spec and stack.spec.cuda.source in ("packages", "jetpack")
    return Need(stack.name, (), paths) if paths and packaged and host.root else None


def _install_step(need: Need) -> str:
    if not need.packages:
        return f"reinstall the packages of {', '.join(need.paths)}"
    names = ", ".join(package.name for package in need.packages)
    return f"install {names}" + (", if this host makes the build" if need.for_build else "")


def _clash(need: Need, earlier: list[Need]) -> Finding | None:
    """Find a package, such as TensorRT's, that an earlier stack needs in another version."""
    for other in (each for each in earlier if not each.for_build):
        versions = {package.name: package.version for package in other.packages}
        for package in need.packages:
            version = versions.get(package.name, package.version)
            if version != package.version:
                return error(
                    "cuda-unavailable",
                    f"Stack {need.stack} needs {package.name} {package.version}, "
                    f"and {other.stack} {version}.",
                    "A host can hold only one: give both the same CUDA major and ort_tensorrt.",
                )
    return None


def _without_distutils(host: Host, stack: StackPlan) -> Finding | None:
    """Return an error if a new generation's Python has no distutils, and cannot be given it."""
    assert stack.spec
    python = stack.spec.python
    missing = any(each.path == python.path and not each.distutils for each in host.pythons)
    if not missing or stack.action == "keep" or (host.root and platform_of(host)):
        return None
    message = f"{python.path} has no distutils, without which it cannot make an environment."
    return error("python-unavailable", message, distutils_command(host, python.version))


def _cannot_install(host: Host, need: Need) -> Finding | None:
    """Say why the host cannot install these packages: for want of root, or of a repository."""
    names = ", ".join(package.name for package in need.packages)
    if not host.root:
        message = f"Stack {need.stack} needs {names}, and only root can install packages."
        return error("permission-denied", message, "Use --sudo, or have them installed.")
    platform = platform_of(host)
    from_nvidia = any(package.nvidia for package in need.packages)
    if not host.jetson and not (platform and (platform.repository or not from_nvidia)):
        message = f"Stack {need.stack} needs {names}, and NVIDIA has no repository for {host.os}."
        return error("cuda-unavailable", message, "Install them by hand.")
    return None


def _toolkit_unavailable(host: Host, stack: StackPlan) -> Finding | None:
    """Return an error if `ort_cuda_toolkit` is set, and the stack's CUDA source has no toolkit."""
    assert stack.spec
    cuda = stack.spec.cuda
    if not stack.settings.cuda_toolkit or cuda.source in ("packages", "jetpack"):
        return None
    if any(toolkit.nvcc and toolkit.version == cuda.version for toolkit in host.toolkits):
        return None
    return error(
        "cuda-unavailable",
        f"ort_cuda_toolkit asks for the toolkit of CUDA {cuda.version}, which comes only with "
        f"packages. The CUDA source of stack {stack.name} is {cuda.source}.",
        "Use ort_cuda_source=packages as root, or set ort_cuda_toolkit=false.",
    )


def _without_loader(plan: Plan) -> Plan:
    """Leave the loader alone, which is an error unless `ort_ld_so` is `isolated`."""
    mode = plan.settings.ld_so
    if mode == "isolated":
        return replace(plan, system=SystemPlan())
    message = f"ort_ld_so={mode} changes the loader's settings, which only root can do."
    finding = record_error(plan.host) or error("permission-denied", message, "Use --sudo.")
    return replace(plan, host_findings=(*plan.host_findings, finding), system=SystemPlan())


def _plan_loader(plan: Plan, record: SystemRecord) -> SystemPlan:
    """Plan what makes the loader's settings agree with `ort_ld_so`."""
    host = plan.host
    mode = plan.settings.ld_so
    strict = mode == "strict"
    own = any(record.registered == libraries_of(host, stack.name) for stack in plan.stacks)
    if plan.settings.is_local and mode == "isolated" and not own:
        return SystemPlan()  # a project leaves the loader as the host's owner has set it
    steps = []
    if record.installing:
        steps.append("finish an installation that was cut off")
    if strict and (not record.strict or _exposes(host, record, strict=True)):
        steps.append("take every toolkit out of the loader's cache")
    elif record.strict and not strict:
        steps.append("put the host's own toolkits back in the loader's cache")
    elif _escaped_the_guard(host, record):
        steps.append("take our toolkits out of the loader's cache and /usr/local/cuda again")
    elif record.undoable and host.root and host.prefix.path not in record.prefixes:
        steps.append(f"note that the stacks in {host.prefix.path} rely on the system as it is")
    system = SystemPlan(tuple(steps), strict=strict if steps else None)

    if mode in ("isolated", "strict"):
        if not record.registered.startswith(f"{host.prefix.path}/"):  # none, or another prefix's
            return system
        step = f"take {record.registered} out of the loader's cache"
        return replace(system, steps=(*steps, step), registered="")
    folder = libraries_of(host, mode)
    if _is_registered(plan, record, folder):
        return system
    return replace(system, steps=(*steps, f"register {folder} with the loader"), registered=folder)


def _is_registered(plan: Plan, record: SystemRecord, folder: str) -> bool:
    """Say whether the loader's cache already has a stack's CUDA libraries from `folder`."""
    installed = plan.host.prefix.stack(plan.settings.ld_so)
    if record.registered != folder or not installed or not installed.manifest:
        return False
    cached = {name for name, path in plan.host.loader.cached if path == f"{folder}/{name}"}
    listed = any(folder in folders for _, folders in plan.host.loader.files)
    return listed and cuda_sonames(installed.manifest.spec.wheel.build) <= cached


def _exposes(host: Host, record: SystemRecord, strict: bool, homes: Sequence[str] = ()) -> bool:
    """Say whether the cache holds a CUDA runtime from a folder that must be kept out of it."""
    for file, folders in host.loader.files:
        for folder in {each.rstrip("/") for each in folders} - {record.registered}:
            names = [name for name, path in host.loader.cached if path == f"{folder}/{name}"]
            if RUNTIME.stem in map(stem, names) and must_hide(file, folder, names, strict, homes):
                return True
    return False


def _escaped_the_guard(host: Host, record: SystemRecord) -> bool:
    """Say whether one of our toolkits was registered without the guard, as plain rpm does."""
    link = host.loader.cuda_link
    if link in record.toolkits and link != record.cuda_link:
        return True
    others = {each.version.major for each in host.toolkits if each.home not in record.toolkits}
    ours = {each.version.major for each in host.toolkits if each.home in record.toolkits}
    homes = [*record.toolkits, *(f"/usr/local/cuda-{major}" for major in ours - others)]
    return _exposes(host, record, strict=False, homes=homes)
