"""Turns one host's Ansible variables into pyinfra's host data."""

import getopt
import os
import re
import shlex
import shutil
from contextlib import suppress
from typing import Any

import yaml
from pyinfra.api.exceptions import InventoryError

from ...settings import values
from ...settings.parse import HOST_KEYS, STACK_KEYS
from .openssh import cached_file, effective_config, own_config_file, security_data
from .programs import Variables

# Each thing that Ansible knows of a connection, and its names without `ansible_`. The last wins.
_NAMES = {
    "connection": ("connection",),
    "host": ("host", "ssh_host"),
    "port": ("port", "ssh_port"),
    "user": ("remote_user", "user", "ssh_user"),
    "password": ("password", "ssh_pass", "ssh_password"),
    "key": ("private_key_file", "ssh_private_key_file"),
    "checking": ("host_key_checking", "ssh_host_key_checking"),
    "args": ("ssh_args",),
    "common_args": ("ssh_common_args",),
    "extra_args": ("ssh_extra_args",),
    "become": ("become",),
    "method": ("become_method",),
    "become_user": ("become_user",),
    "become_password": ("become_password", "become_pass"),
    "become_exe": ("become_exe",),
    "become_flags": ("become_flags",),
    "executable": ("ssh_executable",),
    "key_text": ("private_key", "ssh_private_key"),
    "pkcs11": ("pkcs11_provider", "ssh_pkcs11_provider"),
    "paramiko_checking": (
        "host_key_checking",
        "ssh_host_key_checking",
        "paramiko_host_key_checking",
    ),
    "paramiko_proxy": ("paramiko_proxy_command",),
}
_METHODS = ("sudo", "su", "doas")
# Each method has its own names too, such as `ansible_sudo_user`, which outrank these.
_METHOD_NAMES = {
    "become_user": "user",
    "become_password": "pass",
    "become_exe": "exe",
    "become_flags": "flags",
}
_TAKEN = {f"ansible_{name}" for names in _NAMES.values() for name in names}
_TAKEN |= {f"ansible_{method}_{name}" for method in _METHODS for name in _METHOD_NAMES.values()}
# The host data for each flag of a method. Those without any only say how to ask for a password.
_BECOME_FLAGS: dict[str, dict[str, str | None]] = {
    "sudo": {"H": None, "S": None, "n": None, "i": "_use_sudo_login", "E": "_preserve_sudo_env"},
    "su": {"l": "_use_su_login", "m": "_preserve_su_env", "p": "_preserve_su_env"},
    "doas": {"n": None},
}
_LONG_FLAGS = {"-": "-l", "--set-home": "-H", "--stdin": "-S", "--non-interactive": "-n"}
_SSH_LETTERS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_SSH_FLAGS = {
    "-c": "ciphers",
    "-F": "config",
    "-I": "pkcs11provider",
    "-i": "identityfile",
    "-J": "proxyjump",
    "-l": "user",
    "-m": "macs",
    "-p": "port",
}


def is_taken(variable: str) -> bool:
    return variable in _TAKEN or variable.lower().startswith("ort_")


def pyinfra_host(name: str, variables: Variables, defaults: Variables) -> tuple[str, Variables]:
    """Return a host's name and data. `defaults` are the variables that ansible.cfg implies."""
    known = _known(_NAMES, defaults, variables)
    own_names = {
        thing: (*_NAMES[thing], f"{_method(known)}_{name}") for thing, name in _METHOD_NAMES.items()
    }
    known |= _known(own_names, defaults, variables)
    data = {key: _setting(key, value) for key, value in variables.items() if key.startswith("ort_")}
    connection = str(known.get("connection", "ssh")).rpartition(".")[2]
    try:
        if not name.isprintable():
            raise ValueError(f"its name is {name!a}; save the file without a byte-order mark")
        if miswritten := [key for key in variables if is_taken(key) and not key.islower()]:
            raise ValueError(f"{miswritten[0]} must be written in lower case")
        data |= _become(known)
        if connection == "local":
            return "@local", data
        if connection not in ("ssh", "smart", "paramiko", "paramiko_ssh"):
            raise ValueError(f"its ansible_connection is {connection}, not ssh or local")
        if connection.startswith("paramiko"):
            known |= _paramiko(known)
        return name, data | _ssh(name, known)
    except (ValueError, getopt.GetoptError) as fault:
        advice = 'Mend that, or leave it out, as in from_ansible(..., limit="gpu").'
        raise InventoryError(f"Host {name} cannot be used: {fault}. {advice}") from None


def _known(names: dict[str, tuple[str, ...]], *layers: Variables) -> Variables:
    return {
        thing: layer[key]
        for layer in layers
        for thing in names
        for key in (f"ansible_{each}" for each in names[thing])
        if layer.get(key) not in (None, "")
    }


def _setting(key: str, value: object) -> object:
    """Read text that stands for another type, as `false` and JSON do in an INI file."""
    declared = (STACK_KEYS | HOST_KEYS).get(key)
    if not isinstance(value, str) or (declared and declared.read is values.text):
        return value
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        read = yaml.safe_load(value)
        counts = declared and declared.read is values.count
        if isinstance(read, bool | list | dict) or (counts and isinstance(read, int)):
            return read
    return value


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "t", "yes", "y", "on", "1")


def _method(known: Variables) -> str:
    return str(known.get("method", "sudo")).rpartition(".")[2]


def _become(known: Variables) -> Variables:
    method = _method(known)
    user, password = known.get("become_user"), known.get("become_password")
    become = _is_true(known.get("become"))
    if become and method not in _METHODS:
        raise ValueError(f"its ansible_become_method is {method}, not sudo, su or doas")
    data: Variables = {}
    if method == "su":
        data = {"_su_user": user or "root", "_su_password": password} if become else {}
    elif method == "doas":
        data = {"_doas": True, "_doas_user": user} if become else {}
    elif method == "sudo":  # its user and password also serve a `--sudo` on the command line
        data = {"_sudo": become if "become" in known else None}
        data |= {"_sudo_user": user, "_sudo_password": password}
    return _given(data) | (_become_flags(method, known) if become else {})


def _become_flags(method: str, known: Variables) -> Variables:
    """Follow the method's flags, and refuse a program or a flag that pyinfra would not use."""
    program = str(known.get("become_exe", method))
    if program not in (method, f"/bin/{method}", f"/usr/bin/{method}"):
        raise ValueError(f"its ansible_become_exe is {program}, and pyinfra runs only {method}")
    data: Variables = {}
    for word in shlex.split(str(known.get("become_flags", ""))):
        flag = _LONG_FLAGS.get(word, word)
        if not flag.startswith("-") or not set(flag[1:]) <= set(_BECOME_FLAGS[method]):
            usable = " ".join(f"-{letter}" for letter in _BECOME_FLAGS[method])
            raise ValueError(f"its ansible_become_flags has {word}, and only {usable} can be used")
        keys = (_BECOME_FLAGS[method][letter] for letter in flag[1:])
        data |= {key: True for key in keys if key}
    return data


def _paramiko(known: Variables) -> Variables:
    """Restate the variables of Ansible's paramiko connection as those of its ssh connection."""
    restated = {"checking": known.get("paramiko_checking", True)}
    if "paramiko_proxy" in known:
        option = shlex.quote(f"ProxyCommand={known['paramiko_proxy']}")
        restated["extra_args"] = f"{known.get('extra_args', '')} -o {option}"
    return restated


def _ssh(name: str, known: Variables) -> Variables:
    program = str(known.get("executable", "ssh"))
    if program not in ("ssh", "/bin/ssh", "/usr/bin/ssh", shutil.which("ssh")):
        raise ValueError(f"its ansible_ssh_executable is {program}, which pyinfra cannot run")
    if "key_text" in known:
        raise ValueError("it has an ansible_private_key; use ansible_private_key_file or an agent")
    options = _ssh_options(known)
    port = known.get("port", options.get("port"))
    if port is not None and not str(port).isdigit():
        raise ValueError(f"its port is {port}, not a number")
    user = known.get("user", options.get("user"))
    login = _given({"port": port, "user": user})
    address = str(known.get("host", name))
    config = effective_config(address, options | login)
    security = security_data(address, config, "password" in known)
    options.pop("stricthostkeychecking", None)
    if "proxyjump" in config:  # wherever it is set, `ssh` itself is to check the jump host
        options.setdefault("proxyjump", config["proxyjump"])
    if "proxyjump" in options or "proxycommand" in options:  # its %p and %r come from the file
        options |= login
    data = {
        "ssh_hostname": known.get("host"),
        "ssh_user": user,
        "ssh_password": known.get("password"),
        "ssh_key": os.path.expanduser(known["key"]) if "key" in known else None,
        "ssh_config_file": _config_file(options),
    }
    return _given(data) | ({"ssh_port": int(port)} if port else {}) | security


def _ssh_options(known: Variables) -> dict[str, str]:
    """Read the arguments that Ansible would give `ssh`. Of two values, the first counts."""
    unchecked = "" if _is_true(known.get("checking", True)) else "-o StrictHostKeyChecking=no"
    parts = (known.get("args"), unchecked, known.get("common_args"), known.get("extra_args"))
    lines = (str(part) for part in parts if part)
    options = {"pkcs11provider": str(known["pkcs11"])} if "pkcs11" in known else {}
    for flag, value in getopt.gnu_getopt(shlex.split(" ".join(lines)), _SSH_LETTERS)[0]:
        if flag == "-o" and (match := re.fullmatch(r"\s*(\w+)[\s=]+(.+)", value)):
            options.setdefault(match[1].lower(), match[2])
        elif flag in _SSH_FLAGS:
            options.setdefault(_SSH_FLAGS[flag], value)
    return options


def _config_file(options: dict[str, str]) -> str | None:
    """Write the options as an OpenSSH configuration, which is the form that pyinfra takes."""
    for_ssh = own_config_file(options)
    own = options.pop("config", None)
    own = own and os.path.abspath(os.path.expanduser(own))
    if (jump := options.pop("proxyjump", "none")) != "none":
        # As OpenSSH does it. pyinfra's own way would apply these options to the jump host too.
        *earlier, last = jump.split(",")
        words = ["ssh", "-F", for_ssh] if for_ssh else ["ssh"]
        words += ["-J", ",".join(earlier)] if earlier else []
        address = f"ssh://{last.removeprefix('ssh://')}"
        options.setdefault("proxycommand", shlex.join([*words, "-W", "[%h]:%p", address]))
    if not options:
        return own
    lines = ["Host *", *(f"{key} {value}" for key, value in options.items())]
    return cached_file("\n".join([*lines, f"Include {own or '~/.ssh/config'}", ""]))


def _given(data: dict[str, Any]) -> dict[str, Any]:
    """Drop what was not given. A number becomes text, as a password or a user's name must be."""
    present = {key: value for key, value in data.items() if value not in (None, "")}
    return {key: each if isinstance(each, bool) else str(each) for key, each in present.items()}
