"""What differs between two generations. Plans and the history both say it with this."""

from typing import Dict, List, Mapping, Optional, Tuple

from ...model.records import Json, TypedDict
from .metadata import normal

Versions = Mapping[str, Tuple[str, str]]  # by name, a version and the hash of its file


class Change(TypedDict):
    """With the same version on both sides, it is another file of that version."""

    name: str
    old: Optional[str]  # None: it is added
    new: Optional[str]  # None: it is removed


def between(old: Versions, new: Versions) -> List[Change]:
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
    return {name: (parts[name].format(**manifest), "") for name in present}
