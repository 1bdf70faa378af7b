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
    old, new = _record(manifest.spec, manifest.lock) if manifest else {}, _record(plan.spec, lock)
    # What is there now counts, and someone may have changed it since it was built.
    built, found = packages_of(old), {}
    for name, version in installed.distributions if installed else ():
        same = name in built and len({*map(canonicalize_version, (built[name][0], version))}) == 1
        found[name] = built[name] if same else (version, "")
    wanted = packages_of(new)
    found |= {name: wanted[name] for name in wanted if found.get(name) == (wanted[name][0], "")}
    return between(parts_of(old), parts_of(new)), between(found, wanted)


def change_line(change: Change) -> str:
    name, old, new = change["name"], change["old"], change["new"]
    if old and new:
        return f"~ {name} {old}" + (", from another file" if old == new else f" -> {new}")
    return f"+ {name} {new}" if new else f"- {name} {old}"


def _record(spec: Spec, lock: Lock) -> Json:
    return dict(manifest_to_json("", spec, lock))
