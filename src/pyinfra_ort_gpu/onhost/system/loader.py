"""The loader's global settings: installs the guard, and registers a stack's libraries."""

import glob
import os
import re
import sys
from shlex import quote
from typing import Dict, List, Sequence

from ..agent import channel, files, process
from ..agent.channel import TaskError
from . import guard
from .managers.registry import guard_hooks
from .record import Record

# First in name order, so that it outranks NVIDIA's 000_cuda.conf.
_REGISTRATION = "/etc/ld.so.conf.d/00-ort-gpu.conf"
_LAUNCHER = guard.FOLDER + "/guard.sh"
_ABOUT = "# Written by pyinfra-ort-gpu, whose deploys/remove.py takes it away.\n"


def claim_toolkits(record: Record, arriving: Sequence[str]) -> None:
    """Note as ours the toolkits that the `arriving` packages bring, so the guard hides them."""
    homes = []
    for name in arriving:
        match = re.match(r"cuda-(?:cudart|toolkit)-(\d+)-(\d+)(-config-common)?$", name)
        if not match:
            continue
        major, minor, is_config = match.groups()
        home = "/usr/local/cuda-{}.{}".format(major, minor)
        if is_config or not os.path.exists(home):
            homes.append(home)
    if not homes:
        return
    if not os.path.exists("/etc/ld.so.conf.d/000_cuda.conf"):
        lines = [line for path in guard.loader_files() for line in guard.read_lines(path)]
        listed = [guard.folder_of(line.replace(guard.MARK, "")) for line in lines]
        there = {os.path.realpath(path) for path in glob.glob("/usr/local/cuda*")}
        unlisted = [h for h in there if not any(f.startswith(h + "/") for f in listed)]
        record.add("bystanders", unlisted)
    record.add("toolkits", homes)
    _set_hooks(record)
    guard.before()


def sync(record: Record) -> List[str]:
    """Make the loader's files and hooks agree with the record. Return notes of changes."""
    for key in ("toolkits", "bystanders"):
        record.set(key, list(filter(os.path.isdir, record.names(key))))
    changes = guard.after(record.data) + _register(record.registered)
    for saved in glob.glob("/etc/ld.so.conf.d/*.rpmsave"):  # rpm takes our edits for the owner's
        if all(line.startswith(guard.MARK) for line in guard.read_lines(saved)):
            files.remove(saved)
    _set_hooks(record)
    record.set("links", record.names("toolkits") and guard.link_targets())
    link = "/usr/local/cuda"
    record.set("cuda_link", os.path.exists(link) and os.path.realpath(link))
    return changes


def rebuild_cache() -> None:
    """Run ldconfig, and fail if it does."""
    result = process.run(["ldconfig"], 300)
    if result.status != 0:
        remedy = "Run `sudo ldconfig`, and fix the error that it reports."
        raise TaskError("library-missing", "ldconfig failed.", remedy, result.output)


def register_alternatives(record: Record) -> None:
    """Register our toolkits again before their removal, which otherwise fails on Red Hat."""
    for home in record.names("toolkits"):
        guard.before()
        for name in guard.alternatives(home):
            process.run(["update-alternatives", "--install", "/usr/local/" + name, name, home, "0"])


def _register(folder: str) -> List[str]:
    """Make `folder`, or none, the stack's folder that ld.so.conf lists. Note any change."""
    text = _ABOUT + folder + "\n" if folder else ""
    if text == guard.read_text(_REGISTRATION):
        return []
    if folder:
        files.write(_REGISTRATION, text)
        return ["registered {} with the loader".format(folder)]
    files.remove(_REGISTRATION)
    return ["dropped a stack's registration with the loader"]


def _set_hooks(record: Record) -> None:
    """Install the guard and its hooks while there is a toolkit to hide, and remove them after."""
    wanted = _hooks() if record.toolkits or record.strict else {}
    record.add("hooks", wanted)
    for path, text in wanted.items():
        if _ABOUT + text != guard.read_text(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            files.write(path, _ABOUT + text)
    for path in set(record.names("hooks")) - set(wanted):
        folder, name = os.path.split(path)
        compiled = glob.glob(folder + "/__pycache__/ort_gpu.*") if name == "ort_gpu.py" else []
        for each in [path, *compiled, *glob.glob(path + "[co]")]:
            files.remove(each)
    record.set("hooks", sorted(wanted))


def _hooks() -> Dict[str, str]:
    """Return the text, by path, of the guard and of the files that call it."""
    pythons = ["/usr/libexec/platform-python", "/usr/bin/python3", sys.executable]
    launcher = (
        "for python in {}; do\n"
        '    [ -x "$python" ] && exec "$python" -I -S {}/guard.py "$1"\n'
        "done\n"
    ).format(" ".join(map(quote, pythons)), guard.FOLDER)
    program = channel.program("onhost.system.guard")
    hooks = {guard.FOLDER + "/guard.py": program, _LAUNCHER: launcher}
    return {**hooks, **guard_hooks(_LAUNCHER)}
