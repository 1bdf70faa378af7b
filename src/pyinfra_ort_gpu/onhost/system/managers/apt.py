"""apt and dpkg."""

import fcntl
import os
import re
from typing import Dict, List, Optional, Sequence

from ...agent import files
from ...agent.channel import TaskError
from .. import keys, protocol
from ..guard import read_text
from ..names import branch_of, is_driver
from . import apt_sources
from .base import Manager, Transaction, bare_url, is_source

_LIST = "/etc/apt/sources.list.d/ort-gpu.list"
_PIN = "/etc/apt/preferences.d/ort-gpu"
_LOGIN = "/etc/apt/auth.conf.d/ort-gpu.conf"
_OWN_KEYRING = "/usr/share/keyrings/ort-gpu.gpg"
# With the path that cuda-keyring uses, installing that later adds an entry that agrees with ours.
_CUDA_KEYRING = "/usr/share/keyrings/cuda-archive-keyring.gpg"
# Flashed boards list the repository with no Signed-By, and keep the key among the trusted ones.
_JETSON_KEYRING = "/etc/apt/trusted.gpg.d/ort-gpu-jetson.gpg"
_PREFERENCES = "/run/ort-gpu.preferences"
_LOCKS = ("lib/dpkg/lock-frontend", "lib/dpkg/lock", "lib/apt/lists/lock")

_LABELLED = "Package: {}\nPin: release l=NVIDIA CUDA\nPin-Priority: {}\n\n"
# Below 100, a repository never replaces a package that is installed. Only the packages of one
# CUDA minor, whose names no distribution's driver has, follow their updates.
_OF_A_MINOR = "/^(cuda-|lib).*-[0-9][0-9]-[0-9]$/ cuda-toolkit-*config-common"
_LOW_PIN = _LABELLED.format(_OF_A_MINOR, 100) + _LABELLED.format("*", 50)

_DPKG_HOOK = """\
pre-invoke=sh {0} before 2>/dev/null || true
post-invoke=sh {0} after 2>/dev/null || true
"""


class Apt(Manager):
    """The package manager of Debian, Ubuntu and JetPack."""

    program = "apt"
    executable = "apt-get"
    upgrade_all = "apt-get dist-upgrade"
    busy = r"Could not get lock|Unable to lock|locked by another process"
    stale = r"E: Failed to fetch \S+(?: +(?:File has unexpected size|Hash Sum mis)|\.deb +404)"
    unavailable = (
        r"^.*(?:locate package {0}$|'{0}' has no installation| {0} : Depends.*(?:\n +Depends.*)*)"
    )
    refresh = ("apt-get", "-q", "-oAcquire::http::No-Cache=true", "update")
    _with_source: Optional[bool] = None  # how it was last opened

    @staticmethod
    def guard_hooks(launcher: str) -> Dict[str, str]:
        if not os.path.exists("/usr/bin/dpkg"):
            return {}
        return {"/etc/dpkg/dpkg.cfg.d/ort-gpu": _DPKG_HOOK.format(launcher)}

    def installed(self, names: Sequence[str]) -> Dict[str, str]:
        fields = "${db:Status-Status} ${Package} ${Version}\\n"
        output = self.attempt("dpkg-query", "-W", "-f", fields, *names).output if names else ""
        return dict(re.findall(r"^(?:installed|triggers-\w+) (\S+) (\S+)$", output, re.M))

    def all_installed(self) -> Dict[str, str]:
        return self.installed(["*"])

    def any_unpacked(self, names: Sequence[str]) -> bool:
        query = ["dpkg-query", "-W", "-f", "${db:Status-Status}\\n", *names]
        states = self.attempt(*query).output if names else ""
        return bool(re.search(r"^(installed|unpacked|half-|triggers-)", states, re.M))

    def kernel_metapackages(self) -> Dict[str, str]:
        # `uname -r` cannot tell: a "generic" kernel may come from linux-image-generic-hwe-24.04.
        fields = "${db:Status-Status} ${Package} ${Version} ${Depends}\\n"
        listing = self.attempt("dpkg-query", "-W", "-f", fields, "linux-image-*").output
        rows = re.findall(r"^installed linux-image-(\S+) (\S+) .*\blinux-image-\d", listing, re.M)
        return {
            flavour: version
            for flavour, version in rows
            if not re.search(r"\d\.\d+\.\d|-dbg", flavour)
        }

    def owner(self, path: str) -> Optional[str]:
        result = self.attempt("dpkg-query", "-S", path)
        match = re.search(r"^([a-z0-9][\w.+-]+)[:,]\S* .*/", result.output, re.M)
        return match.group(1) if match and result.status == 0 else None

    def open(self, with_source: bool) -> None:
        self._await_locks()
        already_updated = self._with_source is not None
        self._with_source = with_source
        if already_updated and not with_source:
            return
        self.run("apt-get", "indextargets")  # fails if the sources disagree already
        source = self.source if with_source else None
        url = self._add_source(source) if source else None
        output = self.attempt("apt-get", "update", "-q").output
        # The errors of other sources are no reason to stop.
        lines = output.splitlines()
        failed = [line for line in lines if re.match("Err:|E:", line) and url and url in line]
        if failed or "The list of sources could not be read" in output:
            message = "apt could not read the repository."
            raise TaskError("download-failed", message, "Check ort_repo_url and ort_proxy.", output)
        if url and _PIN in self.record.names("sources"):
            policy = self.run("apt-cache", "policy")
            priorities = re.findall(r"^ *(-?\d+) \S*" + re.escape(url), policy, re.M)
            # A mirror under another label escapes the pin.
            self.transient |= self.source_changed and any(int(n) > 100 for n in priorities)

    def offered(self, name: str) -> List[str]:
        table = self.attempt("apt-cache", *self._preferences(), "policy", name).output
        rows = re.findall(r"^ (?:\*\*\*|   ) (\S+) (-?\d+)$", table, re.M)
        return [version for version, priority in rows if int(priority) > 0]

    def pinned(self, name: str, version: str) -> str:
        return "{}={}".format(name, version)

    def simulate(self, packages: Sequence[str], reinstall: bool) -> Transaction:
        output = self.run(*self._install(packages, reinstall), "--simulate", *packages)
        rows = re.findall(r"^Inst ([^\s:]+)\S* (\[\S+\] )?\((\S+)", output, re.M)
        exact = [self.pinned(name, version) for name, _, version in rows]
        about = self.attempt("apt-cache", "show", *exact).output if rows else ""
        download = _total(about, "Size")
        size = _total(about, "Installed-Size") << 10
        return Transaction(
            new=[name for name, old, _ in rows if not old],
            changed=[name for name, old, _ in rows if old],
            removed=_removed(output),
            download=download,
            size=max(size, download),
            versions={name: version for name, _, version in rows},
        )

    def install(self, packages: Sequence[str], reinstall: bool, removing: bool) -> None:
        options = [] if removing else ["--no-remove"]
        self.run(*self._install(packages, reinstall), *options, *packages)

    def remove_unneeded(self, names: Sequence[str]) -> List[str]:
        self._await_locks()
        self.run("apt-mark", "auto", *names)
        strictly = "-oAPT::AutoRemove::SuggestsImportant=false"
        unneeded = _removed(self.run("apt-get", "--simulate", strictly, "autoremove"))
        chosen = sorted(set(unneeded) & set(names))
        if not chosen:
            return []
        would_go = _removed(self.run("apt-get", "--simulate", "purge", *chosen))
        if set(would_go) - set(chosen):
            return []
        self.run("apt-get", "-qy", "-oAPT::Get::AutomaticRemove=false", "purge", *chosen)
        return chosen

    def hold(self, names: Sequence[str], held: bool) -> List[str]:
        already = self.run("apt-mark", "showhold").split() if names else []
        changing = [name for name in self.installed(names) if (name in already) != held]
        if changing:
            self._await_locks()
            self.run("apt-mark", "hold" if held else "unhold", *changing)
        return changing

    def finish_interrupted(self) -> None:
        self._await_locks()
        configure = ["dpkg", "--force-confdef", "--force-confold", "--configure", "-a"]
        if self.attempt(*configure).status == 0 or not self.replacing:
            return
        # A module that does not build would fail every later transaction, so its packages go.
        listing = self.attempt("dpkg-query", "-W", "-f", "${db:Status-Status} ${Package}\\n").output
        stuck = re.findall(r"^(?:unpacked|half-configured) (\S+)$", listing, re.M)
        self.attempt("dpkg", "--remove", *(name for name in stuck if is_driver(self.job, name)))
        self.attempt(*configure)

    def _install(self, packages: Sequence[str], reinstall: bool) -> List[str]:
        options = ["-oDpkg::Options::=--force-conf" + kind for kind in ("def", "old")]
        options += ["-oAcquire::Retries=3", "-oAPT::Keep-Downloaded-Packages=false"]
        options += ["-oAPT::Get::AutomaticRemove=false", "-oAPT::Get::AllowUnauthenticated=false"]
        options += ["--no-install-recommends", "--allow-downgrades", *self._preferences(packages)]
        options += ["--reinstall"] if reinstall else []
        return ["apt-get", "-qy", *options, "install", *self._other_drivers()]

    def _other_drivers(self) -> List[str]:
        """List other drivers' packages to remove, as apt swaps Ubuntu's only when told to."""
        leaving = []
        for name in self.installed(["*nvidia*"] if self.replacing else []):
            branch = branch_of(name)
            has_module = re.match(
                r"nvidia-(driver|headless|dkms|kernel-source)|linux-modules", name
            )
            other_module = has_module and ("-open" in name) != (self.job["module"] == "open")
            if branch and (branch != self.job["branch"] or other_module):
                leaving.append(name + "-")
        return leaving

    def _preferences(self, packages: Sequence[str] = ()) -> List[str]:
        """Return options that put this run's pins ahead of the host's own."""
        pins = ""
        if self.source and self.source["jetson"]:  # the servers' packages have the same names
            pins += _LABELLED.format("*", -1)
        if self.job["branch"] and self._with_source:
            # apt takes a dependency's newest version or fails, so the driver's release is pinned.
            named = re.search(r"=({}\.[\d.]+)".format(self.job["branch"]), " ".join(packages))
            release = named.group(1) if named else "{}.".format(self.job["branch"])
            pins += "Package: /nv|cuda/\nPin: version {}*\nPin-Priority: 1001\n\n".format(release)
            # NVIDIA's driver may need NVIDIA's build of another package, as of dkms on Debian 12.
            pins += _LABELLED.format("*", 500) if self.replacing else ""
        if not pins:
            return []
        files.write(_PREFERENCES, pins + read_text("/etc/apt/preferences"))
        return ["-oDir::Etc::Preferences=" + _PREFERENCES]

    def _add_source(self, source: protocol.RepositoryRequest) -> str:
        """Add an entry for the repository unless there is one, and return the address in use."""
        for entry in apt_sources.entries():
            same = is_source(source, entry.url) and entry.suite == source["suite"]
            if same and entry.file != _LIST:
                return bare_url(entry.url)
        key = keys.fetch_key(source)
        if source["jetson"]:
            self.write_source(_JETSON_KEYRING, key)
            line = "deb {} {} main\n".format(source["url"], source["suite"])
        else:
            keyring = self._keyring(source, key)
            self.write_source(_PIN, _LOW_PIN.encode())
            line = "deb [signed-by={}] {} /\n".format(keyring, source["url"])
        if source["login"]:
            self.transient = True
            # An apt before 2.1 takes the machine without a scheme, and later ones need it for http.
            places = (source["url"].rstrip("/"), bare_url(source["url"]))
            login = "machine {} login {} password {}\n"
            text = "".join(login.format(place, *source["login"]) for place in places)
            self.write_source(_LOGIN, text.encode(), 0o600)
        self.write_source(_LIST, line.encode())
        return bare_url(source["url"])

    def _keyring(self, source: protocol.RepositoryRequest, key: bytes) -> str:
        """Store the key, unless NVIDIA's own keyring already holds it, and return the path."""
        ours = _CUDA_KEYRING in self.record.names("sources") and not self.owner(_CUDA_KEYRING)
        if ours or not os.path.exists(_CUDA_KEYRING):
            self.write_source(_CUDA_KEYRING, key)
            return _CUDA_KEYRING
        try:
            with open(_CUDA_KEYRING, "rb") as stream:
                if keys.fingerprints(stream.read()) == [source["fingerprint"]]:
                    return _CUDA_KEYRING
        except (ValueError, IndexError):
            pass
        self.write_source(_OWN_KEYRING, key)
        return _OWN_KEYRING

    def _await_locks(self) -> None:
        """Wait for other users of apt, whose half-done work a simulation would otherwise see."""
        while any(_is_locked("/var/" + name) for name in _LOCKS):
            self.wait()


def _is_locked(path: str) -> bool:
    try:
        with open(path, "r+b") as stream:
            fcntl.lockf(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, (BlockingIOError, PermissionError))
    return False


def _total(stanzas: str, field: str) -> int:
    """Add up a numeric field over the output of `apt-cache show`."""
    return sum(map(int, re.findall(r"^{}: (\d+)".format(field), stanzas, re.M)))


def _removed(simulation: str) -> List[str]:
    return re.findall(r"^(?:Remv|Purg) ([^\s:]+)", simulation, re.M)
