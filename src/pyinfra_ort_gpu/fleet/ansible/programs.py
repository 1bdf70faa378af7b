"""Runs Ansible's programs. Results are cached, since a rollout reads its inventory often."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pyinfra.api.exceptions import InventoryError

from ...support.text import shown

Variables = dict[str, Any]

_ENVIRONMENT = {
    # By default, Ansible only warns of an inventory that it cannot read.
    "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
    "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true",
    "ANSIBLE_INVENTORY_EXPORT": "false",
    # Decrypted values pass through its output, which no log or callback may see.
    "ANSIBLE_LOG_PATH": os.devnull,
    "ANSIBLE_LOAD_CALLBACK_PLUGINS": "false",
    "ANSIBLE_NO_LOG": "false",
    "PYTHONWARNINGS": "ignore",
}
# The variables that entries of ansible.cfg stand for.
_CONFIG = {
    "DEFAULT_BECOME": "ansible_become",
    "DEFAULT_BECOME_METHOD": "ansible_become_method",
    "DEFAULT_BECOME_USER": "ansible_become_user",
    "DEFAULT_PRIVATE_KEY_FILE": "ansible_private_key_file",
    "DEFAULT_TRANSPORT": "ansible_connection",
}
_PASSWORD_FILES = {
    "BECOME_PASSWORD_FILE": "ansible_become_password",
    "CONNECTION_PASSWORD_FILE": "ansible_password",
}
_UNEVALUATED = re.compile(r'\{\{|\{%|"__ansible_vault"')
_ANSWER = re.compile(r"@@([\w+/=]+)@@")


@cache
def listing_and_defaults(options: tuple[str, ...]) -> tuple[dict[str, Any], Variables]:
    """Return the inventory as Ansible lists it, and the variables that ansible.cfg implies."""
    with _start("ansible-config", "dump", "--only-changed", "-t", "all", "-f", "json") as config:
        text = _output(_start("ansible-inventory", "--list", *options))
        entries = json.loads(_output(config))
    defaults = {f"ansible_{name}": value for name, value in _plugin_settings(entries, "ssh")}
    for method in ("sudo", "su", "community.general.doas"):
        for name, value in _plugin_settings(entries, method):
            own = name.removeprefix("become_")
            defaults[f"ansible_{method.rpartition('.')[2]}_{own}"] = value
    for name, value in _plugin_settings(entries, "paramiko_ssh"):
        defaults[f"ansible_paramiko_{name}"] = value
    defaults |= {_CONFIG[e["name"]]: e["value"] for e in entries if e.get("name") in _CONFIG}
    for entry in entries:
        if entry.get("name") in _PASSWORD_FILES:
            defaults[_PASSWORD_FILES[entry["name"]]] = _password(entry["value"])
    return json.loads(text, object_hook=lambda each: each.get("__ansible_unsafe", each)), defaults


def _password(path: str) -> str:
    """Read a password file as Ansible does: one that is executable prints the password."""
    try:
        if os.access(path, os.X_OK):
            content = subprocess.run([path], stdout=subprocess.PIPE, check=True).stdout
        else:
            content = Path(path).read_bytes().strip()
    except (OSError, subprocess.CalledProcessError) as failure:
        raise InventoryError(f"Ansible's password file gave no password: {failure}") from None
    return os.fsdecode(content.strip(b"\r\n"))


def _plugin_settings(entries: list[dict[str, Any]], plugin: str) -> Iterator[tuple[str, Any]]:
    """Yield what ansible.cfg and the environment set for a connection or a become method."""
    for entry in entries:
        for each in (*entry.get("CONNECTION_PLUGINS", ()), *entry.get("BECOME_PLUGINS", ())):
            yield from ((setting["name"], setting["value"]) for setting in each.get(plugin, ()))


def evaluate_templates(
    options: tuple[str, ...], hosts: dict[str, Variables]
) -> dict[str, Variables]:
    """Return each host's variables with templates filled in and vault values decrypted.

    `ansible-inventory` does neither. `options` are the arguments that select the inventory.
    """
    pending = {}
    for name, variables in hosts.items():
        keys = [key for key in variables if _UNEVALUATED.search(json.dumps(variables[key]))]
        if keys:
            pending[name] = keys
    values = _values(options, json.dumps(pending)) if pending else {}
    return {name: variables | values.get(name, {}) for name, variables in hosts.items()}


@cache
def _values(options: tuple[str, ...], pending: str) -> dict[str, Variables]:
    """Evaluate variables with Ansible's `debug` module, which connects to no host.

    `pending` is JSON that maps each host to the names of its variables. It is text for the cache's
    sake.
    """
    names = json.loads(pending)
    own = "ort_gpu_due[inventory_hostname]"
    pairs = f"[inventory_hostname, query('vars', *{own})]"
    message = json.dumps({"msg": f"@@{{{{ {pairs} | to_json | b64encode }}}}@@"})
    with tempfile.TemporaryDirectory() as folder:  # a large fleet would not fit a command line
        Path(folder, "pending.json").write_text(f'{{"ort_gpu_due": {pending}}}', "utf-8")
        Path(folder, "hosts").write_text("\n".join(names), "utf-8")
        chosen = ("-e", f"@{folder}/pending.json", f"--limit=@{folder}/hosts")
        printed = _output(_start("ansible", "all", "-m", "debug", "-a", message, *options, *chosen))
    answers = dict(json.loads(base64.b64decode(each)) for each in re.findall(_ANSWER, printed))
    return {name: dict(zip(keys, answers[name], strict=True)) for name, keys in names.items()}


def _start(program: str, *arguments: str) -> "subprocess.Popen[str]":
    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    path = shutil.which(program, path=folders)
    if not path:
        raise InventoryError(f"from_ansible needs {program}: pip install ansible-core")
    return subprocess.Popen(
        [path, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | _ENVIRONMENT,
        encoding="utf-8",
        errors="replace",
    )


def _output(process: "subprocess.Popen[str]") -> str:
    """Wait for an Ansible program and return its output. Raises InventoryError if it fails."""
    output, errors = process.communicate()
    if process.returncode:
        # `ansible` reports a host's failure on standard output, among the other hosts' values.
        failures = re.findall(r"^\S+ \| FAILED.*?^}", output, re.M | re.S)[:3]
        printed = "\n".join(failures) or errors.strip()
        raise InventoryError(f"Ansible cannot read the inventory.\n{shown(printed)}")
    return output
