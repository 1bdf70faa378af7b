"""Installs NVIDIA's driver and holds it. If it gives no module, the old driver is put back."""

import glob
import os
from typing import Dict, List, Sequence, Tuple

from ..agent import process
from ..agent.channel import TaskError, finding, progress
from ..agent.protocol import FindingRecord
from . import kernels, module, protocol
from .checks import RefusedError
from .dependents import describe_generations, find_generations
from .guard import read_text
from .managers.base import Manager
from .managers.registry import manager_for
from .names import branch_of, is_driver, upstream
from .packages import ensure_installed, finish_interrupted
from .protocol import DriverPlan, Package
from .record import opened

_DKMS_KEYS = ("/var/lib/dkms/mok.pub", "/var/lib/shim-signed/mok/MOK.der")


@protocol.INSTALL_DRIVER.served_by
def install(job: protocol.DriverRequest) -> List[str]:
    """Install the driver's packages, check that its module was built, and hold them."""
    plan = protocol.decode_driver(job["plan"])
    with opened(job) as record:
        manager = manager_for(job, record)
        if os.path.exists("/usr/bin/nvidia-uninstall"):
            message = "The host's driver came from NVIDIA's runfile, which packages cannot replace."
            raise TaskError("package-failed", message, "sudo nvidia-uninstall  # then run again")
        signed = _must_be_signed(plan)
        before = manager.all_installed()
        releases = kernels.releases(job["kernel"])
        old = module.on_disk(job["kernel"])
        if old:
            _check_stacks(job, old.branch, record.prefixes)
        served = [kernel for kernel in releases if module.on_disk(kernel) == old]
        earlier = record.data.get("driver", {})
        held = record.driver.held if record.driver else []
        if record.driver:  # so that a run that is killed while the holds are lifted is resumed
            record.update_driver(pending=True)
        manager.hold(held, False)
        try:
            version, done, kernels_to_hold = _install(manager, plan, signed, before, releases)
            held = _to_hold(manager, version, [*held, *done]) + sorted(kernels_to_hold)
        except TaskError as failure:
            if manager.all_installed() == before:
                record.set("driver", earlier)
            elif old and _is_lost(job, old, served):
                record.set("driver", earlier)
                failure.aftermath.append(_put_back(manager, job, old, before, served))
            raise
        finally:
            held = manager.hold(held, True)
        record.update_driver(held=held, kernels_held=kernels_to_hold)
    return ["installed and held driver {}: {}".format(version, ", ".join(done))] if done else []


def _check_stacks(job: protocol.DriverRequest, present: int, prefixes: Sequence[str]) -> None:
    """Refuse to go back to a branch that is too old for a stack that the `present` one can run."""
    branch = job["branch"] or present
    lost = {major: n for major, n in job["oldest_branches"].items() if branch < n <= present}
    generations = find_generations([job["prefix"], *prefixes]) if lost else []
    for major, oldest in sorted(lost.items()):
        runtimes = {"libcudart.so." + major, "libcudart.so.{}.0".format(major)}
        users = [each for each in generations if runtimes & set(each.libraries())]
        if users:
            raise TaskError(
                "driver-too-old",
                "Nothing was installed, since driver {} cannot run CUDA {}. "
                "That is in use by {}.".format(branch, major, describe_generations(users)),
                "Set ort_driver={} or later. Or first remove those stacks, or deploy them with an "
                "older ort_cuda and ort_keep=1.".format(oldest),
            )


def _install(
    manager: Manager,
    plan: DriverPlan,
    signed: bool,
    before: Dict[str, str],
    releases: List[str],
) -> Tuple[str, List[str], Dict[str, str]]:
    """Install the driver for these kernel `releases`, on a host that had the packages `before`.

    Return the module's version, the packages that changed, and the kernel metapackages to hold
    because their next kernel would get no module.
    """
    bridged = module.has_nvlink_bridge()
    fabric = plan.fabric if bridged or plan.nvswitch else None
    # All of it is one transaction, so that a refusal of any part leaves the host as it was.
    planned = plan.signed if signed else (*plan.headers, *plan.packages)
    wanted = kernels.for_each_kernel(manager, planned, releases) + kernels.matched_headers(before)
    renamed = []
    if fabric:  # its name changes between branches, and its files do not
        wanted.append(fabric._replace(optional=False))
        for name, version in _fabric_managers(before).items():
            if name != fabric.name and branch_of(name, version) != plan.branch:
                renamed.append(name)
    manager.replacing = True
    try:
        done = ensure_installed(manager, wanted, leaving=renamed)
    except TaskError as failure:
        # A deb whose module does not build fails, and its log goes when it is cleared away.
        message = "No module of driver {} could be built.".format(plan.branch)
        cause = module.not_built(message) if "make.log" in failure.log else failure
        finish_interrupted(manager)
        raise cause from None
    finally:
        manager.record.update_driver(
            branch=plan.branch,
            module=plan.module,
            pending=True,
            repository=bridged or any(each.nvidia for each in wanted),
        )
    manager.replacing = False

    kernels_to_hold = {}
    pattern = plan.signed_follower if signed else plan.follower
    followers = kernels.followers(manager, pattern) if pattern else {}
    for kernel, follower in followers.items():
        try:
            done += ensure_installed(manager, [follower])
            # Each signed module needs its own release of the driver, which the hold keeps back.
            follows = not signed
        except RefusedError:
            follows = False
        if not follows:
            kernels_to_hold[kernel] = follower.name
    version = module.ensure_built(manager, releases)
    if fabric:
        done += ensure_installed(manager, [fabric._replace(version=version + "*")])
    if bridged:
        done += ensure_installed(manager, kernels.for_each_kernel(manager, plan.bridged, releases))
    return version, done, kernels_to_hold


def _fabric_managers(installed: Dict[str, str]) -> Dict[str, str]:
    return {name: installed[name] for name in installed if name.startswith("nvidia-fabric")}


def _to_hold(manager: Manager, release: str, ours: Sequence[str]) -> List[str]:
    """List the driver's packages, among them any of its release that no pattern names."""
    job = manager.job
    return [
        name
        for name, version in sorted(manager.all_installed().items())
        if upstream(version) == release
        or (is_driver(job, name) and (name in ours or branch_of(name, version) == job["branch"]))
    ]


def _is_lost(job: protocol.DriverRequest, old: module.Module, served: List[str]) -> bool:
    """Say whether a failed run has replaced the old driver, or cost a kernel its module."""
    replaced = (old.branch, old.flavour) != (job["branch"], job["module"])
    return replaced or not all(map(module.on_disk, served))


def _put_back(
    failed: Manager,
    job: protocol.DriverRequest,
    old: module.Module,
    before: Dict[str, str],
    served: List[str],
) -> FindingRecord:
    """Reinstall the old driver for the kernels that it served, and say how that went."""
    progress("putting back driver " + old.version)
    former = job.copy()
    former["branch"] = old.branch
    former["module"] = old.flavour
    manager = manager_for(former, failed.record)
    manager.replacing = True
    branch = "{}.".format(old.branch)
    now = manager.all_installed()
    nvidia = any(each.nvidia for each in protocol.decode_driver(job["plan"]).packages)
    packages = []
    for name, had in before.items():
        if is_driver(job, name) and now.get(name) != had:
            # An archive may have dropped that release. Then take the newest of its branch.
            pattern = branch + "*" if upstream(had).startswith(branch) else ""
            packages.append(Package(name, pattern, nvidia=nvidia, preferred=had))
    added = [name for name in _fabric_managers(now) if name not in before]
    try:
        ensure_installed(manager, packages, leaving=added)
        message = "Driver {} was put back.".format(module.ensure_built(manager, served))
        return finding("rolled-back", message, "None needed.", "warning")
    except TaskError as failure:
        message = "Driver {} could not be put back. {}".format(old.version, failure)
        remedy = "Do not reboot, into any kernel. Run again with ort_driver={}.".format(old.branch)
        return finding("driver-not-loaded", message, remedy)


def _must_be_signed(plan: DriverPlan) -> bool:
    """Say whether Secure Boot requires the distribution's signed module in place of DKMS's."""
    states = glob.glob("/sys/firmware/efi/efivars/SecureBoot-*")
    if not any(read_text(path).endswith("\x01") for path in states):
        return False
    if plan.signed:
        return True
    for key in filter(os.path.exists, _DKMS_KEYS):
        # Its exit status has changed meaning between releases.
        answer = process.run(["mokutil", "--test-key", key], 60, {"LC_ALL": "C"})
        if "already enrolled" in answer.output:
            return False
    raise TaskError(
        "secure-boot",
        "Secure Boot is on and DKMS has no enrolled key, so the kernel would refuse the module.",
        "Make a key and enrol it, as the manual's page on the driver shows; the console asks for "
        "a confirmation at the next boot. Or turn Secure Boot off.",
    )
