"""`ort_watch` under a real systemd, beside a container that a reload would take the GPU from."""

import pytest

from lab.systemd import running_systemd
from tests.lab.stacks import deploy, findings, succeeded

pytestmark = pytest.mark.slow
TIMER = "ort-verify-default.timer"
CONTAINER = "unshare -m sh -c 'mount -t tmpfs dev /dev; touch /dev/nvidiactl; exec sleep 1h'"


def test_systemd_is_reloaded_only_for_a_new_period_and_never_under_a_container(lab, serving):
    def reloads():
        return serving.run("journalctl -o cat _PID=1").stdout.count("Reloading.")

    def timer():
        return serving.run(f"systemctl show -p ActiveState,TimersMonotonic {TIMER}").stdout

    with running_systemd(serving):
        serving.run(f"systemd-run --unit=container {CONTAINER}")
        succeeded(deploy(lab, serving, watch="2h"))
        assert "ActiveState=active" in timer()
        assert "OnUnitActiveUSec=2h" in timer()
        assert reloads() == 0

        for _ in range(2):
            assert findings(deploy(lab, serving, watch="3h")) == ["unwatched"]
        assert "OnUnitActiveUSec=2h" in timer()
        assert reloads() == 0

        serving.run("systemctl stop container")
        succeeded(deploy(lab, serving, watch="3h"))
        assert "OnUnitActiveUSec=3h" in timer()
        assert reloads() == 1

        succeeded(deploy(lab, serving))
        assert "ActiveState=inactive" in timer()
        assert reloads() == 1
