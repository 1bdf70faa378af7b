"""Lock files (PEP 751), one for each stack and kind of host. A bundle is a folder of them too.

`packages` is standard, and any installer can use it. `tool.ort-gpu` holds the rest of the stack.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, parse_wheel_filename
from packaging.version import Version

from ...catalog.tables import parse_toml
from ...model.findings import FindingError, error, newer_format
from ...model.host import Host
from ...model.manifest import runtimes_from_json, runtimes_to_json, spec_from_json, spec_to_json
from ...model.stack import Artifact, Lock, Spec
from ...support.limits import TOO_DEEP
from ...support.local import write_atomically
from ...support.text import read_text
from ..choose.model import Target

FORMAT = 1


@dataclass(frozen=True)
class LockFile:
    """One lock file: the stack that it describes, its files, and the host that it was made on."""

    path: Path
    stack: str
    system: str  # the kind of host that it was made for; it serves any that its files fit
    gpus: str  # and that host's GPUs
    spec: Spec
    lock: Lock
    made_for: str = ""  # the inventory or the file of hosts, from the lock file's folder
    # Each name in `ort_files` and its path, from which a bundle copies it. A bundle's has none.
    sources: tuple[tuple[str, Path], ...] = ()

    @property
    def kind(self) -> tuple[str, str, str]:
        """The stack, the system and the GPUs, from which the file's name is made."""
        return self.stack, self.system, self.gpus

    def other_owner(self, source: Path | None) -> Path | None:
        """Return the file that this lock was made for, if that exists and is not `source`."""
        owner = (self.path.parent.resolve() / self.made_for).resolve()
        return owner if owner.is_file() and not (source and owner == source.resolve()) else None


def files_of(lock: Lock) -> list[Artifact]:
    """List all of a lock's files: packages, the C API, uv, build tools and any Python."""
    return [*lock.packages, *lock.extras, lock.uv, *lock.build_tools, *filter(None, [lock.python])]


def system_of(host: Host) -> str:
    """Name the kind of system that a lock is for, such as "ubuntu 22.04 aarch64 l4t 36.4"."""
    l4t = f" l4t {host.jetson.l4t.major}.{host.jetson.l4t.minor}" if host.jetson else ""
    # Point releases of RHEL and its kin share one glibc.
    version = host.os.version if host.os.id == "ubuntu" else host.os.version.partition(".")[0]
    return f"{host.os.id} {version} {host.arch}{l4t}"


def gpus_of(target: Target) -> str:
    """Name the GPUs that a lock is for, such as "sm75 sm86"."""
    return " ".join(f"sm{cc.major}{cc.minor}" for cc in target.capabilities)


def file_name(stack: str, system: str, gpus: str, number: int) -> str:
    """Return a lock file's name. `number` tells apart locks for the same kind of host.

    >>> file_name("default", "ubuntu 24.04 x86_64", "sm75", 2)
    'pylock.default-ubuntu-2404-x86_64-sm75-2.toml'
    """
    words = [stack, *system.replace(".", "").split(), *gpus.split()]
    if number > 1:
        words.append(str(number))
    return "pylock.{}.toml".format(re.sub(r"[^\w-]", "_", "-".join(words)))


def read_folder(folder: Path) -> list[LockFile]:
    """Read our lock files in a folder, and skip those of other tools."""
    # A folder that may not be read, or a link to one that is gone, must not pass for an empty one.
    paths = sorted(folder.iterdir()) if os.path.lexists(folder) else []
    found = (_read(path) for path in paths if path.match("pylock.*.toml"))
    return [lock for lock in found if lock]


def _read(path: Path) -> LockFile | None:
    """Read a lock file, or return None if it is another tool's. A damaged one is an error."""
    try:
        data = parse_toml(read_text(path))
        if "ort-gpu" not in data.get("tool", {}) and data["created-by"] != "ort-gpu":
            return None
        ours = data["tool"]["ort-gpu"]  # it comes last, so a file that was cut short lacks some
        if ours["format"] > FORMAT:
            raise FindingError(newer_format(path, ours["format"]))
        lock = Lock(
            packages=tuple(_artifact(package, path.parent) for package in data["packages"]),
            uv=_artifact(ours["installer"], path.parent),
            extras=tuple(_artifact(extra, path.parent) for extra in ours["extras"]),
            system=tuple(ours["system-packages"].items()),
            python=_artifact(ours["python"], path.parent) if "python" in ours else None,
            build_tools=tuple(_artifact(each, path.parent) for each in ours.get("build-tools", ())),
            own_runtimes=runtimes_from_json(ours.get("own-runtimes", {})),
        )
        spec = spec_from_json(json.loads(ours["spec"]))
        sources = tuple(
            (name, Path(os.path.normpath(path.parent.resolve() / source)))
            for name, source in ours.get("sources", {}).items()
        )
        kind = (ours["stack"], ours["system"], ours["gpus"])
        file = LockFile(path, *kind, spec, lock, ours.get("made-for", ""), sources)
        _check(file, ours.get("digest"))
        return file
    except (OSError, LookupError, TypeError, ValueError, AttributeError, RecursionError) as problem:
        reason = (
            f"it lacks {problem}, as if cut short" if isinstance(problem, KeyError) else problem
        )
        reason = f"it is {TOO_DEEP}" if isinstance(problem, RecursionError) else reason
        message = f"{path} cannot be read as a lock file: {reason!s:.300}."
        raise FindingError(
            error("bad-setting", message, "Restore it, or delete it and run `ort-gpu lock`.")
        ) from None


def _check(file: LockFile, digest: object) -> None:
    """Raise ValueError for a damaged lock. Those of the first release have no digest."""
    if not all(isinstance(text, str) for text in (*file.kind, file.made_for)):
        raise ValueError("its stack, system, gpus and made-for must be text")
    if not any(package.name.startswith("onnxruntime") for package in file.lock.packages):
        raise ValueError("ONNX Runtime is not among its packages")
    for each in (*file.lock.packages, file.lock.uv):
        if each.filename.endswith(".whl"):
            parse_wheel_filename(each.filename)
    if not all(re.fullmatch("[0-9a-f]{64}", listing) for _, listing in file.spec.files):
        raise ValueError("a hash of its ort_files is damaged")
    if digest is not None and digest != _digest(file):
        raise ValueError("a part of it was lost or changed after it was written")


def _digest(file: LockFile) -> str:
    """Digest what a lock installs. Its layout and its URLs may change, as for a mirror."""
    lock = file.lock
    pins = sorted((f.name, str(Version(f.version)), f.filename, f.sha256) for f in files_of(lock))
    return hashlib.sha256(json.dumps([file.kind, pins, sorted(lock.system)]).encode()).hexdigest()


def write(file: LockFile) -> bool:
    """Write a lock file, and return whether that changed it."""
    import tomli_w
    from packaging.pylock import Pylock

    folder, lock = file.path.parent, file.lock

    def document(files: Iterable[Artifact], tool: dict[str, Any] | None) -> Mapping[str, Any]:
        return Pylock(
            lock_version=Version("1.0"),
            created_by="ort-gpu",
            requires_python=SpecifierSet(f"=={file.spec.python.version}.*"),
            packages=[_package(each, folder) for each in files],
            tool=tool,
        ).to_dict()

    def tables(*files: Artifact) -> Any:
        return document(files, None)["packages"]

    sources = {name: os.path.relpath(path, folder.resolve()) for name, path in file.sources}
    runtimes = runtimes_to_json(lock)
    ours: dict[str, Any] = {
        "format": FORMAT,
        "digest": _digest(file),
        "stack": file.stack,
        "system": file.system,
        "gpus": file.gpus,
        "made-for": file.made_for,
        "spec": json.dumps(spec_to_json(file.spec)),  # as in a manifest; TOML has no null
        **({"sources": sources} if sources else {}),
        **({"own-runtimes": runtimes} if runtimes else {}),
        "system-packages": dict(lock.system),
        "installer": tables(lock.uv)[0],
        "extras": tables(*lock.extras),
        **({"python": tables(lock.python)[0]} if lock.python else {}),
        **({"build-tools": tables(*lock.build_tools)} if lock.build_tools else {}),
    }
    text = tomli_w.dumps(document(lock.packages, {"ort-gpu": ours}))
    if file.path.exists():
        old = parse_toml(read_text(file.path))
        old.get("tool", {}).get("ort-gpu", {}).setdefault("digest", ours["digest"])
        if old == parse_toml(text):
            return False
    write_atomically(file.path, f"# {file.stack}: {file.spec}\n{text}")
    return True


def _package(artifact: Artifact, folder: Path) -> Any:
    """Return the PEP 751 entry for a file. A local file gets a path relative to `folder`."""
    from packaging.pylock import Package, PackageSdist, PackageWheel

    file: dict[str, Any] = {"name": artifact.filename, "hashes": {"sha256": artifact.sha256}}
    file["size"] = artifact.size or None
    if artifact.local:
        file["path"] = os.path.relpath(artifact.path, folder.resolve())
    else:
        file["url"] = artifact.url
    name, version = NormalizedName(artifact.name), Version(artifact.version)
    if artifact.filename.endswith(".whl"):
        return Package(name=name, version=version, wheels=[PackageWheel(**file)])
    return Package(name=name, version=version, sdist=PackageSdist(**file))


def _artifact(package: dict[str, Any], folder: Path) -> Artifact:
    """Read a PEP 751 entry. `Pylock.from_dict` would refuse stored locks that name a .tar.bz2."""
    file = package["wheels"][0] if "wheels" in package else package["sdist"]
    name, sha256 = file["name"], file["hashes"]["sha256"]
    # Both become parts of paths on hosts.
    if not re.fullmatch(r"\w[\w.+!-]*", name) or not re.fullmatch(r"[0-9a-f]{64}", sha256):
        raise ValueError(f"bad name or hash of {name!r}")
    url = file.get("url") or Path(os.path.normpath(folder.resolve() / file["path"])).as_uri()
    return Artifact(package["name"], package["version"], name, sha256, file.get("size", 0), url)
