"""Keeps toolkits out of the loader's cache, and away from /usr/local/cuda.

pyinfra-ort-gpu leaves a copy of this module on the host. The package manager runs it before and
after each transaction, since every upgrade of NVIDIA's packages registers their toolkit again.
"""

import contextlib
import glob
import json
import os
import re
import subprocess
import sys
from typing import Any, Dict, List

from ...model.loader import must_hide

FOLDER = "/var/lib/ort-gpu"
RECORD = FOLDER + "/system.json"
MARK = "#ort-gpu# "  # before a line of ld.so.conf that is switched off
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_LINKS = FOLDER + "/links.json"


def before() -> None:
    """Note where the toolkit links lead. A note from a transaction that was cut off is kept."""
    if not os.path.exists(_LINKS):
        _write(_LINKS, json.dumps(link_targets()))


def after(record: Dict[str, Any]) -> List[str]:
    """Make the links and ld.so.conf agree with system.json, and return notes of the changes."""
    homes = record.get("toolkits", [])
    changes = [change for home in homes for change in _unregister(home)]
    # Where a transaction went by without the guard, use the links that the last deploy noted.
    changes += _restore_links(homes, record.get("links") if changes else None)
    changes += [change for path in loader_files() for change in _filter(path, record)]
    if changes:
        _call("ldconfig")
    return changes


def loader_files() -> List[str]:
    """List the files from which ldconfig takes its folders."""
    return ["/etc/ld.so.conf", *sorted(glob.glob("/etc/ld.so.conf.d/*.conf"))]


def read_lines(path: str) -> List[str]:
    """Return a file's lines with their endings, or none if it cannot be read."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as stream:
            return stream.readlines()
    except OSError:
        return []


def read_text(path: str) -> str:
    """Return a file's text, or "" if it cannot be read. Bytes that are not UTF-8 are kept."""
    return "".join(read_lines(path))


def folder_of(line: str) -> str:
    """Return the real folder that a line of ld.so.conf names, if it names one."""
    named = line.partition("#")[0].strip()
    return os.path.realpath(named) if named.startswith("/") else ""


def alternatives(home: str) -> List[str]:
    """The names under which NVIDIA's packages offer a toolkit: cuda, and cuda-12 or the like."""
    return ["cuda", os.path.basename(home).partition(".")[0]]


def link_targets() -> Dict[str, str]:
    """Return the target of /usr/local/cuda, and of each link such as /usr/local/cuda-12."""
    links = filter(os.path.islink, glob.glob("/usr/local/cuda*"))
    return {path: os.readlink(path) for path in links if re.search(r"/cuda(-\d+)?$", path)}


def _unregister(home: str) -> List[str]:
    """Take a toolkit out of the alternatives, so that the links fall back to what they were."""
    changes = []
    for name in alternatives(home):
        states = ("/var/lib/dpkg/alternatives/" + name, "/var/lib/alternatives/" + name)
        offered = any(home + "\n" in read_lines(state) for state in states)
        if offered and _call("update-alternatives", "--remove", name, home):
            changes.append("kept {} away from /usr/local/{}".format(home, name))
    return changes


def _restore_links(homes: List[str], noted: Any) -> List[str]:
    """Put back links that the alternatives do not manage, as NVIDIA's runfile and CUDA 10 make."""
    with contextlib.suppress(ValueError):
        noted = json.loads(read_text(_LINKS))
    changes = []
    for path in sorted({*noted, *link_targets()}) if noted is not None else []:
        now = os.readlink(path) if os.path.islink(path) else None
        taken = os.path.realpath(path) in homes or not os.path.lexists(path)
        if taken and now != noted.get(path):
            if now:
                os.unlink(path)
            if path in noted and os.path.exists(os.path.join("/usr/local", noted[path])):
                os.symlink(noted[path], path)
            changes.append("put {} back as it was".format(path))
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_LINKS)
    return changes


def _filter(path: str, record: Dict[str, Any]) -> List[str]:
    """Switch single lines of a file off or on, since it may name the driver's folder too."""
    lines = []
    changes = []
    for line in read_lines(path):
        plain = line[len(MARK) :] if line.startswith(MARK) else line
        hidden = _is_hidden(path, folder_of(plain), record)
        lines.append(MARK + plain if hidden else plain)
        if lines[-1] != line:
            note = "took {} out of {}" if hidden else "put {} back in {}"
            changes.append(note.format(plain.strip(), path))
    if changes:
        _write(os.path.realpath(path), "".join(lines))
    return changes


def _is_hidden(path: str, folder: str, record: Dict[str, Any]) -> bool:
    if not folder or folder == folder_of(record.get("registered", "")):
        return False
    names = os.listdir(folder) if os.path.isdir(folder) else []
    homes = record.get("toolkits", []) + record.get("bystanders", [])
    return must_hide(path, folder, names, bool(record.get("strict")), homes)


def _write(path: str, text: str) -> None:
    partial = path + ".ort-gpu-partial"
    with open(partial, "w", encoding="utf-8", errors="surrogateescape", newline="") as stream:
        stream.write(text)
    os.chmod(partial, os.stat(path).st_mode if os.path.exists(path) else 0o644)
    os.replace(partial, path)


def _call(*command: str) -> bool:
    environment = dict(os.environ, PATH=PATH)
    return subprocess.call(command, stdout=subprocess.DEVNULL, env=environment) == 0


def main() -> None:
    """Serve a package manager's hook, whose argument is "before" or "after"."""
    if sys.argv[1] == "before":
        before()
    else:
        after(json.loads(read_text(RECORD)))
