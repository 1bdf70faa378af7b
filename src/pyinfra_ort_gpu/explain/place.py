"""Works out which installer, platform and Python a log came from, so that its remedies fit."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from ..catalog.store import load_catalog
from .phrases import FOLD, squeeze
from .rules.tables import load, phrases_of
from .scan import ScanResult

_DATA = load("clues")
COMPONENTS: dict[str, str] = {tag: row["name"] for tag, row in _DATA["component"].items()}
_MARKS: dict[bytes, str] = {
    squeeze(mark.encode().translate(FOLD)): tag
    for tag, row in _DATA["component"].items()
    for mark in phrases_of(row["marks"])
}
_MARK = re.compile(
    b"|".join(map(re.escape, _MARKS))
    + rb"|-packages/(?P<package>\w{2,40})/(?=[\w/.-]{1,200}(?:\.py(?:,line|in)|\.so))"
    + rb"|traceback\(most|warnings\.warn\("  # these end what was said before
)
_NAMES = "|".join(f"(?P<{tag}>{name})" for tag, name in COMPONENTS.items())
_NAME = re.compile(rf"(?<![\w/\\.-])(?:{_NAMES})(?![\w/\\-])".encode())
_TAGS = {
    group: {tag: phrases_of(phrases) for tag, phrases in _DATA[group].items()}
    for group in ("tool", "board", "system", "gpu", "inside")
}
_VALUES = {name: phrases_of(phrases) for name, phrases in _DATA["value"].items()}
CLUE_PHRASES = [p for table in (*_TAGS.values(), _VALUES) for each in table.values() for p in each]


@dataclass(frozen=True)
class Place:
    """Where a log came from.

    `tags`, such as "uv" or "jetson", choose among a rule's wordings. `values`, such as the path of
    the log's Python, fill them in.
    """

    tags: frozenset[str]
    values: dict[str, str]


def component_at(before: bytes, after: bytes) -> str:
    """Name the component that printed the message between these two texts, or return "".

    That is the one whose mark (see rules/clues.toml) comes last on this line, or else one that the
    line names. Failing both, it is the last one marked before, such as the package of a traceback's
    last frame.

    >>> component_at(b"no kernel image is available", b" to PyTorch")
    'torch'
    """
    line = before.rpartition(b"\n")[2]
    if not _marks(line):
        named = _NAME.search(line + after)
        if named:
            return str(named.lastgroup)
    marks = _marks(before)
    if not marks:
        return ""
    package = marks[-1]["package"] or b""
    return _MARKS.get(marks[-1][0], package.decode())


def _marks(text: bytes) -> list[re.Match[bytes]]:
    return list(_MARK.finditer(squeeze(text.translate(FOLD))))


def place_of(scan: ScanResult, tool: str | None, inspect_this_machine: bool = False) -> Place:
    """Work out where a scanned log came from. `tool` overrides the installer that it shows.

    With `inspect_this_machine`, an environment on this machine may tell which installer made it.
    """
    shown = {
        group: next((tag for tag, phrases in table.items() if scan.clues.keys() & phrases), "")
        for group, table in _TAGS.items()
    }
    found = {
        name: next((scan.clues[phrase] for phrase in phrases if phrase in scan.clues), {})
        for name, phrases in _VALUES.items()
    }
    values = {f"log_{name}": each["version"] for name, each in found.items() if "version" in each}
    tags = set()
    prefix = found["python"].get("prefix", "")
    if prefix in ("/usr", "/usr/local") or prefix.endswith("/.local"):
        tags.add("unisolated")
        python = f"python{values['log_python']}"
        values.update(python=python, interpreter=f'"$(command -v {python})"')
    elif prefix:
        python = f"{prefix}/bin/python"
        values.update(python=python, interpreter=python, environment=f"-p {prefix} ")
    elif scan.windows_python:
        scripts = "\\Scripts" if scan.windows_python.lower().endswith("env") else ""
        python = f"{scan.windows_python}{scripts}\\python.exe"
        values.update(python=python, interpreter=python)
    if scan.on_windows:
        shown["board"] = "windows"
    if inspect_this_machine and shown["tool"] in ("", "python", "conda"):
        tool = tool or _tool_here(prefix, shown["tool"])
    shown["tool"] = tool or shown["tool"]
    tags.update(shown.values())
    tags.update([tag for tag, others in _DATA["also"].items() if tags.intersection(others)])
    if "native" in tags and shown["board"] in ("arm", "jetson"):
        tags.add("native_on_arm")
    # A Jetson's wheels come from elsewhere, and have versions of their own.
    if "log_pin" in values and shown["board"] != "jetson":
        replacement = _replacement_for(Version(values["log_pin"]))
        if replacement:
            tags.add("withdrawn")
            values["replacement"] = str(replacement)
    return Place(frozenset(tags), values)


def _replacement_for(pinned: Version) -> Version | None:
    """Return the release to use in place of an onnxruntime-gpu that the index does not offer.

    That is the latest of the same minor version, or else the next release. Returns None if the
    release is offered, or if it is too old or too new for the catalogue to tell.

    >>> _replacement_for(Version("1.20.1")), _replacement_for(Version("1.20.2"))
    (<Version('1.20.2')>, None)
    """
    offered = sorted({build.version for build in load_catalog().ort})
    is_exact = len(pinned.release) == 3  # "1.13" may be the start of "1.13.*"
    if not is_exact or pinned in offered or not offered[0] < pinned < offered[-1]:
        return None
    same_minor = [version for version in offered if version.release[:2] == pinned.release[:2]]
    return max(same_minor, default=min(version for version in offered if version > pinned))


def _tool_here(prefix: str, shown: str) -> str:
    """Name the installer that made the environment at `prefix` on this machine.

    Without a prefix, the active environment is used. If neither tells, `shown` is returned.
    """
    folder = prefix or os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if not folder or (shown == "conda" and not prefix):
        return shown
    if os.path.isdir(f"{folder}/conda-meta"):
        return "micromamba" if shutil.which("micromamba") and not shutil.which("conda") else "conda"
    try:
        return "uv" if b"\nuv = " in Path(folder, "pyvenv.cfg").read_bytes() else "python"
    except OSError:
        return shown
