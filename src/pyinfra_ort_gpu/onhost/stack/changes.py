"""Lists what differs between two generations, for plans and for the history."""

from typing import Dict, List, Mapping, Optional, Tuple

from ...model.records import Json, TypedDict
from .listing import trees_of
from .metadata import normal

Versions = Mapping[str, Tuple[str, str]]  # by name, a version and the hash of its file


class Change(TypedDict):
    """A package or part that changed. If `old` equals `new`, only its file is another."""

    name: str
    old: Optional[str]  # None: it is added
    new: Optional[str]  # None: it is removed


def between(old: Versions, new: Versions) -> List[Change]:
    """List what was added, removed or changed, by name.

    >>> between({"a": ("1", "x"), "b": ("1", "y")}, {"a": ("2", "z"), "b": ("1", "y")})
    [{'name': 'a', 'old': '1', 'new': '2'}]
    """
    return [
        Change(
            name=name,
            old=old[name][0] if name in old else None,
            new=new[name][0] if name in new else None,
        )
        for name in sorted({*old, *new})
        if old.get(name) != new.get(name)
    ]


def packages_of(manifest: Json) -> Dict[str, Tuple[str, str]]:
    """Return the version and the hash of each package in a manifest, by its normalized name."""
    return {normal(p["name"]): (p["version"], p["sha256"]) for p in manifest.get("packages", [])}


def parts_of(manifest: Json) -> Versions:
    """Return the versions of what a stack is made of, besides its Python packages."""
    parts = {
        "Python": "{python[version]}",
        "CUDA": "{cuda[version]} ({cuda[source]})",
        "cuDNN": "{cudnn[version]}",
        "TensorRT": "{tensorrt[releases]}",
    }
    present = (name for name in parts if manifest.get(name.lower()))
    versions = {name: (parts[name].format(**manifest), "") for name in present}
    for tree in trees_of(manifest):
        versions["files/" + tree["name"]] = (tree["sha256"][:8], tree["sha256"])
    return versions
