"""The packages that are installed in an environment, read from their metadata and their files."""

import csv
import os
import re
from typing import Dict, List, Optional, Sequence, Set

from ..agent import files
from ..checks import elf
from ..stack.content import Digests, as_hex, differing
from ..stack.metadata import normal
from . import protocol
from .journal import files_in
from .own_runtime import holds_runtime, providers
from .uses import read_binary, sort_files

_FOLDER = re.compile(r"([\w.]+)-(\d[\w.+!]*)(?:-.*)?\.(?:dist|egg)-info$")
# The files that must be present. Container images often drop the others, and still work.
_VITAL = re.compile(
    r"onnxruntime/(__init__\.py|capi/(\w+\.py|.*(pybind11_state|_cuda|_shared).*\.so))$"
    r"|nvidia/.*\.so"
)
# ONNX Runtime's Python module is left out, since people clear its flag for an executable stack.
_HASHED = re.compile(r"nvidia/|.*_providers_")
_MODULE = re.compile(r"([A-Za-z]\w*)(/.*|(\.[\w-]+)?)\.(py|so)$")


def text(*parts: str) -> str:
    """Return the text of the file at the joined path, or "" if it cannot be read."""
    try:
        return files.read_text(os.path.join(*parts)) or ""
    except OSError:
        return ""


def record(site: str, folder: str) -> List[List[str]]:
    """Return the path, hash and size of each file of the package whose metadata is in `folder`."""
    return [row for row in csv.reader(text(site, folder, "RECORD").splitlines()) if len(row) == 3]


def installed(site: str) -> List[str]:
    """List the .dist-info and .egg-info names in `site`, except empty leftovers of an uninstall."""
    names = filter(_FOLDER.match, os.listdir(site) if os.access(site, os.R_OK) else ())
    paths = (os.path.join(site, name) for name in names)
    return sorted(os.path.basename(p) for p in paths if os.path.isfile(p) or any(files_in(p)))


def distributions(sites: Sequence[str], fully: bool) -> List[protocol.DistributionRecord]:
    """Describe every package in `sites`. `fully` also reads GPU code and compares hashes."""
    found = []
    for site in sites:
        records = {folder: record(site, folder) for folder in installed(site)}
        corrupt = _corrupt(site, records) if fully else set()
        for folder, rows in records.items():
            name, version = _FOLDER.findall(folder)[0]
            vital = {path: size for path, _, size in rows if _VITAL.match(path)}
            paths = [row[0] for row in rows]
            header = text(site, folder, "METADATA").partition("\n\n")[0]
            each: protocol.DistributionRecord = {
                "name": normal(name),
                "version": version,
                "site": site,
                "folder": folder,
                "installer": text(site, folder, "INSTALLER").strip(),
                "requires": re.findall(r"^Requires-Dist: *(.*)", header, re.M),
                "files": {path: int(size) if size.isdigit() else 0 for path, size in vital.items()},
                "missing": [path for path in vital if not os.path.exists(os.path.join(site, path))],
                "corrupt": sorted(corrupt.intersection(vital)),
                "code": _code(site, paths) if fully and not vital else None,
                "own_ort": [] if vital else _own_ort(site, paths),
            }
            found.append(each)
    return found


def _code(site: str, paths: List[str]) -> Optional[protocol.CudaCode]:
    """Read a package's binaries, and keep those that have to do with CUDA."""
    names, copies = sort_files(paths)
    readings = filter(None, (read_binary(name, os.path.join(site, name)) for name in names))
    binaries = [each for each in readings if each["linked"] or each["opened"] or each["code_size"]]
    if not binaries and not copies:
        return None
    headers = [elf.read(os.path.join(site, each["name"])) for each in binaries]
    folders = [f for each in headers for f in each.get("rpath", []) + each.get("runpath", [])]
    return {
        "modules": sorted({match.group(1) for match in map(_MODULE.match, paths) if match}),
        "binaries": binaries,
        "copies": copies,
        "folders": sorted(set(folders), key=folders.index),
        "extends_torch": any("libc10.so" in each.get("needed", ()) for each in headers),
    }


def _own_ort(site: str, paths: List[str]) -> List[str]:
    names, _ = sort_files(paths)
    has_copy = any(holds_runtime(name, os.path.join(site, name)) for name in names)
    return providers(names) if has_copy else []


def _corrupt(site: str, records: Dict[str, List[List[str]]]) -> Set[str]:
    """Find the libraries whose size matches their RECORD entry, but whose hash does not.

    A library of another size was stripped or patched on purpose, or else does not load at all.
    """
    digests: Digests = {}
    for folder, rows in records.items():
        if text(site, folder, "INSTALLER").strip() == "conda":  # it patches what it installs
            continue
        for name, digest, size in rows:
            path = os.path.join(site, name)
            hashed = _VITAL.match(name) and _HASHED.match(name) and digest.startswith("sha256=")
            if hashed and os.access(path, os.R_OK) and str(os.path.getsize(path)) == size:
                digests.setdefault(path, set()).add(as_hex(digest))
    return {os.path.relpath(path, site) for path in differing(digests)}
