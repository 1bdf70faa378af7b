"""Whatever goes wrong in an upgrade, the stack that served before still does."""

import contextlib
import signal
import time

import pytest

from lab import finish
from tests.lab.stacks import (
    CURRENT,
    INFER,
    deploy,
    findings,
    manifest,
    serves,
    settings,
    statuses,
    succeeded,
)

STACK = "/opt/ort-gpu/default"
NO_RETRIES = {"UV_HTTP_RETRIES": "0"}


@contextlib.contextmanager
def always_serving(host):
    """Runs a model through `current`, over and over. Fails if one run does."""
    host.write("/srv/loop.py", INFER)
    loop = host.spawn(
        f"until [ -e /srv/stop ]; do {CURRENT}/bin/python /srv/loop.py || exit; sleep 1; done"
    )
    try:
        yield
    finally:
        host.run("touch /srv/stop")
        answers, complaints = loop.communicate()
        host.run("rm /srv/stop")
    assert loop.returncode == 0, complaints
    assert answers.split()


# Where an upgrade is killed: just before the agent does this to a path that ends like this.
BEFORE_THE_SWITCH = [
    ("open", ".unfinished"),
    ("subprocess.Popen", "venv"),
    ("subprocess.Popen", "pylock.toml"),
    ("os.mkdir", "/libs"),
    ("os.rename", "/manifest.json"),
    ("subprocess.Popen", "/bin/python"),
    ("os.rename", "/switched"),
    ("os.rename", "/current"),
]
AFTER_THE_SWITCH = [
    ("os.rename", "/previous"),
    ("subprocess.Popen", '$_ORT_GPU_COMMAND"'),  # the shell that runs the hook
    ("shutil.rmtree", ""),
]
# It goes into the host's standard library, since the agent runs without site-packages.
KILLER = """
import os as _os, sys as _sys
def _kill(event, arguments):
    if event == _event and _ending + "'" in repr(arguments[:2]):
        _os.unlink("/srv/armed")
        _os.kill(_os.getpid(), 9)
if _sys.flags.no_site and _os.path.exists("/srv/armed"):
    _event, _ending = open("/srv/armed").read().split(" ")
    _sys.addaudithook(_kill)
"""


@pytest.mark.slow
def test_a_run_killed_at_every_step_of_an_upgrade(lab, serving, index):
    module = "/usr/lib/python3.11/zipfile.py"
    serving.write(module, serving.read(module) + KILLER)

    def upgrade(number):
        """Each is one to other settings than the last."""
        hook = "echo >> /srv/switches"
        return deploy(lab, serving, index, system_site_packages=number % 2 == 0, on_switch=hook)

    def kill(step, number):
        serving.write("/srv/armed", " ".join(step))
        assert findings(upgrade(number)) == ["unreachable"], step
        assert not serving.exists("/srv/armed"), step

    with always_serving(serving):
        for step in BEFORE_THE_SWITCH:
            kill(step, 2)
            assert manifest(serving)["generation"] == 1, step
        for number, step in enumerate(AFTER_THE_SWITCH, 2):
            kill(step, number)
            succeeded(upgrade(number))
            assert manifest(serving)["generation"] == number, step
            assert manifest(serving, f"{STACK}/previous")["generation"] == number - 1, step
            left = serving.run(f"cd {STACK}; ls -d * generations/*").stdout.split()
            kept = [f"generations/{number - 1}", f"generations/{number}"]
            hooks = ["hooks", "hooks.private.json"]
            assert left == ["current", "generations", *kept, *hooks, "previous"], step
    assert serving.read("/srv/switches") == "\n" * len(AFTER_THE_SWITCH)


@pytest.mark.slow
def test_an_index_that_fails(lab, serving, index):
    def upgrade():
        return deploy(lab, serving, index, version="1.32.0", options={"env": NO_RETRIES})

    serving.run("echo UV_HTTP_RETRIES=1 >> /etc/environment")
    with always_serving(serving):
        for files, fault in ((".*", 500), (r"cublas.*\.whl", "corrupt")):
            index.fail(files, fault)
            result = upgrade()
            assert (findings(result)[0], serves(serving)) == ("download-failed", "1.26.0")
            index.heal()
        assert "generation 1 stays current" in result.output
        index.fail(r"onnxruntime.*\.whl", "truncate", times=1)
        index.fail("cudnn-cu13/$", 500, times=1)
        succeeded(deploy(lab, serving, index, version="1.32.0"))
    assert serves(serving) == "1.32.0"


def test_a_full_disk(lab, index):
    host = lab.start("host", tmpfs={"/opt": "1500m"})
    succeeded(deploy(lab, host, index, version="1.26.0"))

    def leave(megabytes):
        free = int(host.run("df -m --output=avail /opt").stdout.split()[1])
        host.run(f"fallocate -l {free - megabytes}m /opt/filler.{megabytes}")

    with always_serving(host):
        leave(100)
        early = deploy(lab, host, index, version="1.32.0")
        assert (findings(early), "installing" in early.output) == (["disk-full"], False)

        host.run("rm /opt/filler.*")  # now it fills up after the check
        with another_run(host):
            process = upgrading(lab, host, index, until="waiting for another run")
            leave(30)
        assert findings(finish(process))[0] == "disk-full"
        assert host.run(f"ls {STACK}/generations").stdout == "1\n"

        host.run("rm /opt/filler.*")
        succeeded(deploy(lab, host, index, version="1.32.0"))


def test_a_file_that_is_larger_than_the_free_disk(lab, tmp_path):
    """It is refused before it is sent. If the disk fills meanwhile, nothing of it stays."""
    host = lab.start("host", tmpfs={"/opt": "4m"})
    (tmp_path / "large.onnx").write_bytes(bytes(30 << 20))
    (tmp_path / "send.py").write_text(f"""
from dataclasses import replace
from pathlib import Path
from pyinfra_ort_gpu.fleet.engine import Connection
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.remote import agent, connection, ship
from pyinfra_ort_gpu.apply.checks.job import _file

remote = Connection.current()
settings = remote.settings({{}})
on_host = agent.Agent(remote, connection.survey(remote, settings), settings)
file = _file(Path({str(tmp_path / "large.onnx")!r}), "model.onnx")
for each in (file, replace(file, size=1)):  # the second gets past the check
    try:
        ship.ship(on_host, [each])
    except FindingError as failure:
        print(failure.findings[0].code, failure.findings[0].message)
""")
    said = succeeded(lab.pyinfra(host, tmp_path / "send.py")).output
    assert "disk-full Sending large.onnx needs about 50 MB" in said
    assert "disk-full The host's disk filled up" in said
    assert host.run("find /opt/ort-gpu/.ort-gpu/files -mindepth 1").stdout == ""


@contextlib.contextmanager
def another_run(host):
    lock = host.spawn("exec flock /opt/ort-gpu/.ort-gpu/lock sh -c 'echo; read x'", stdin=-1)
    lock.stdout.readline()
    yield
    lock.communicate("\n")


def upgrading(lab, hosts, index, until, **more):
    """A run that has just printed `until`."""
    data = settings(index, version="1.32.0", **more)
    process = lab.pyinfra_process(hosts, "deploys/ort_gpu.py", data=data)
    assert any(until in line for line in iter(process.stderr.readline, ""))
    return process


@pytest.mark.slow
def test_frozen_and_dying_hosts_among_healthy_ones(lab, stack_image, index):
    healthy, frozen, cut, dying = (
        lab.start(name, image=stack_image, layered=True)
        for name in ("healthy", "frozen", "cut", "dying")
    )
    dying.write("/usr/local/bin/nvidia-smi", "#!/bin/sh\nkill -9 -1\n", 0o755)
    fleet = [healthy, frozen, cut, dying]
    process = upgrading(lab, fleet, index, until="installing", response_timeout=12)
    frozen.freeze()
    cut.drop_connections()
    result = finish(process)

    assert result.returncode == 1
    outcome = {host: status for (host, _), status in statuses(result).items()}
    assert outcome == {"healthy": "staged", "frozen": "failed", "cut": "failed", "dying": "failed"}
    assert set(findings(result)) == {"timeout", "unreachable"}
    frozen.thaw()
    assert serves(frozen) in ("1.26.0", "1.32.0")
    succeeded(deploy(lab, [frozen, cut], index, version="1.32.0"))
    assert [serves(host) for host in (frozen, cut)] == ["1.32.0"] * 2


def test_ctrl_c_exits_non_zero_and_the_host_clears_up(lab, serving, index):
    process = upgrading(lab, serving, index, until="installing")
    index.fail(r"\.whl", "hang")
    wait_for(lambda: serving.exists(f"{STACK}/generations/2/pylock.toml"))
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130
    wait_for(lambda: serving.run(f"ls {STACK}/generations").stdout == "1\n")
    assert serves(serving) == "1.26.0"


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_two_runs_do_not_interleave(lab, serving, index):
    with another_run(serving):
        runs = [upgrading(lab, serving, index, until="waiting for another run") for _ in range(2)]
    outputs = [succeeded(finish(run)).output for run in runs]
    assert sorted("installed by another run" in output for output in outputs) == [False, True]
    assert serving.run(f"ls {STACK}/generations").stdout.split() == ["1", "2"]
