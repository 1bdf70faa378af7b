"""The packages and other parts of a stack that a plan would change."""

from packaging.utils import canonicalize_version

from ..model.manifest import manifest_to_json
from ..model.records import Json
from ..model.stack import Lock, Spec
from ..onhost.stack.changes import Change, between, packages_of, parts_of
from .choose.model import StackPlan


def planned_changes(plan: StackPlan) -> tuple[list[Change], list[Change]] | None:
    """Return the parts and the packages that would change, or None if they are not resolved yet."""
    if plan.action not in ("install", "repair", "rollback"):
        return [], []
    installed = plan.installed
    lock = installed.previous_lock if installed and plan.action == "rollback" else plan.lock
    if not lock or not plan.spec:
        return None
    manifest = installed.manifest if installed else None
    old = _record(manifest.spec, manifest.lock) if manifest else {}
    new = _record(plan.spec, lock)
    built = packages_of(old)
    wanted = packages_of(new)
    # Compare with what is there now, since someone may have changed it after it was built.
    found = {}
    for name, version in installed.distributions if installed else ():
        if name in built and canonicalize_version(built[name][0]) == canonicalize_version(version):
            found[name] = built[name]
        else:
            found[name] = (version, "")  # its file is not known
    for name, (version, _) in wanted.items():
        if found.get(name) == (version, ""):
            found[name] = wanted[name]
    return between(parts_of(old), parts_of(new)), between(found, wanted)


def change_line(change: Change) -> str:
    """Show one change as a line: "+" for added, "-" for removed and "~" for replaced.

    >>> change_line({"name": "numpy", "old": "1.26.4", "new": "2.2.6"})
    '~ numpy 1.26.4 -> 2.2.6'
    >>> change_line({"name": "app", "old": "1.0", "new": "1.0"})
    '~ app 1.0, same version but other content'
    """
    name, old, new = change["name"], change["old"], change["new"]
    if old and old == new:
        return f"~ {name} {old}, same version but other content"
    if old and new:
        return f"~ {name} {old} -> {new}"
    return f"+ {name} {new}" if new else f"- {name} {old}"


def _record(spec: Spec, lock: Lock) -> Json:
    return dict(manifest_to_json("", spec, lock))
