"""The loader's global settings: sets the guard to work, and registers a stack."""

import glob
import os
import re
import sys
from shlex import quote
from typing import Dict, List, Optional, Sequence

from ..agent import channel, files, process
from ..agent.channel import TaskError
from . import guard
from .record import Record

# First in name order, so that it outranks NVIDIA's 000_cuda.conf.
_REGISTRATION = "/etc/ld.so.conf.d/00-ort-gpu.conf"
_LAUNCHER = guard.FOLDER + "/guard.sh"
_ABOUT = "# Written by pyinfra-ort-gpu, whose deploys/remove.py takes it away.\n"

# A hook never fails the package manager, whatever has become of the guard.
_DPKG_HOOK = """\
pre-invoke=sh {0} before 2>/dev/null || true
post-invoke=sh {0} after 2>/dev/null || true
"""
_DNF_HOOK = """\
import subprocess

import dnf


class OrtGpu(dnf.Plugin):
    name = "ort-gpu"

    def pre_transaction(self):
        subprocess.call(["/bin/sh", "{0}", "before"])

    def transaction(self):
        subprocess.call(["/bin/sh", "{0}", "after"])
"""
_YUM_HOOK = """\
import subprocess

from yum.plugins import TYPE_CORE

requires_api_version = "2.3"
plugin_type = (TYPE_CORE,)


def pretrans_hook(conduit):
    subprocess.call(["/bin/sh", "{0}", "before"])


def posttrans_hook(conduit):
    subprocess.call(["/bin/sh", "{0}", "after"])
"""


def expect(record: Record, arriving: Sequence[str]) -> None:
    """Record as ours the toolkits that these packages are about to register."""
    homes = []
    for name in arriving:
        match = re.match(r"cuda-(?:cudart|toolkit)-(\d+)-(\d+)(-config-common)?$", name)
        home = "/usr/local/cuda-{}.{}".format(match.group(1), match.group(2)) if match else ""
        if match and (match.group(3) or not os.path.exists(home)):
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


def settle(record: Record) -> List[str]:
    """Make the host agree with the record. Returns what that took."""
    for key in ("toolkits", "bystanders"):
        record.set(key, list(filter(os.path.isdir, record.names(key))))
    changes = guard.after(record.data) + _register(record.data.get("registered"))
    for saved in glob.glob("/etc/ld.so.conf.d/*.rpmsave"):  # rpm takes our edits for the owner's
        if all(line.startswith(guard.MARK) for line in guard.read_lines(saved)):
            files.remove(saved)
    _set_hooks(record)
    record.set("links", record.names("toolkits") and guard.link_targets())
    link = "/usr/local/cuda"
    record.set("cuda_link", os.path.exists(link) and os.path.realpath(link))
    return changes


def rebuild_cache() -> None:
    result = process.run(["ldconfig"], 300)
    if result.status != 0:
        remedy = "Run `sudo ldconfig`, and mend what it reports."
        raise TaskError("library-missing", "ldconfig failed.", remedy, result.output)


def offer_again(record: Record) -> None:
    """Register our toolkits again before their removal, which otherwise fails on Red Hat."""
    for home in record.names("toolkits"):
        guard.before()
        for name in guard.alternatives(home):
            process.run(["update-alternatives", "--install", "/usr/local/" + name, name, home, "0"])


def _register(folder: Optional[str]) -> List[str]:
    text = _ABOUT + folder + "\n" if folder else ""
    if text == "".join(guard.read_lines(_REGISTRATION)):
        return []
    if folder:
        files.write(_REGISTRATION, text)
        return ["registered {} with the loader".format(folder)]
    files.remove(_REGISTRATION)
    return ["dropped a stack's registration with the loader"]


def _set_hooks(record: Record) -> None:
    wanted = _hooks() if record.data.get("toolkits") or record.data.get("strict") else {}
    record.add("hooks", wanted)
    for path, text in wanted.items():
        if _ABOUT + text != "".join(guard.read_lines(path)):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            files.write(path, _ABOUT + text)
    for path in set(record.names("hooks")) - set(wanted):
        folder, name = os.path.split(path)
        compiled = glob.glob(folder + "/__pycache__/ort_gpu.*") if name == "ort_gpu.py" else []
        for each in [path, *compiled, *glob.glob(path + "[co]")]:
            files.remove(each)
    record.set("hooks", sorted(wanted))


def _hooks() -> Dict[str, str]:
    pythons = ["/usr/libexec/platform-python", "/usr/bin/python3", sys.executable]
    launcher = (
        "for python in {}; do\n"
        '    [ -x "$python" ] && exec "$python" -I -S {}/guard.py "$1"\n'
        "done\n"
    ).format(" ".join(map(quote, pythons)), guard.FOLDER)
    program = channel.program("onhost.system.guard")
    hooks = {guard.FOLDER + "/guard.py": program, _LAUNCHER: launcher}
    if os.path.exists("/usr/bin/dpkg"):
        hooks["/etc/dpkg/dpkg.cfg.d/ort-gpu"] = _DPKG_HOOK.format(_LAUNCHER)
    if os.path.exists("/usr/bin/rpm"):
        for package in glob.glob("/usr/lib/python3*/*-packages/dnf"):
            hooks[package + "-plugins/ort_gpu.py"] = _DNF_HOOK.format(_LAUNCHER)
        if os.path.isdir("/usr/lib/yum-plugins"):
            hooks["/usr/lib/yum-plugins/ort_gpu.py"] = _YUM_HOOK.format(_LAUNCHER)
            hooks["/etc/yum/pluginconf.d/ort_gpu.conf"] = "[main]\nenabled=1\n"
    return hooks
