"""Each fault that `fleet/patches.py` works around is still in pyinfra or paramiko.

When a test here fails, the library has been fixed: delete the test, and the patch that it names.
Each runs in a new process, which never imports this package.
"""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
from pyinfra.connectors import ssh, util

# Logs in with pyinfra to a paramiko server in the same process, and describes the connection.
SSH_CONNECTION = r"""
import pyinfra_cli  # has gevent patch the standard library
import json, os, socket, threading
import paramiko
from pyinfra.api import Config, Inventory, State

class Server(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        channel.sendall(b"caf\xe9\n")
        return True

listener = socket.create_server(("127.0.0.1", 0))

def serve():
    transport = paramiko.Transport(listener.accept()[0])
    transport.add_server_key(paramiko.ECDSAKey.generate())
    transport.start_server(server=Server())

threading.Thread(target=serve).start()
data = {
    "ssh_port": listener.getsockname()[1], "ssh_user": "test", "ssh_password": "test",
    "ssh_config_file": os.devnull, "ssh_known_hosts_file": os.devnull,
    "ssh_strict_host_key_checking": "no", "ssh_allow_agent": False, "ssh_look_for_keys": False,
}
inventory = Inventory(([("127.0.0.1", data)], {}))
State(inventory, Config())
(host,) = inventory
host.connect(raise_exceptions=True)
client = host.connector.client
try:
    client.exec_command("anything")[1].readline()
    decoding = "lenient"
except UnicodeDecodeError:
    decoding = "strict"
sock = client.get_transport().sock
no_delay = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
found = {"no_delay": no_delay, "timeout": sock.gettimeout(), "decoding": decoding}
print(json.dumps(found | {"cipher": client.get_transport().local_cipher}))
"""


def python(program):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.fixture(scope="module")
def connection():
    result = python(SSH_CONNECTION)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_send_without_delay_is_needed(connection):
    assert connection["no_delay"] == 0


def test_poll_less_often_is_needed(connection):
    assert connection["timeout"] == 0.1


def test_prefer_gcm_is_needed(connection):
    assert "gcm" not in connection["cipher"]


def test_decoded_lines_must_set_binary_mode(connection):
    assert connection["decoding"] == "strict"


def test_patch_read_buffer_is_needed_for_bytes_that_are_not_utf_8():
    result = python(r"""
from queue import Queue
from pyinfra.connectors.util import read_buffer
read_buffer("stdout", [b"caf\xe9\n"], Queue())
""")
    assert "UnicodeDecodeError" in result.stderr


def test_patch_read_buffer_is_needed_to_see_output_as_it_arrives():
    """A new parameter here may be the callback that would replace `LineListener`."""
    reading = inspect.signature(util.read_output_buffers).parameters
    assert " ".join(reading) == "stdout_buffer stderr_buffer timeout print_output print_prefix"
    running = inspect.signature(ssh.SSHConnector.run_shell_command).parameters
    assert " ".join(running) == "self command print_output print_input arguments"


def test_patch_write_stdin_is_needed():
    result = python("""
import sys
from pyinfra.connectors.util import write_stdin
write_stdin(iter([b"bytes"]), sys.stdout.buffer)
""")
    assert "AttributeError" in result.stderr


def test_silence_paramiko_log_is_needed():
    result = python("""
import socket, paramiko, pyinfra.connectors.ssh
client, booting_host = socket.socketpair()
booting_host.shutdown(socket.SHUT_WR)
try:
    paramiko.Transport(client).start_client()
except paramiko.SSHException:
    pass
""")
    assert result.returncode == 0
    assert "Traceback" in result.stderr


def test_read_no_source_is_needed():
    result = python("""
import inspect
from pyinfra.api import State
from pyinfra.api.util import get_operation_order_from_stack
inspect.findsource = lambda frame: exit("it looks for the source")
get_operation_order_from_stack(State())
""")
    assert result.stderr == "it looks for the source\n"


def test_report_short_writes_is_needed():
    result = python("""
import pyinfra_cli, paramiko
proxy = paramiko.ProxyCommand("wc -c")
print(proxy.send(bytes(4 << 20)))
proxy.process.stdin.close()
print(int(proxy.process.stdout.read()))
""")
    claimed, received = map(int, result.stdout.split())
    assert received < claimed


def test_exit_on_interrupt_is_needed(tmp_path):
    (tmp_path / "deploy.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\n")
    command = [Path(sys.executable).with_name("pyinfra"), "-y", "@local", "deploy.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert "Exiting upon user request" in result.stdout
    assert result.returncode == 0
