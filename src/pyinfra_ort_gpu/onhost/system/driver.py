"""Installs NVIDIA's driver and holds it. If it gives no module, the old driver is put back."""

import glob
import os
from typing import Dict, List, Sequence, Tuple

from ..agent import process
from ..agent.channel import TaskError, finding, progress
from ..agent.protocol import Fault
from . import kernels, module, protocol
from .checks import RefusedError
from .dependents import find_generations, listed
from .managers.base import Manager, branch_of, is_driver, package, read_text, upstream
from .packages import manager_for, provide
from .record import opened

_DKMS_KEYS = ("/var/lib/dkms/mok.pub", "/var/lib/shim-signed/mok/MOK.der")


@protocol.INSTALL_DRIVER.served_by
def install(job: protocol.Driver) -> List[str]:
    """Install the driver's packages, check that its module was built, and hold them."""
    with opened(job) as record:
        manager = manager_for(job, record)
        if os.path.exists("/usr/bin/nvidia-uninstall"):
            message = "The host's driver came from NVIDIA's runfile, which packages cannot replace."
            raise TaskError("package-failed", message, "sudo nvidia-uninstall  # then run again")
        signed = _must_be_signed(job)
        before, releases = manager.everything(), kernels.releases(job["kernel"])
        old = module.on_disk(job["kernel"])
        if old:
            _check_stacks(job, old.branch, record.names("prefixes"))
        served = [kernel for kernel in releases if module.on_disk(kernel) == old]
        earlier = record.data.get("driver", {})
        held = earlier.get("held", [])
        if earlier:  # a run that is killed while the holds are lifted is taken up again
            record.set("driver", dict(earlier, pending=True))
        manager.hold(held, False)
        try:
            version, done, stuck = _install(manager, job, signed, before, releases)
            held = _to_hold(manager, version, [*held, *done]) + sorted(stuck)
        except TaskError as failure:
            if manager.everything() == before:
                record.set("driver", earlier)
            elif old and _is_lost(job, old, served):
                record.set("driver", earlier)
                failure.aftermath.append(_put_back(manager, job, old, before, served))
            raise
        finally:
            held = manager.hold(held, True)
        record.set("driver", dict(record.data["driver"], held=held, kernels_held=stuck))
    return ["installed and held driver {}: {}".format(version, ", ".join(done))] if done else []


def _check_stacks(job: protocol.Driver, present: int, prefixes: List[str]) -> None:
    """Refuse a branch that is too old for the CUDA of a stack which the present one runs."""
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
                "That is in use by {}.".format(branch, major, listed(users)),
                "Set ort_driver={} or later. Or first remove those stacks, or deploy them with an "
                "older ort_cuda and ort_keep=1.".format(oldest),
            )


def _install(
    manager: Manager,
    job: protocol.Driver,
    signed: bool,
    before: Dict[str, str],
    releases: List[str],
) -> Tuple[str, List[str], Dict[str, str]]:
    """Return the module's version, the packages that changed, and the kernels to hold."""
    bridged = module.has_nvlink_bridge()
    fabric = job["fabric"] if bridged or job["nvswitch"] else None
    # All of it is one transaction, so that a refusal of any part leaves the host as it was.
    wanted = job["signed"] if signed else [*job["headers"], *job["packages"]]
    wanted = kernels.for_each_kernel(manager, wanted, releases) + kernels.matched_headers(before)
    renamed = []
    if fabric:  # its name changes between branches, and its files do not
        wanted.append({**fabric, "optional": False})
        others = _fabric_managers(before).items()
        renamed = [n for n, v in others if n != fabric["name"] and branch_of(n, v) != job["branch"]]
    manager.replacing = True
    try:
        done = provide(manager, wanted, leaving=renamed)
    except TaskError as failure:
        # A deb whose module does not build fails, and its log goes when it is cleared away.
        message = "No module of driver {} could be built.".format(job["branch"])
        cause = module.not_built(message) if "make.log" in failure.log else failure
        provide(manager, [])
        raise cause from None
    finally:
        about = {"branch": job["branch"], "module": job["module"], "pending": True}
        about["repository"] = bridged or any(each["nvidia"] for each in wanted)
        manager.record.set("driver", dict(manager.record.data.get("driver", {}), **about))
    manager.replacing = False

    stuck = {}
    pattern = job["signed_follower"] if signed else job["follower"]
    for kernel, follower in kernels.followers(manager, pattern).items() if pattern else ():
        try:
            done += provide(manager, [follower])
            # Each signed module needs its own release of the driver, which the hold keeps back.
            follows = not signed
        except RefusedError:
            follows = False
        if not follows:
            stuck[kernel] = follower["name"]
    version = module.prove(manager, releases)
    if fabric:
        done += provide(manager, [{**fabric, "version": version + "*"}])
    if bridged:
        done += provide(manager, kernels.for_each_kernel(manager, job["bridged"], releases))
    return version, done, stuck


def _fabric_managers(installed: Dict[str, str]) -> Dict[str, str]:
    return {name: installed[name] for name in installed if name.startswith("nvidia-fabric")}


def _to_hold(manager: Manager, release: str, ours: Sequence[str]) -> List[str]:
    """List the driver's packages, among them any of its release that no pattern names."""
    job = manager.job
    return [
        name
        for name, version in sorted(manager.everything().items())
        if upstream(version) == release
        or (is_driver(job, name) and (name in ours or branch_of(name, version) == job["branch"]))
    ]


def _is_lost(job: protocol.Driver, old: module.Module, served: List[str]) -> bool:
    """Say whether a failed run has replaced the old driver, or cost a kernel its module."""
    replaced = (old.branch, old.flavour) != (job["branch"], job["module"])
    return replaced or not all(map(module.on_disk, served))


def _put_back(
    failed: Manager,
    job: protocol.Driver,
    old: module.Module,
    before: Dict[str, str],
    served: List[str],
) -> Fault:
    """Reinstall the old driver for the kernels that it served, and say how that went."""
    progress("putting back driver " + old.version)
    former = job.copy()
    former["branch"], former["module"] = old.branch, old.flavour
    manager = manager_for(former, failed.record)
    manager.replacing = True
    branch, now = "{}.".format(old.branch), manager.everything()
    nvidia = any(each["nvidia"] for each in job["packages"])
    packages = []
    for name, had in before.items():
        if is_driver(job, name) and now.get(name) != had:
            # An archive may have dropped that release. Then the newest of its branch has to do.
            pattern = branch + "*" if upstream(had).startswith(branch) else ""
            packages.append(package(name, pattern, nvidia, preferred=had))
    added = [name for name in _fabric_managers(now) if name not in before]
    try:
        provide(manager, packages, leaving=added)
        message = "Driver {} was put back.".format(module.prove(manager, served))
        return finding("rolled-back", message, "None needed.", "warning")
    except TaskError as failure:
        message = "Driver {} could not be put back. {}".format(old.version, failure)
        remedy = "Do not reboot, into any kernel. Run again with ort_driver={}.".format(old.branch)
        return finding("driver-not-loaded", message, remedy)


def _must_be_signed(job: protocol.Driver) -> bool:
    """Say whether Secure Boot requires the distribution's signed module in place of DKMS's."""
    states = glob.glob("/sys/firmware/efi/efivars/SecureBoot-*")
    if not any(read_text(path).endswith("\x01") for path in states):
        return False
    if job["signed"]:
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
