"""Plans a stack from its lock file, or from a bundle. This needs no network."""

from dataclasses import replace
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from ...model.findings import Finding, FindingError, causes_first, error, warning
from ...model.host import Host
from ...model.stack import Spec
from ...model.wheels import Catalog
from ...settings import HostSettings, StackSettings
from ...support.once import once
from ...support.tags import supported_tags
from ...system.managers import manager_of
from ..choose.drift import changes
from ..choose.model import ResolverInputs, StackPlan, platform_of
from ..choose.stack import resolve_stack
from ..choose.target import find_target
from .lockfiles import LockFile, gpus_of, read_folder, system_of

LOCK_AGAIN = (
    "Run `ort-gpu lock INVENTORY` with this run's settings, and then `ort-gpu bundle` if you use "
    "one. Until then the stack stays as it is."
)

_read_once = once(read_folder)


def lock_folder(settings: HostSettings) -> Path:
    """Return the folder of lock files: `ort_locks`, or else `locks/` in the fleet's folder."""
    return settings.locks or (settings.folder or Path.cwd()) / "locks"


def _refuse_misplaced_locks(settings: HostSettings) -> None:
    """Raise if the working folder has locks that may be this inventory's, and would be ignored."""
    here = Path.cwd() / "locks"
    folder = lock_folder(settings)
    if here == folder or not settings.inventory:
        return
    owners = (file.other_owner(Path(settings.inventory)) for file in _read_once(here))
    if any(not owner or owner.suffix != ".py" for owner in owners):
        message = f"There are locks in {here}, but this inventory's belong in {folder}."
        remedy = "Move them there, or name their folder in ort_locks."
        raise FindingError(error("bad-setting", message, remedy))


def lock_files(settings: HostSettings) -> tuple[list[LockFile], list[Finding]]:
    """Return the locks to follow, and a warning if the folder holds another inventory's.

    Nobody can tell whether those were meant, so with that warning no new generation is made.
    """
    folder = settings.bundle or lock_folder(settings)
    files = _read_once(folder)
    if settings.bundle:
        for file in files:
            # Only its last table tells a bundle of the first release from a cut copy.
            if file.spec.python.standalone and file.lock.uv.local and not file.lock.python:
                message = f"{file.path} lacks its Python, as if cut short."
                raise FindingError(error("bad-setting", message, "Run `ort-gpu bundle` again."))
    elif settings.locks and not files and not settings.locking:
        message = f"ort_locks names {folder}, which holds no lock file."
        remedy = "Correct the path, or run `ort-gpu lock`."
        raise FindingError(error("bad-setting", message, remedy))
    elif not settings.locks and not files:
        _refuse_misplaced_locks(settings)
    elif not settings.locks and settings.inventory:
        # Nobody named this folder. Locks for described hosts are meant for any inventory.
        owners = (file.other_owner(Path(settings.inventory)) for file in files)
        owner = next((each for each in owners if each and each.suffix == ".py"), None)
        if owner:
            message = (
                f"{folder} holds the locks of {owner}, so this inventory does not follow them."
            )
            remedy = (
                "To follow them, set ort_locks=locks. Otherwise give one of the two inventories "
                "an ort_locks of its own, and move its locks there or run `ort-gpu lock` for it."
            )
            return [], [warning("lock-stale", message, remedy)]
    return files, []


def is_locked(shared: HostSettings, files: list[LockFile]) -> bool:
    """Say whether this run may install only what a lock names. `ort-gpu lock` makes new ones."""
    return bool(files or shared.bundle) and not shared.locking


def follow_locks(
    host: Host, shared: HostSettings, plan: StackPlan, inputs: ResolverInputs, files: list[LockFile]
) -> StackPlan | None:
    """Return the plan that a lock file gives in place of `plan`, or None if locks do not apply.

    Raises FindingError if the stack must follow a lock, and none fits.
    """
    if plan.held:
        return plan_by_new_lock(host, plan.settings, inputs, files)
    if plan.settled or not (files or shared.bundle):
        return None
    if shared.locking and plan.installed and plan.installed.manifest:
        # An installed stack is locked as it is, and not moved to another distribution's lock.
        in_use = plan.installed.manifest.lock.hashes
        files = [f for f in files if f.system == system_of(host) or f.lock.hashes == in_use]
    locked = plan_by_lock(host, plan.settings, inputs, files)
    if isinstance(locked, StackPlan):
        return locked
    if shared.locking:  # a new lock is about to be made
        return None
    raise FindingError(locked)


def plan_by_lock(
    host: Host, settings: StackSettings, inputs: ResolverInputs, files: list[LockFile]
) -> StackPlan | Finding:
    """Return the plan from the best lock that fits, or an error that says why none does."""
    installed = host.prefix.stack(settings.name)
    in_use = installed.manifest.lock.hashes if installed and installed.manifest else None
    system = system_of(host)
    target, _ = find_target(host, settings)
    gpus = gpus_of(target)

    def preference(file: LockFile) -> tuple[bool, bool, bool, Version]:
        release = file.spec.wheel.build.version
        return file.system == system, file.gpus == gpus, file.lock.hashes == in_use, release

    name = settings.name_in_locks
    own = (file for file in files if file.stack == name and _same_machine(host, file))
    objections = []
    for file in sorted(own, key=preference, reverse=True):
        # NVIDIA's repositories differ, so a lock shows only what its own distribution's carries.
        carried = (file.spec.cuda.version,) if file.system == system else None
        offered = replace(inputs, locked=file.spec).with_lookups(cuda_minors=carried)
        only = Catalog((), inputs.catalog.cuda, inputs.catalog.cudnn)
        plan = resolve_stack(host, settings, replace(offered, catalog=only))
        if plan.settled:
            return plan
        wheel = _uninstallable_wheel(host, file)
        if not plan.spec or portable(plan.spec) != portable(file.spec):
            objection = _objection(host, settings, offered, file)
        elif wheel:
            objection = f"{wheel} cannot be installed on {host.arch} with glibc {host.glibc}."
        else:
            return _following(plan, _for_package_manager(host, file), in_use)
        objections.append(f"{file.path.name} does not fit: {objection}")
    message = objections[0] if objections else f"Stack {settings.name} has no lock for {system}."
    return error("lock-stale", message, LOCK_AGAIN)


def _same_machine(host: Host, file: LockFile) -> bool:
    """Compare the architecture, and on a Jetson the L4T release, which its packages belong to."""
    same_l4t = file.system.partition(" l4t ")[2] == system_of(host).partition(" l4t ")[2]
    return same_l4t and file.spec.wheel.build.arch == host.arch


def _uninstallable_wheel(host: Host, file: LockFile) -> str | None:
    """Name a wheel of the lock whose tags the host does not accept."""
    assert host.glibc
    accepted = set(supported_tags(file.spec.python.version, host.arch, host.glibc))
    for each in (*file.lock.packages, file.lock.uv):
        name = each.filename
        if name.endswith(".whl") and accepted.isdisjoint(parse_wheel_filename(name)[3]):
            return name
    return None


def _for_package_manager(host: Host, file: LockFile) -> LockFile:
    """Spell the system packages' versions for this host: 1+cuda12.9 in apt is 1.cuda12.9 in dnf."""
    platform = platform_of(host)
    if file.system == system_of(host) or not platform:
        return file
    manager = manager_of(platform)
    system = tuple((name, manager.spell_version(version)) for name, version in file.lock.system)
    return replace(file, lock=replace(file.lock, system=system))


def plan_by_new_lock(
    host: Host, settings: StackSettings, inputs: ResolverInputs, files: list[LockFile]
) -> StackPlan | None:
    """Return a plan that ends a hold, if the stack has been locked anew since its rollback.

    The lock of the generation that was rolled back does not count.
    """
    installed = host.prefix.stack(settings.name)
    assert installed
    if installed.previous and not installed.previous_hashes:  # damage hides what it left
        return None
    left = (settings.name_in_locks, installed.previous_hashes)
    if any((file.stack, file.lock.hashes) == left for file in files):
        return None
    plan = plan_by_lock(host.without_holds(), settings, inputs, files)
    if not isinstance(plan, StackPlan) or plan.action != "install":
        return None
    return replace(plan, installed=installed)  # the host ends only a hold that the plan has seen


def portable(spec: Spec) -> Spec:
    """Return what a lock file fixes of a spec: no paths, own code, files or strictness."""
    return replace(
        spec,
        own_code=(),
        files=(),
        strict=False,
        python=replace(spec.python, path=""),
        cuda=replace(spec.cuda, folders=()),
        cudnn=replace(spec.cudnn, folder=spec.cudnn.folder and "host"),
        tensorrt=spec.tensorrt and replace(spec.tensorrt, folder=""),
    )


def _following(plan: StackPlan, file: LockFile, in_use: frozenset[str] | None) -> StackPlan:
    """Return the plan with the lock file's files, and a warning if they downgrade ORT."""
    lock = file.lock.with_own(plan.application.own_files)
    if plan.action != "install" and lock.hashes != in_use:
        plan = replace(plan, action="install")
    findings = list(plan.findings)
    manifest = plan.installed and plan.installed.manifest
    installed = manifest and manifest.spec.wheel.build.version
    if installed and installed > file.spec.wheel.build.version:
        message = f"{file.path.name} takes stack {plan.name} back from ORT {installed}."
        remedy = "If that lock is another inventory's, give this one its own ort_locks."
        findings.append(warning("lock-stale", message, remedy))
    reasons = (f"It is locked by {file.path.name}.",)
    plan = replace(plan, lock=lock, lock_file=file.path.name)
    return replace(plan, reasons=reasons, findings=causes_first(findings))


def _objection(host: Host, settings: StackSettings, inputs: ResolverInputs, file: LockFile) -> str:
    """Say why a lock's stack does not suit this host and its settings, to follow a colon."""
    build = file.spec.wheel.build
    pins = (settings.version, inputs.application.ort)
    if not all(pin.allows(build.version) for pin in pins):
        return f"it holds ORT {build.version}, which the settings rule out."
    only_that_release = replace(inputs, catalog=replace(inputs.catalog, ort=(build,)))
    plan = resolve_stack(host, settings, only_that_release)
    if not plan.spec:
        return next(f.message for f in plan.findings if f.severity == "error").splitlines()[-1]
    if plan.spec.python.standalone and not file.spec.python.standalone:
        return f"it needs the host's own Python {file.spec.python.version}, and there is none."
    if plan.spec.application != file.spec.application:
        return "the application's requirements have changed since it was made."
    differences = ", ".join(changes(file.spec, plan.spec))
    return f"to suit this host and its settings, it would have to change {differences}."
