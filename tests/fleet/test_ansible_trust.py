"""pyinfra trusts a host of an Ansible inventory as far as Ansible would, on a real connection."""

import subprocess
import sys

import paramiko
import pytest
from pyinfra.api import Config, Inventory, State
from pyinfra.api.exceptions import ConnectError
from pyinfra.connectors.sshuserclient.client import get_host_keys, get_ssh_config

from pyinfra_ort_gpu.fleet.ansible.hosts import pyinfra_host
from pyinfra_ort_gpu.inventory import from_ansible

KEY, OTHER_KEY = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate()
# The server has a process of its own, since pyinfra may have replaced this one's threads.
SERVER = """
import socket, sys, threading, paramiko

class AnyPassword(paramiko.ServerInterface):
    def check_auth_password(self, user, password):
        return paramiko.AUTH_SUCCESSFUL

key = paramiko.ECDSAKey.from_private_key_file(sys.argv[1])
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
while True:
    transport = paramiko.Transport(listener.accept()[0])
    transport.add_server_key(key)
    transport.start_server(threading.Event(), AnyPassword())
"""


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    file = str(tmp_path_factory.mktemp("server") / "key")
    KEY.write_private_key_file(file)
    command = [sys.executable, "-c", SERVER, file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        yield int(server.stdout.readline())
        server.kill()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").touch()
    get_host_keys.cache.clear()
    get_ssh_config.cache.clear()
    return tmp_path


def host_data(port, **variables):
    variables = {"host": "127.0.0.1", "port": port, "user": "me", "password": "x"} | variables
    return pyinfra_host("a", {f"ansible_{key}": value for key, value in variables.items()}, {})[1]


def connect(data):
    """The connection's cipher, or None if pyinfra refuses the host."""
    inventory = Inventory(([("a", data)], {}))
    State(inventory, Config())
    connector = inventory.get_host("a").connector
    try:
        connector.connect()
        return connector.client.get_transport().local_cipher
    except ConnectError:
        return None
    finally:
        connector.client.close()


def public(key):
    return f"{key.get_name()} {key.get_base64()}"


NO, YES, NEW = (f"StrictHostKeyChecking={value}" for value in ("no", "yes", "accept-new"))


@pytest.mark.parametrize(
    ("variables", "files", "accepted"),
    [
        ({}, {}, False),
        ({"host_key_checking": True}, {}, False),
        ({"host_key_checking": "False"}, {}, True),
        ({"ssh_common_args": f"-o {NO}"}, {}, True),
        ({"ssh_extra_args": f"-o{NEW}"}, {}, True),
        ({"ssh_args": f"-o {YES}", "host_key_checking": False}, {}, False),
        ({"ssh_common_args": f"-o {YES}", "host_key_checking": False}, {}, True),
        ({"connection": "paramiko", "paramiko_host_key_checking": False}, {}, True),
        ({}, {"config": f"Host 127.*\n{NEW}"}, True),
        ({}, {"config": f"Host other\n{NEW}"}, False),
        ({"ssh_args": "-F .ssh/mine"}, {"config": NO, "mine": YES}, False),
        ({}, {"known_hosts": "{name} {key}"}, True),
        ({}, {"known_hosts": "{hashed} {key}"}, True),
        ({}, {"known_hosts": "@cert-authority *.example {other}\n[127.0.0.*]:* {key}"}, True),
        ({}, {"known_hosts": "{name} {other}"}, False),
        ({}, {"known_hosts": "{name} {key}\n@revoked * {key}"}, False),
        ({"ssh_args": "-o UserKnownHostsFile=/dev/null"}, {"known_hosts": "{name} {key}"}, False),
        ({}, {"config": "UserKnownHostsFile .ssh/a .ssh/b", "b": "{name} {key}"}, True),
        ({}, {"config": f"{NEW}\nGlobalKnownHostsFile .ssh/all", "all": "{name} {other}"}, False),
        ({}, {"config": "HostKeyAlias gpu", "known_hosts": "gpu {key}"}, True),
        ({}, {"config": f"{NO}\nHostKeyAlgorithms ssh-ed25519"}, False),
        ({}, {"config": f"{NO}\nPreferredAuthentications publickey"}, False),
    ],
)
def test_a_host_is_accepted_only_where_ssh_would(port, home, variables, files, accepted):
    name = f"[127.0.0.1]:{port}"
    words = {"name": name, "hashed": paramiko.HostKeys.hash_host(name)}
    words |= {"key": public(KEY), "other": public(OTHER_KEY)}
    for file, text in files.items():
        (home / ".ssh" / file).write_text(text.format(**words) + "\n")
    assert bool(connect(host_data(port, **variables))) == accepted


def test_a_new_key_is_recorded_where_ssh_would_record_it(port, home):
    assert connect(host_data(port, ssh_args=f"-o {NEW} -o UserKnownHostsFile={home}/mine"))
    assert (home / "mine").read_text() == f"[127.0.0.1]:{port} {public(KEY)}\n"


def test_only_an_allowed_cipher_is_used(port):
    assert connect(host_data(port, ssh_args=f"-o {NO} -o Ciphers=aes256-ctr")) == "aes256-ctr"


def test_ansibles_configuration_and_environment_count(port, home, monkeypatch):
    (home / "ansible.cfg").write_text("[sudo_become_plugin]\nuser=web\n")
    monkeypatch.setenv("ANSIBLE_HOST_KEY_CHECKING", "False")
    shared = f"ansible_host=127.0.0.1 ansible_port={port} ansible_password=x ansible_become=true"
    own = "ansible_host_key_checking=true ansible_become_user=db"
    (home / "hosts").write_text(f"lax {shared}\nstrict {shared} {own}\n")
    hosts = from_ansible(home / "hosts")["ansible_all"]
    found = {name: (bool(connect(data)), data["_sudo_user"]) for name, data in hosts}
    assert found == {"lax": (True, "web"), "strict": (False, "db")}
