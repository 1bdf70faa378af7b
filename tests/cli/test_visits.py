"""How the commands read an inventory and reach its hosts. gevent needs a process for each."""

import json
import os
import subprocess
import sys
from pathlib import Path

import paramiko
import pytest

PROGRAM = Path(sys.executable).with_name("ort-gpu")
# An SSH server on standard input and output, which refuses every login.
SERVER = """
import os, sys, types, paramiko
pipes = types.SimpleNamespace(
    recv=lambda size: os.read(0, size),
    send=lambda data: os.write(1, data),
    settimeout=lambda seconds: None,
    close=lambda: os._exit(0),
)
server = paramiko.Transport(pipes)
server.add_server_key(paramiko.ECDSAKey.generate())
server.start_server(server=paramiko.ServerInterface())
server.join()
"""
# The start of an inventory that changes. `reading` counts how often it has been read before.
CHANGING = """
with open("readings", "a") as _log:
    reading = _log.tell()
    _log.write(".")
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ort_gpu(*words):
    command = [PROGRAM, *words]
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=60)


def test_a_rollout_reaches_a_host_through_a_proxy_command(tmp_path):
    Path("server.py").write_text(SERVER)
    Path("ssh_config").write_text(f"ProxyCommand {sys.executable} {tmp_path}/server.py\n")
    paramiko.ECDSAKey.generate().write_private_key_file("key")
    login = {"ssh_config_file": "ssh_config", "ssh_known_hosts_file": "known", "ssh_key": "key"}
    Path("known").touch()
    Path("hosts.py").write_text(f"hosts = [('box', {login | {'ssh_allow_agent': False}})]")
    assert "Authentication error" in " ".join(ort_gpu("rollout", "hosts.py").stdout.split())


def test_what_an_inventory_prints_stays_out_of_the_json():
    Path("hosts.py").write_text("print('asking the cloud')\nhosts = ['@local']")
    done = ort_gpu("plan", "hosts.py", "--json", "--data", "ort_version=none")
    assert json.loads(done.stdout)["hosts"][0]["name"] == "@local"
    assert "asking the cloud" in done.stderr


def test_doctor_does_not_run_a_projects_config_py(tmp_path):
    Path("config.py").write_text("import the_projects_own_dependency")
    done = ort_gpu("doctor", "--json", "--python", str(tmp_path / "missing"))
    assert json.loads(done.stdout)["hosts"][0]["name"] == "@local"


def test_doctor_does_not_take_an_empty_inventory_for_this_machine():
    assert "it is empty" in ort_gpu("doctor", "", "--python", "missing").stderr


def test_a_host_that_leaves_the_inventory_after_its_plan_fails(tmp_path):
    Path("hosts.py").write_text(f"{CHANGING}\nhosts = ['@local' if reading < 2 else 'other']")
    done = ort_gpu("remove", "hosts.py", "-y", "--data", f"ort_prefix={tmp_path}/prefix")
    assert "no longer in the inventory" in " ".join(done.stdout.split())
    assert done.returncode == 1


def test_a_rollout_whose_inventory_breaks_still_says_how_far_it_got():
    Path("hosts.py").write_text(f"{CHANGING}\nassert not reading, 'no answer'\nhosts = ['a', 'b']")
    report = json.loads(ort_gpu("rollout", "hosts.py", "--json").stdout)
    assert (report["halted"], report["untouched"]) == (True, ["b"])
    assert "no answer" in report["hosts"][0]["findings"][0]["message"]


def test_what_is_printed_on_ctrl_c_hides_the_runs_secrets():
    """The signal's handler runs in gevent's own greenlet, which has none of the run's context."""
    code = """
import os, signal, gevent
from pyinfra_ort_gpu.fleet.patches import on_interrupt
from pyinfra_ort_gpu.support.once import Memo
from pyinfra_ort_gpu.support.secrets import hide, learn

with Memo().active():
    learn({"API_TOKEN": "hunter22"})
    with on_interrupt(lambda: print(hide("curl -H hunter22"), flush=True)):
        gevent.get_hub().loop.run_callback(os.kill, os.getpid(), signal.SIGINT)
        gevent.sleep(10)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (130, "curl -H ***\n")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can reach a host through chroot")
def test_the_question_follows_what_would_be_removed_and_the_hosts_that_failed(tmp_path):
    Path("prefix/default/generations/1").mkdir(parents=True)  # its manifest is lost
    Path("prefix/default/current").symlink_to("generations/1")
    Path("hosts.py").write_text("hosts = ['@local', ('@chroot//', {'ort_keep': 'many'})]")
    done = ort_gpu("remove", "hosts.py", "--data", f"ort_prefix={tmp_path}/prefix")
    before, question, _ = done.stderr.partition("Make these changes?")
    assert question
    assert "default: remove" in before
    assert "[@chroot//] bad-setting: " in before
