"""`ort_watch` under a real systemd, across a reboot, with the real node_exporter."""

import json
import time

import pytest

from tests.lab.apply.test_verdicts import corrupt
from tests.lab.stacks import RELEASES, deploy, findings, succeeded
from tests.lab.watch.test_watch import METRICS, OPS, shown
from tests.metrics import present

pytestmark = pytest.mark.vm
SLOWLY = {"timeout": 1800}
TIMER = "ort-verify-default.timer"


def booted(lab, user, **wanted):
    """A virtual machine with a stack of this user's, and the settings of that stack."""
    host = lab.start("gpu-1", "bookworm-vm")
    if user != "root":  # a user's own systemd needs it
        host.run("apt-get update -qq && apt-get install -qq --no-install-recommends libpam-systemd")
    wanted |= {"index_url": str(lab.wheels.wheelhouse(*RELEASES)), "version": "1.26"}
    succeeded(deploy(lab, {host: host.data(user)}, **wanted))
    return lab.start_vm(host), wanted


def eventually(condition):
    deadline = time.monotonic() + 900
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(5)


def units(vm):
    return vm.run("find /etc/systemd /home -name 'ort-verify-*'").stdout.split()


def test_damage_is_found_after_a_reboot_with_no_controller(lab):
    def served():
        return vm.run("curl -s localhost:9100/metrics", check=False).stdout

    vm, wanted = booted(lab, "root", metrics=METRICS)
    wanted["watch"] = "10m"
    assert findings(succeeded(deploy(lab, vm, options=SLOWLY, **wanted)), "warning") == []
    assert vm.run(f"systemd-analyze verify {TIMER} ort-verify-default.service").output == ""
    assert present(served()) == {"default": "staged"}
    eventually(lambda: "ran" in vm.read("/opt/ort-gpu/default/watch.json"))
    assert shown(lab, vm, **wanted) == ("staged", [])

    vm.run(f"systemctl stop {TIMER}")
    assert shown(lab, vm, **wanted) == ("staged", ["unwatched"])
    corrupt(vm, OPS)
    vm.reboot()
    eventually(lambda: present(served()) == {"default": "failed"})
    assert 'ort_gpu_finding{code="library-corrupt",severity="error",stack="default"} 1' in served()
    assert "node_textfile_scrape_error 0" in served()
    due = f"systemctl show --value -p NextElapseUSecMonotonic {TIMER}"
    eventually(lambda: "min" in vm.run(due).stdout)  # a failure does not end the watch
    status, codes = shown(lab, vm, **wanted)
    assert (status, codes[0], "unwatched" in codes) == ("failed", "library-corrupt", False)

    succeeded(deploy(lab, vm, job="remove", options=SLOWLY, **wanted))
    assert (units(vm), present(served())) == ([], {})
    assert vm.run("systemctl list-units --no-legend 'ort-verify-*'").stdout == ""


def test_without_root_it_is_a_user_unit(lab):
    prefix = '/home/plain/50% "of" $it\\'
    vm, wanted = booted(lab, "plain", prefix=prefix)
    login, record = {vm: vm.data("plain")}, f"{prefix}/default/watch.json"
    watched = wanted | {"watch": "10m"}
    result = deploy(lab, login, options=SLOWLY, **watched)
    assert result.returncode == 1
    # This image has no polkit, which is what lets users do that for themselves.
    assert "sudo loginctl enable-linger plain" in result.output
    vm.run("loginctl enable-linger plain")
    vm.reboot()
    boot = vm.run('date -ud "$(uptime -s)" +%FT%TZ').stdout.strip()
    eventually(lambda: json.loads(vm.read(record)).get("ran", "") > boot)
    assert shown(lab, vm, "plain", **watched) == ("staged", [])
    assert "No changes" in succeeded(deploy(lab, login, options=SLOWLY, **watched)).output

    assert "default: no watch" in succeeded(deploy(lab, login, options=SLOWLY, **wanted)).output
    assert units(vm) == []
