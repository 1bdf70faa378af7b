"""What only a real systemd shows of `ort_service`: its restarts, its accounts, its dependencies."""

import time

import pytest

from lab.result import finish
from lab.systemd import running_systemd
from tests.lab.stacks import CURRENT, deploy, settings, succeeded

pytestmark = [pytest.mark.slow, pytest.mark.network]

UNIT = f"""
[Service]
DynamicUser=yes
SupplementaryGroups=video
RuntimeDirectory=app
Restart=always
ExecStart={CURRENT}/bin/python -c "import application"
"""
WAITING = "import time; time.sleep(3600)"
DEPENDENT = "[Unit]\nRequires=app.service\nAfter=app.service\n[Service]\nExecStart=sleep 3600\n"
# With this, a generation's checks find the GPU full while the service runs, and hang once it stops.
CROWDING = """
import os, time
if os.path.exists("/run/app/"):
    os.write(2, b"CUDA failure 2: out of memory")
    os._exit(1)
time.sleep(3600)
"""
SMI = """#!/bin/sh
uuid=$(/usr/bin/nvidia-smi --query-gpu=uuid --format=csv,noheader)
case $1 in
--query-compute-apps=*) echo "$(systemctl show -P MainPID app), $uuid, 14000" ;;
*) exec /usr/bin/nvidia-smi "$@" ;;
esac
"""


@pytest.fixture
def host(lab):
    with running_systemd(lab.start("host")) as booted:
        booted.write("/etc/systemd/system/app.service", UNIT)
        yield booted


def release(lab, folder, version, files):
    wheel = lab.wheels.build(folder, "application", version, files)
    return {"version": "1.26.0", "service": "app", "requirements": [str(wheel)]}


def wait_for(host, condition):
    host.run(f"timeout 90 sh -c 'until {condition}; do sleep 0.1; done'")


def test_a_loop_of_restarts_is_taken_back_without_waiting_for_health(lab, host, index, tmp_path):
    check = {"check": "test $(id -un) = nobody && id -Gn | grep -qw video"}
    succeeded(deploy(lab, host, index, **release(lab, tmp_path, "1", {"application.py": WAITING})))
    crashing = release(lab, tmp_path, "2", {"application.py": "raise KeyError('logits')"})
    health = f"test $(readlink {CURRENT}) = generations/1 || sleep 200"
    began = time.monotonic()
    result = deploy(lab, host, index, health=health, health_timeout=200, **crashing, **check)
    assert time.monotonic() - began < 100
    assert (result.returncode, "error [unhealthy]" in result.output) == (1, True)
    assert "The stack is back on 1, and healthy" in result.output
    assert "KeyError: 'logits'" in result.output
    host.run(f"systemctl is-active app && {CURRENT}/bin/ort-verify")


def test_a_lost_controller_leaves_the_service_running_and_its_dependents_untouched(
    lab, host, index, tmp_path
):
    first = release(lab, tmp_path, "1", {"application.py": WAITING})
    succeeded(deploy(lab, host, index, health="true", **first))
    host.write("/etc/systemd/system/dependent.service", DEPENDENT)
    host.run("systemctl start dependent")
    dependent = host.run("systemctl show -P InvocationID dependent").stdout
    host.fake_gpu("T4", releases=["1.26.0"])
    host.write("/usr/local/bin/nvidia-smi", SMI, 0o755)

    files = {"crowding.py": CROWDING, "crowding.pth": "import crowding\n"}
    data = settings(index, **release(lab, tmp_path, "2", files))
    run = lab.pyinfra_process(host, "deploys/ort_gpu.py", data=data)
    wait_for(host, "test $(systemctl is-active app) = inactive")
    host.drop_connections()
    assert "must stop for the checks, one host at a time" in finish(run, 120).output
    wait_for(host, "systemctl is-active app")
    assert host.run(f"readlink {CURRENT}").stdout == "generations/1\n"
    host.run("systemctl is-active dependent")
    assert host.run("systemctl show -P InvocationID dependent").stdout == dependent
