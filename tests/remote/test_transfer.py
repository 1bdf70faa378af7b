"""Sending files, through a real shell to a folder of this machine."""

import fcntl
import hashlib
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.model.stack import Artifact
from pyinfra_ort_gpu.remote.agent import Agent
from pyinfra_ort_gpu.remote.connection import Output
from pyinfra_ort_gpu.remote.ship import ship
from pyinfra_ort_gpu.settings import parse_settings
from tests.plan.hosts import described

DATA = random.Random(0).randbytes(600_000)
receivers = pytest.mark.parametrize("python", [sys.executable, None], ids=["python", "shell"])


class Shell:
    """Counts commands and bytes, and can end a transfer's input early."""

    name, is_local, verbosity = "shell", False, 0
    commands = sent = 0
    cut_at = None

    def run(self, command, stdin=(), payload=None, **_):
        data = b"".join(payload.blocks())[: self.cut_at] if payload else b""
        self.commands += 1
        self.sent += len(data)
        text = "".join(f"{line}\n" for line in stdin).encode()
        done = subprocess.run(command, shell=True, input=text + data, capture_output=True)
        return Output(done.returncode == 0, done.stdout.decode().splitlines(), done.stderr.decode())

    def log(self, message):
        pass


def agent_for(remote, folder):
    host = described()
    prefix = replace(host.prefix, path=str(folder / "the host's prefix"), writable=True)
    made = Agent(remote, replace(host, prefix=prefix), parse_settings({}))
    made.python = sys.executable
    return made


@pytest.fixture
def agent(tmp_path):
    return agent_for(Shell(), tmp_path)


def local_file(folder, data, name="a 'model'.onnx"):
    (folder / name).write_bytes(data)
    sha256 = hashlib.sha256(data).hexdigest()
    return Artifact("file", "1", name, sha256, len(data), (folder / name).as_uri())


def partial_of(agent, file):
    folder = Path(agent.host.prefix.path, ".ort-gpu/files", file.sha256)
    folder.mkdir(parents=True, exist_ok=True)
    return folder / ".partial"


def arrives(agent, file):
    path = Path(ship(agent, [file])[file.sha256])
    assert [each.name for each in path.parent.iterdir()] == [file.filename]
    assert path.stat().st_mode & 0o777 == 0o600
    return path.read_bytes() == file.path.read_bytes()


def test_500_small_wheels_take_at_most_5_commands(agent, tmp_path):
    names = (f"package_{number}-1.0-py3-none-any.whl" for number in range(500))
    files = [local_file(tmp_path, b"\xff" * size, name) for size, name in enumerate(names)]
    for _ in range(2):  # the second time, the host has them all, and all are damaged
        agent.remote.commands = 0
        paths = ship(agent, files)
        assert agent.remote.commands <= 5
        for file in files:
            assert Path(paths[file.sha256]).read_bytes() == file.path.read_bytes()
            Path(paths[file.sha256]).write_text("damaged")
        agent.host = replace(agent.host, prefix=replace(agent.host.prefix, shipped=set(paths)))


@receivers
def test_an_interrupted_transfer_resumes(agent, tmp_path, python):
    agent.python = python
    file = local_file(tmp_path, DATA)
    agent.remote.cut_at = 300_001
    with pytest.raises(FindingError, match="interrupted"):
        ship(agent, [file])
    agent.remote.cut_at = None
    assert arrives(agent, file)
    assert agent.remote.sent == len(DATA)


@receivers
@pytest.mark.parametrize("left", [b"wrong", DATA + b"more"], ids=["damaged", "too long"])
def test_a_bad_part_from_an_earlier_run_is_replaced(agent, tmp_path, python, left):
    agent.python = python
    file = local_file(tmp_path, DATA)
    partial_of(agent, file).touch(0o600)
    partial_of(agent, file).write_bytes(left)
    assert arrives(agent, file)


@receivers
def test_a_file_without_its_hash_is_refused_and_nothing_of_it_stays(agent, tmp_path, python):
    agent.python = python
    file = local_file(tmp_path, DATA)
    file.path.write_bytes(DATA[::-1])
    with pytest.raises(FindingError, match="does not arrive with the hash"):
        ship(agent, [file])
    assert not list(partial_of(agent, file).parent.iterdir())


def test_a_receiver_that_is_left_from_a_lost_connection_neither_delays_nor_harms(agent, tmp_path):
    file = local_file(tmp_path, DATA)
    with partial_of(agent, file).open("wb", buffering=0) as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        other.write(DATA[:1000])
        assert arrives(agent, file)
        other.write(b"late")
    assert arrives(agent, file)
    assert agent.remote.sent == len(DATA) - 1000


def test_pyinfra_streams_a_large_file_and_goes_on_after_one_that_cannot_be_read(tmp_path):
    """In a process of its own, since pyinfra has gevent patch the standard library."""
    (tmp_path / "send.py").write_text(f"""
import tracemalloc
from pyinfra_ort_gpu.fleet.engine import Connection
from tests.remote.test_transfer import *

folder, remote = Path({str(tmp_path)!r}), Connection.current()
remote.is_local = False
agent, file = agent_for(remote, folder), local_file(folder, DATA * 30)
with pytest.raises(FindingError, match="cannot be read"):
    ship(agent, [replace(file, sha256="0", url=folder.as_uri())])
tracemalloc.start()
ship(agent, [file])
print(tracemalloc.get_traced_memory()[1])
assert arrives(agent, file)
""")
    command = [Path(sys.executable).with_name("pyinfra"), "-y", "@local", tmp_path / "send.py"]
    checkout = Path(__file__).parents[2]
    assert int(subprocess.check_output(command, cwd=checkout, timeout=60)) < 2 << 20
