"""Makes pyinfra trust a host only as far as the `ssh` that Ansible runs would.

pyinfra connects with paramiko. That accepts a new host key by default, and reads only a part of
OpenSSH's configuration and of its known_hosts format. So OpenSSH's own programs are asked.
"""

import hashlib
import os
import pwd
import shutil
import subprocess
from functools import cache

from paramiko import Transport

from ...support.local import cache_dir, write_atomically
from ...support.text import shown
from .programs import Variables

Config = dict[str, str]  # what `ssh -G` prints, by the option's name in lower case

# OpenSSH's lists of allowed algorithms, and paramiko's name for each.
_ALGORITHMS = {
    "ciphers": "ciphers",
    "macs": "macs",
    "kexalgorithms": "kex",
    "hostkeyalgorithms": "keys",
    "pubkeyacceptedalgorithms": "pubkeys",
}
_UNSUPPORTED = ("RevokedHostKeys", "PKCS11Provider")


def security_data(address: str, config: Config, has_password: bool) -> Variables:
    """Return the host data that enforces the options and the configuration files of `ssh`.

    Raises ValueError for an option that pyinfra cannot enforce.
    """
    for option in _UNSUPPORTED:
        if config.get(option.lower(), "none") != "none":
            raise ValueError(f"its ssh settings have {option}, which pyinfra cannot follow")
    data = _host_key_data(address, config)
    disabled = _disabled_algorithms(config)
    if disabled:
        data["ssh_paramiko_connect_kwargs"] = {"disabled_algorithms": disabled}
    if config.get("identityagent") == "none":
        data["ssh_allow_agent"] = False
    if has_password and not _allows_password(config):
        data["ssh_password"] = ""
    return data


def cached_file(text: str) -> str:
    """Return the path of a file in the cache that holds this text."""
    path = cache_dir() / "ssh" / hashlib.sha256(text.encode()).hexdigest()
    if not path.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(path, text)
    return str(path)


def config_file_for_ssh(options: dict[str, str]) -> str | None:
    """Return the file that `ssh` must be given with -F, if any."""
    if "config" in options:
        return os.path.abspath(os.path.expanduser(options["config"]))
    # pyinfra looks for ~/.ssh in $HOME, and ssh in the account's home. In a container they differ.
    personal = os.path.expanduser("~/.ssh/config")
    if os.path.exists(personal) and os.path.expanduser("~") != pwd.getpwuid(os.getuid()).pw_dir:
        return personal
    return None


def effective_config(address: str, options: dict[str, str]) -> Config:
    """Return the configuration that `ssh` would use for a host, given these options."""
    arguments = [f"-o{key}={value}" for key, value in options.items() if key != "config"]
    file = config_file_for_ssh(options)
    if file:
        arguments += ["-F", file]
    config = _ask_ssh(*arguments, "--", address)
    if config.get("userknownhostsfile") == _default_config()["userknownhostsfile"]:
        config["userknownhostsfile"] = "~/.ssh/known_hosts ~/.ssh/known_hosts2"
    return config


@cache
def _default_config() -> Config:
    return _ask_ssh("-F", os.devnull, "any")


def _ask_ssh(*arguments: str) -> Config:
    """Have `ssh` print its configuration, for which it connects to no host."""
    result = _run("ssh", "-G", "-T", *arguments)
    if result.returncode:
        raise ValueError(f"ssh refuses its settings: {shown(result.stderr.strip().rstrip('.'))}")
    lines = (line.partition(" ") for line in result.stdout.splitlines())
    return {key: value for key, _, value in lines}


def _run(program: str, *arguments: str) -> "subprocess.CompletedProcess[str]":
    if not shutil.which(program):
        raise ValueError(f"its host key is looked up with {program}; install OpenSSH's client")
    return subprocess.run(
        [program, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )


def _host_key_data(address: str, config: Config) -> Variables:
    """Return the host data that makes pyinfra accept just the host keys that `ssh` would."""
    checking = config["stricthostkeychecking"]
    own_files = _files(config, "userknownhostsfile")
    files = own_files + _files(config, "globalknownhostsfile")
    if checking == "false":
        # Only the known_hosts entries that pyinfra itself reads are then checked.
        return {"ssh_strict_host_key_checking": "no"}

    name = _entry_name(config["hostname"], config["port"])
    entries = _entries(config.get("hostkeyalias", name), files)
    if not entries and "hostkeyalias" not in config:  # OpenSSH then tries without the port
        entries = _entries(config["hostname"], files)
    if checking == "accept-new" and not entries:
        return {
            "ssh_strict_host_key_checking": "accept-new",
            "ssh_known_hosts_file": own_files[0] if own_files else os.devnull,
        }

    # "ask" refuses too, as it does in Ansible when nobody answers.
    revoked = [entry[2:4] for entry in entries if entry[0] == "@revoked"]
    keys = [entry[1:3] for entry in entries if not entry[0].startswith("@")]
    names = dict.fromkeys([name, _entry_name(address, config["port"])])  # ssh lowers the case
    lines = [f"{each} {' '.join(key)}\n" for each in names for key in keys if key not in revoked]
    return {
        "ssh_strict_host_key_checking": "yes",
        "ssh_known_hosts_file": cached_file("".join(lines)),
    }


def _files(config: Config, option: str) -> list[str]:
    return [os.path.expanduser(path) for path in config.get(option, "").split() if path != "none"]


def _entry_name(host: str, port: str) -> str:
    return host if port == "22" else f"[{host}]:{port}"


def _entries(name: str, files: list[str]) -> list[list[str]]:
    """Return the words of each known_hosts line that matches a name, by pattern or by hash."""
    lines = []
    for file in filter(os.path.isfile, files):
        lines += _run("ssh-keygen", "-F", name, "-f", file).stdout.splitlines()
    return [line.split() for line in lines if line.strip() and not line.startswith("#")]


def _disabled_algorithms(config: Config) -> dict[str, list[str]]:
    """Return paramiko's `disabled_algorithms` for the lists that differ from OpenSSH's default."""
    disabled = {}
    for option, kind in _ALGORITHMS.items():
        if config.get(option) == _default_config().get(option):
            continue
        allowed = config[option].split(",")
        if "curve25519-sha256" in allowed:
            allowed.append("curve25519-sha256@libssh.org")  # its older name
        offered = getattr(Transport, f"_preferred_{kind}")
        disabled[kind] = [name for name in offered if name not in allowed]
        if len(disabled[kind]) == len(offered):
            raise ValueError(f"its ssh option {option} allows none of {', '.join(offered)}")
    return disabled


def _allows_password(config: Config) -> bool:
    preferred = config.get("preferredauthentications", "password,keyboard-interactive").split(",")
    switches = {
        "password": "passwordauthentication",
        "keyboard-interactive": "kbdinteractiveauthentication",
    }
    return any(method in preferred and config.get(switches[method]) != "no" for method in switches)
