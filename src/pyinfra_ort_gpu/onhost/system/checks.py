"""What a simulated transaction must pass before it is carried out."""

import glob
import os
import re
import shutil
from fnmatch import fnmatchcase
from typing import Dict

from ..agent.channel import TaskError
from . import protocol
from .dependents import Generation, describe_generations, find_generations, packages_used
from .kernels import KERNEL
from .managers.base import Manager, Transaction
from .names import branch_of, is_driver, without_epoch

_SPARE = 50 << 20  # bytes that an installation leaves free
# Matches in the name of a package whose files a stack may link to.
_CUDA_LIBRARY = re.compile(r"cud[an]|^lib(cu(?!rl|ps)|nv|npp)")


class RefusedError(TaskError):
    """A transaction was not begun, so the host is as it was."""

    def __init__(self, message: str, remedy: str, log: str = "") -> None:
        super().__init__("package-failed", message, remedy, log)


def check(manager: Manager, transaction: Transaction) -> None:
    """Raise TaskError if a simulated transaction would harm the host, or would not fit on it."""
    check_branch(manager.job, transaction.versions)
    _check_harmless(manager, transaction)
    _check_unused(manager, transaction)
    _check_toolkits(manager, transaction)
    _check_room(manager, transaction)


def check_branch(job: protocol.SystemRequest, versions: Dict[str, str]) -> None:
    """Refuse packages of another driver branch than the planned one.

    Ubuntu's packages of a retired branch are stubs that install a later one.
    """
    if not job["branch"]:
        return
    for name, version in sorted(versions.items()):
        # Tools such as nvidia-modprobe work with any branch, whatever their own version.
        decisive = re.search("dkms|kmod|libcuda1|driver", name)
        branch = branch_of(name, version if decisive else "")
        if is_driver(job, name) and branch not in (None, job["branch"]):
            message = "Nothing was installed, since the packages of driver {} would bring {} ({})."
            remedy = "Set ort_driver={}, if the host's GPUs can use that branch.".format(branch)
            raise RefusedError(message.format(job["branch"], branch, name), remedy)


def _check_harmless(manager: Manager, transaction: Transaction) -> None:
    """Refuse to bring a kernel, to remove a package, or to touch the driver outside its deploy."""
    job = manager.job
    touched = transaction.new + transaction.changed + transaction.removed
    drivers = [name for name in touched if is_driver(job, name)]
    harm = []
    remedy = "Resolve that conflict by hand, {}.".format(manager.remedy_end)
    if drivers and not job["branch"]:
        harm.append("change the driver's packages ({})".format(", ".join(drivers)))
    others = [name for name in transaction.removed if name not in drivers]
    if others:
        harm.append("remove " + ", ".join(others))
    kernels = sorted(filter(KERNEL.fullmatch, transaction.versions))
    if kernels:
        harm.append("bring a kernel ({})".format(", ".join(kernels)))
        remedy = "Upgrade the kernel, reboot, and run again."
    if harm:
        message = "Nothing was installed, since it would {}.".format(" and ".join(harm))
        raise RefusedError(message, remedy)


def _check_unused(manager: Manager, transaction: Transaction) -> None:
    """Refuse another version of a library that a generation uses, whoever owns its stack."""
    names = [
        n for n in transaction.changed if _CUDA_LIBRARY.search(n) and not is_driver(manager.job, n)
    ]
    replaced = {
        name: version
        for name, version in manager.installed(names).items()
        if without_epoch(version) != without_epoch(transaction.versions[name])
    }
    if not replaced:
        return
    generations = find_generations(manager.record.names("prefixes"))
    used = packages_used(manager, generations, interpreters=False)
    for name, old in sorted(replaced.items()):
        new = transaction.versions[name]
        users = [each for each in used.get(name, ()) if not _is_restored(each, name, old, new)]
        if users:
            raise RefusedError(
                "Nothing was installed, since it would replace {} {} with {}. "
                "That is in use by {}.".format(name, old, new, describe_generations(users)),
                "Choose settings that suit the installed version, or remove those stacks first. "
                "If they can run with the new version, install it by hand.",
            )


def _is_restored(generation: Generation, name: str, old: str, new: str) -> bool:
    """Say whether replacing `old` with `new` restores the TensorRT that a generation needs."""
    manifest = generation.manifest()
    try:
        cuda_major = manifest["cuda"]["version"].partition(".")[0]
        wanted = "{}.*cuda{}.*".format(manifest["tensorrt"]["releases"], cuda_major)
    except (KeyError, TypeError, AttributeError):
        return False
    is_tensorrt = name.startswith(("libnvinfer", "libnvonnxparser"))
    return is_tensorrt and fnmatchcase(new, wanted) and not fnmatchcase(old, wanted)


def _check_toolkits(manager: Manager, transaction: Transaction) -> None:
    """Refuse to install over a runfile's toolkit, whose files a later removal would delete."""
    minors = re.findall(r"^(?:cuda-|lib)\S+-(\d\d)-(\d)$", "\n".join(transaction.new), re.M)
    for home in sorted({"/usr/local/cuda-{}.{}".format(*minor) for minor in minors}):
        found = glob.glob(home + "/targets/*/lib/libcu*.so.*") or glob.glob(
            home + "/lib64/libcu*.so.*"
        )
        libraries = [path for path in found if not os.path.islink(path)]
        if libraries and not any(map(manager.owner, libraries)):
            raise RefusedError(
                "Nothing was installed, since it would overwrite the toolkit in {}, "
                "which came from no package.".format(home),
                "Complete that toolkit with its own installer, or use ort_cuda_source=wheels.",
            )


def _check_room(manager: Manager, transaction: Transaction) -> None:
    """Fail unless there is room to download and unpack the packages, which may share a disk."""
    needs: Dict[int, int] = {}  # bytes, by device
    toolkit = any(re.search(r"-\d\d-\d$", name) for name in transaction.new + transaction.changed)
    places = {
        "/var/cache": transaction.download,
        "/usr/local" if toolkit else "/usr": transaction.size,
    }
    for place, size in places.items():
        while not os.path.isdir(place):
            place = os.path.dirname(place)
        device = os.stat(place).st_dev
        needs[device] = needs.get(device, _SPARE) + size
        free = shutil.disk_usage(place).free
        if free < needs[device]:
            message = "The packages need about {} MB in {}, which has {} MB.".format(
                needs[device] >> 20, place, free >> 20
            )
            remedy = "Free some space, {}.".format(manager.remedy_end)
            raise TaskError("disk-full", message, remedy)
