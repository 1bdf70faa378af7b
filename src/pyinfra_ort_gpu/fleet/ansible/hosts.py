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
from .openssh import cached_file, config_file_for_ssh, effective_config, security_data
from .programs import Variables

# Each connection option, and its variables without `ansible_`. A later one overrides an earlier.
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
# Each method has its own names too, such as `ansible_sudo_user`, which override these.
_METHOD_NAMES = {
    "become_user": "user",
    "become_password": "pass",
    "become_exe": "exe",
    "become_flags": "flags",
}
_IMPORTED = {f"ansible_{name}" for names in _NAMES.values() for name in names}
_IMPORTED |= {f"ansible_{method}_{name}" for method in _METHODS for name in _METHOD_NAMES.values()}
# The pyinfra host data that stands for each flag of a become method. None means it needs none.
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


def is_imported(variable: str) -> bool:
    """Say whether `from_ansible` uses an Ansible variable of this name.

    >>> [is_imported(name) for name in ("ansible_port", "ort_version", "http_port")]
    [True, True, False]
    """
    return variable in _IMPORTED or variable.lower().startswith("ort_")


def pyinfra_host(name: str, variables: Variables, defaults: Variables) -> tuple[str, Variables]:
    """Convert a host's Ansible variables to its pyinfra name and data.

    `defaults` are the variables that ansible.cfg implies. Raises InventoryError for a connection
    setting that pyinfra cannot follow.
    """
    ansible = _connection_options(_NAMES, defaults, variables)
    own_names = {
        option: (*_NAMES[option], f"{_method(ansible)}_{name}")
        for option, name in _METHOD_NAMES.items()
    }
    ansible |= _connection_options(own_names, defaults, variables)
    data = {key: _setting(key, value) for key, value in variables.items() if key.startswith("ort_")}
    connection = str(ansible.get("connection", "ssh")).rpartition(".")[2]
    try:
        if not name.isprintable():
            raise ValueError(f"its name is {name!a}; save the file without a byte-order mark")
        miswritten = [key for key in variables if is_imported(key) and not key.islower()]
        if miswritten:
            raise ValueError(f"{miswritten[0]} must be written in lower case")
        data |= _become(ansible)
        if connection == "local":
            return "@local", data
        if connection not in ("ssh", "smart", "paramiko", "paramiko_ssh"):
            raise ValueError(f"its ansible_connection is {connection}, not ssh or local")
        if connection.startswith("paramiko"):
            ansible |= _paramiko(ansible)
        return name, data | _ssh(name, ansible)
    except (ValueError, getopt.GetoptError) as failure:
        advice = 'Fix that, or leave the host out, as in from_ansible(..., limit="gpu").'
        raise InventoryError(f"Host {name} cannot be used: {failure}. {advice}") from None


def _connection_options(names: dict[str, tuple[str, ...]], *layers: Variables) -> Variables:
    """Return the value of each option in `names` that is set. A later layer overrides an earlier.

    >>> _connection_options(_NAMES, {"ansible_port": 22}, {"ansible_ssh_port": 2222})
    {'port': 2222}
    """
    return {
        option: layer[key]
        for layer in layers
        for option in names
        for key in (f"ansible_{each}" for each in names[option])
        if layer.get(key) not in (None, "")
    }


def _setting(key: str, value: object) -> object:
    """Convert an `ort_*` value that an INI file gave as text, such as `false` or a JSON list.

    >>> _setting("ort_watch", "false"), _setting("ort_version", "1.20")
    (False, '1.20')
    """
    declared = (STACK_KEYS | HOST_KEYS).get(key)
    if not isinstance(value, str) or (declared and declared.read is values.text):
        return value
    if key == "ort_check" and not value.startswith("{"):  # `true` is a shell command too
        return value
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        read = yaml.safe_load(value)
        counts = declared and declared.read is values.count
        if isinstance(read, bool | list | dict) or (counts and isinstance(read, int)):
            return read
    return value


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "t", "yes", "y", "on", "1")


def _method(ansible: Variables) -> str:
    return str(ansible.get("method", "sudo")).rpartition(".")[2]


def _become(ansible: Variables) -> Variables:
    """Return the pyinfra data, such as `_sudo`, for Ansible's `become` options."""
    method = _method(ansible)
    user = ansible.get("become_user")
    password = ansible.get("become_password")
    become = _is_true(ansible.get("become"))
    if become and method not in _METHODS:
        raise ValueError(f"its ansible_become_method is {method}, not sudo, su or doas")
    data: Variables = {}
    if method == "su":
        data = {"_su_user": user or "root", "_su_password": password} if become else {}
    elif method == "doas":
        data = {"_doas": True, "_doas_user": user} if become else {}
    elif method == "sudo":  # its user and password also serve a `--sudo` on the command line
        data = {"_sudo": become if "become" in ansible else None}
        data |= {"_sudo_user": user, "_sudo_password": password}
    return _present_as_text(data) | (_become_flags(method, ansible) if become else {})


def _become_flags(method: str, ansible: Variables) -> Variables:
    """Return the pyinfra data for `become_flags`. Raises ValueError if pyinfra cannot obey them."""
    program = str(ansible.get("become_exe", method))
    if program not in (method, f"/bin/{method}", f"/usr/bin/{method}"):
        raise ValueError(f"its ansible_become_exe is {program}, and pyinfra runs only {method}")
    data: Variables = {}
    for word in shlex.split(str(ansible.get("become_flags", ""))):
        flag = _LONG_FLAGS.get(word, word)
        if not flag.startswith("-") or not set(flag[1:]) <= set(_BECOME_FLAGS[method]):
            usable = " ".join(f"-{letter}" for letter in _BECOME_FLAGS[method])
            raise ValueError(f"its ansible_become_flags has {word}, and only {usable} can be used")
        keys = (_BECOME_FLAGS[method][letter] for letter in flag[1:])
        data |= {key: True for key in keys if key}
    return data


def _paramiko(ansible: Variables) -> Variables:
    """Restate the variables of Ansible's paramiko connection as those of its ssh connection."""
    restated = {"checking": ansible.get("paramiko_checking", True)}
    if "paramiko_proxy" in ansible:
        option = shlex.quote(f"ProxyCommand={ansible['paramiko_proxy']}")
        restated["extra_args"] = f"{ansible.get('extra_args', '')} -o {option}"
    return restated


def _ssh(name: str, ansible: Variables) -> Variables:
    """Return the `ssh_*` host data that connects as Ansible's `ssh` would."""
    program = str(ansible.get("executable", "ssh"))
    if program not in ("ssh", "/bin/ssh", "/usr/bin/ssh", shutil.which("ssh")):
        raise ValueError(f"its ansible_ssh_executable is {program}, which pyinfra cannot run")
    if "key_text" in ansible:
        raise ValueError("it has an ansible_private_key; use ansible_private_key_file or an agent")
    options = _ssh_options(ansible)
    port = ansible.get("port", options.get("port"))
    if port is not None and not str(port).isdigit():
        raise ValueError(f"its port is {port}, not a number")
    user = ansible.get("user", options.get("user"))
    login = _present_as_text({"port": port, "user": user})
    address = str(ansible.get("host", name))
    config = effective_config(address, options | login)
    security = security_data(address, config, "password" in ansible)
    options.pop("stricthostkeychecking", None)
    if "proxyjump" in config:  # wherever it is set, `ssh` itself is to check the jump host
        options.setdefault("proxyjump", config["proxyjump"])
    if "proxyjump" in options or "proxycommand" in options:  # its %p and %r come from the file
        options |= login
    data = {
        "ssh_hostname": ansible.get("host"),
        "ssh_user": user,
        "ssh_password": ansible.get("password"),
        "ssh_key": os.path.expanduser(ansible["key"]) if "key" in ansible else None,
        "ssh_config_file": _config_file(options),
    }
    return _present_as_text(data) | ({"ssh_port": int(port)} if port else {}) | security


def _ssh_options(ansible: Variables) -> dict[str, str]:
    """Return the options that Ansible would give `ssh`. As in `ssh`, the first of two counts.

    >>> _ssh_options({"common_args": "-J bastion -o Port=2222", "extra_args": "-p 22"})
    {'proxyjump': 'bastion', 'port': '2222'}
    """
    unchecked = "" if _is_true(ansible.get("checking", True)) else "-o StrictHostKeyChecking=no"
    parts = (ansible.get("args"), unchecked, ansible.get("common_args"), ansible.get("extra_args"))
    lines = (str(part) for part in parts if part)
    options = {"pkcs11provider": str(ansible["pkcs11"])} if "pkcs11" in ansible else {}
    for flag, value in getopt.gnu_getopt(shlex.split(" ".join(lines)), _SSH_LETTERS)[0]:
        match = re.fullmatch(r"\s*(\w+)[\s=]+(.+)", value)
        if flag == "-o" and match:
            options.setdefault(match[1].lower(), match[2])
        elif flag in _SSH_FLAGS:
            options.setdefault(_SSH_FLAGS[flag], value)
    return options


def _config_file(options: dict[str, str]) -> str | None:
    """Write the options to an OpenSSH configuration file for pyinfra, and return its path.

    Without options, return the user's own file, if one was named.
    """
    for_ssh = config_file_for_ssh(options)
    own = options.pop("config", None)
    own = own and os.path.abspath(os.path.expanduser(own))
    jump = options.pop("proxyjump", "none")
    if jump != "none":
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


def _present_as_text(data: dict[str, Any]) -> dict[str, Any]:
    """Drop empty values, and turn numbers into text, as a password or a user name must be."""
    present = {key: value for key, value in data.items() if value not in (None, "")}
    return {key: each if isinstance(each, bool) else str(each) for key, each in present.items()}
