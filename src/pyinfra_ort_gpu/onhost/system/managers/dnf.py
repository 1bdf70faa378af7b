"""dnf and rpm, and yum, which takes nearly the same commands."""

import configparser
import glob
import os
import re
from typing import Dict, List, Optional, Sequence

from ...agent import files
from .. import keys, protocol
from ..guard import read_text
from ..names import version_key
from ..record import Record
from .base import Manager, Transaction, is_source

_ID = "ort-gpu-cuda"
_REPO = "/etc/yum.repos.d/ort-gpu.repo"
_KEY = "/etc/pki/rpm-gpg/RPM-GPG-KEY-ort-gpu"
_UNITS = {"": 0, "k": 10, "M": 20, "G": 30}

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


class Dnf(Manager):
    """The package manager of RHEL 8 and later, its rebuilds, and Amazon Linux 2023."""

    program = executable = "dnf"
    upgrade_all = "dnf upgrade"
    unavailable = r"^.*for argument: {0}$"
    busy = r"already locked by|another copy is running|can't create transaction lock|lock; exiting"
    stale = r"Status code: 404 for \S+(?:\.rpm|/repodata/(?!repomd))|checksum doesn't match"

    def __init__(self, job: protocol.SystemRequest, record: Record) -> None:
        super().__init__(job, record)
        self._command = [self.program, "--setopt=exit_on_lock=1", "--color=never"]
        self.refresh = [*self._command, "--enablerepo=*", "clean", "expire-cache"]
        self._key: Optional[str] = None  # one that this run lets rpm import

    @staticmethod
    def guard_hooks(launcher: str) -> Dict[str, str]:
        if not os.path.exists("/usr/bin/rpm"):
            return {}
        folders = glob.glob("/usr/lib/python3*/*-packages/dnf")
        return {folder + "-plugins/ort_gpu.py": _DNF_HOOK.format(launcher) for folder in folders}

    def installed(self, names: Sequence[str]) -> Dict[str, str]:
        found = {}
        for name in names:  # one by one, since a name may hold a version, as a kernel's does
            result = self.attempt("rpm", "-q", "--qf", "%{VERSION}-%{RELEASE}\\n", name)
            if result.status == 0:
                found[name] = result.output.split()[-1]
        return found

    def all_installed(self) -> Dict[str, str]:
        listing = self.run("rpm", "-qa", "--qf", "%{NAME} %{VERSION}-%{RELEASE}\\n")
        rows = re.findall(r"^(?!gpg-pubkey )(\S+) (\S+)$", listing, re.M)
        return dict(sorted(rows, key=lambda row: version_key(row[1])))

    def kernel_in_names(self, release: str) -> str:
        return release.partition("+")[0]  # an rpm's version lacks the variant, such as "+64k"

    def owner(self, path: str) -> Optional[str]:
        result = self.attempt("rpm", "-qf", "--qf", "%{NAME}\\n", path)
        return result.output.split()[-1] if result.status == 0 else None

    def open(self, with_source: bool) -> None:
        if not (self.source and with_source):
            return
        name = _existing(self.source) or self._add_source(self.source)
        self._command += ["--enablerepo=" + name, "--setopt={}.skip_if_unavailable=0".format(name)]
        if self.job["branch"]:  # the branch is chosen by version, whichever stream is on
            self._command.append("--setopt={}.module_hotfixes=1".format(name))
        self.run(*self._command, "--disablerepo=*", "--enablerepo=" + name, "clean", "expire-cache")

    def offered(self, name: str) -> List[str]:
        # Our own hold would hide every version, though we lift it for our own changes.
        options = ["--disableexcludes=main"] if name in self.record.names("held") else []
        result = self.attempt(*self._command, *options, "-y", "--showduplicates", "list", name)
        if result.status != 0 and "No matching Packages" not in result.output:
            raise self.failure(result)
        return re.findall(r"^{}\.\w+\s+(?:\d+:)?(\S+)".format(re.escape(name)), result.output, re.M)

    def pinned(self, name: str, version: str) -> str:
        return "{}-{}".format(name, version)

    def pattern(self, version: str) -> str:
        return version.replace("+", ".")

    def simulate(self, packages: Sequence[str], reinstall: bool) -> Transaction:
        result = self.attempt(*self._install(reinstall), "--assumeno", *packages)
        # With success, there is nothing to do: a package of another name provides it.
        if "Transaction Summary" not in result.output and result.status != 0:
            raise self.failure(result)
        return read_transaction(result.output)

    def install(self, packages: Sequence[str], reinstall: bool, removing: bool) -> None:
        self.run(*self._install(reinstall), "-y", *packages)

    def remove_unneeded(self, names: Sequence[str]) -> List[str]:
        chosen = set(names)
        while chosen:  # each round spares those that rpm says another package needs
            result = self.attempt("rpm", "-e", "--test", *chosen)
            if result.status == 0:
                alone = ["--disablerepo=*", "--setopt=clean_requirements_on_remove=0"]
                self.run(*self._command, *alone, "-y", "remove", *sorted(chosen))
                break
            needs = re.findall(r"^\s+(\S+).* is needed by", result.output, re.M)
            query = ["rpm", "-q", "--qf", "%{NAME}\\n", "--whatprovides", *needs]
            needed = chosen.intersection(self.attempt(*query).output.split())
            chosen = chosen - needed if needed else set()
        return sorted(chosen)

    def hold(self, names: Sequence[str], held: bool) -> List[str]:
        """Hold or release packages through `exclude`, which unlike versionlock needs no plugin."""
        path = "/etc/dnf/dnf.conf" if os.path.exists("/etc/dnf/dnf.conf") else "/etc/yum.conf"
        text = read_text(path) or "[main]\n"
        main_section = re.split(r"\n\[(?!main)", text)[0]
        line = re.search(r"^exclude(?:pkgs)?[ \t]*=(.*)\n?", main_section, re.M)
        excluded = line.group(1).replace(",", " ").split() if line else []
        changing = [name for name in names if (name in excluded) != held]
        if not changing:
            return []
        excluded = excluded + changing if held else [n for n in excluded if n not in changing]
        key = line.group(0).partition("=")[0] if line else "exclude"
        new = "{}={}\n".format(key, " ".join(excluded)) if excluded else ""
        if line:
            text = text[: line.start()] + new + text[line.end() :].lstrip("\n" if not new else "")
        else:
            text = re.sub(r"(?m)^\[main\].*\n?", lambda _: "[main]\n" + new, text, count=1)
        mode = os.stat(path).st_mode if os.path.exists(path) else 0o644  # it may hold a password
        files.write(os.path.realpath(path), text, mode)
        return changing

    def finish_interrupted(self) -> None:
        """Do nothing, as rpm has no half-configured state. What is missing is installed again."""

    def undo_source(self) -> None:
        super().undo_source()
        if self._key:
            self._forget_keys([self._key])

    def drop_source(self) -> bool:
        self._forget_keys(self.record.names("keys"))
        return super().drop_source()

    def _forget_keys(self, names: List[str]) -> None:
        for name in names:
            self.attempt("rpm", "-e", "--allmatches", name)
        self.record.discard("keys", names)

    def _install(self, reinstall: bool) -> List[str]:
        return [*self._command, *self._install_options(), "reinstall" if reinstall else "install"]

    def _install_options(self) -> List[str]:
        options = ["--setopt=install_weak_deps=0", "--setopt=strict=1"]
        if self.frozen:  # without `best`, dnf takes an older build that suits what is installed
            options += ["--setopt=best=0", "--exclude=" + ",".join(self.frozen)]
        return [*options, "--allowerasing"] if self.replacing else options

    def _add_source(self, source: protocol.RepositoryRequest) -> str:
        """Write our entry for the repository and its key, and return the entry's id."""
        self.write_source(_KEY, keys.armor(keys.fetch_key(source)).encode())
        name = "gpg-pubkey-" + source["fingerprint"][-8:].lower()
        if not self.installed([name]):
            self._key = name
            self.record.add("keys", [name])
        fields = [
            ("name", "NVIDIA CUDA, added by pyinfra-ort-gpu"),
            ("baseurl", source["url"]),
            ("gpgcheck", "1"),
            ("gpgkey", "file://" + _KEY),
            ("priority", "200"),  # behind the distribution's packages of the same name
            ("skip_if_unavailable", "1"),
        ]
        if not self.job["branch"]:
            fields.append(("exclude", " ".join(self.job["driver_packages"])))
        if source["login"]:
            self.transient = True
            fields += zip(("username", "password"), source["login"])
        lines = ["{}={}\n".format(key, re.sub(r"[\r\n]", "", value)) for key, value in fields]
        text = "[{}]\n{}".format(_ID, "".join(lines))
        self.write_source(_REPO, text.encode(), 0o600 if source["login"] else 0o644)
        return _ID


class Yum(Dnf):
    """The package manager of RHEL 7 and Amazon Linux 2."""

    program = executable = "yum"
    upgrade_all = "yum update"

    @staticmethod
    def guard_hooks(launcher: str) -> Dict[str, str]:
        if not os.path.exists("/usr/bin/rpm") or not os.path.isdir("/usr/lib/yum-plugins"):
            return {}
        return {
            "/usr/lib/yum-plugins/ort_gpu.py": _YUM_HOOK.format(launcher),
            "/etc/yum/pluginconf.d/ort_gpu.conf": "[main]\nenabled=1\n",
        }

    def _install_options(self) -> List[str]:
        return ["--setopt=skip_missing_names_on_install=0"]


def read_transaction(output: str) -> Transaction:
    """Read the table that dnf and yum print, where a long name has a line to itself."""
    table = output.partition("Transaction Summary")[0]
    found: Dict[str, List[str]] = {"new": [], "changed": [], "removed": []}
    versions = {}
    for heading, rows in re.findall(r"^(\w[\w /]*):\n((?: .*\n)+)", table, re.M):
        found["removed"] += re.findall(r"^ +replacing +(\S+)\.\w+", rows, re.M)
        if re.search("module|Skipping", heading):
            continue
        kind = {"Installing": "new", "Removing": "removed"}.get(heading.split()[0], "changed")
        for name, version in re.findall(r"^ (\S+)\s+\S+\s+(\S+)", rows, re.M):
            found[kind].append(name)
            if kind != "removed":
                versions[name] = version

    def size(label: str) -> int:
        match = re.search(label + r" size: ([\d.]+) *([kMG]?)", output)
        return int(float(match.group(1)) * (1 << _UNITS[match.group(2)])) if match else 0

    download = size("download")
    installed = size("Installed") or 2 * download
    return Transaction(
        found["new"], found["changed"], found["removed"], download, installed, versions
    )


def _existing(source: protocol.RepositoryRequest) -> Optional[str]:
    """Return the id of an entry for the repository that is not ours, even if it is switched off."""
    for path in sorted(set(glob.glob("/etc/yum.repos.d/*.repo")) - {_REPO}):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(path))
        except configparser.Error:
            continue
        for name in parser.sections():
            urls = re.sub(r"\$\{?basearch\}?", os.uname()[4], parser[name].get("baseurl", ""))
            if any(is_source(source, url) for url in urls.replace(",", " ").split()):
                return name
    return None
