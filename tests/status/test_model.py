"""What the status makes of a host and its settings."""

import socket
from dataclasses import replace

import pytest

from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.model.host import Driver
from pyinfra_ort_gpu.settings import HostSettings
from pyinfra_ort_gpu.status import FleetStatus, history, visit_host
from tests.status.fleets import AT, altered, assessed, deployed, machine, rolled_back

NO_GPU = {"driver": None, "gpus": []}
WHEEL = "http://127.0.0.1:9/onnxruntime_gpu-1.20.2-cp312-cp312-linux_x86_64.whl"


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it made a request"))


def codes(status):
    return [finding.code for finding in status.findings]


def stack(status):
    (only,) = status.to_json()["stacks"]
    return only


def test_a_healthy_stack_has_its_verdict_and_nothing_to_come():
    status = assessed(deployed(machine()))
    assert (status.status, codes(status)) == ("ok", [])
    found = stack(status)
    assert found["status"] == "verified"
    assert found["verdict"] == {"status": "verified", "at": AT, "changed_since": False}
    assert (found["pending"], found["upgrade"]) == (None, {"to": None, "blockers": []})


@pytest.mark.parametrize(
    "change",
    [
        lambda host: replace(host, circumstances="rebooted"),
        lambda host: altered(host, replaced=("> 1 2 /usr/local/cuda/lib64/libcublas.so.13",)),
        lambda host: altered(host, damaged=("lib/libcudnn.so.9",)),
        lambda host: altered(host, distributions=()),
        lambda host: replace(host, gpus=machine(gpus=["7.5", "7.5"]).gpus),
        lambda host: replace(host, driver=Driver("580.65.06", smi="mismatch")),
    ],
    ids=["reboot", "host library", "own file", "package", "new GPU", "driver"],
)
def test_a_verdict_goes_stale(change):
    status = assessed(change(deployed(machine())))
    assert stack(status)["status"] == "stale"
    assert stack(status)["verdict"] == {"status": "verified", "at": AT, "changed_since": True}
    assert "unverified" in codes(status)


@pytest.mark.parametrize("circumstances", ["", "rebooted"])
def test_a_failure_stays_an_error_until_a_check_passes(circumstances):
    status = assessed(replace(deployed(machine(), "failed"), circumstances=circumstances))
    assert (status.status, codes(status)) == ("error", ["inference-failed"])
    assert stack(status)["status"] == "failed"
    assert stack(status)["verdict"]["changed_since"] == bool(circumstances)


def test_a_missing_or_strange_verdict_is_no_pass():
    for host in (altered(deployed(machine()), verdict=None), deployed(machine(), ["verified"])):
        status = assessed(host)
        assert (stack(status)["status"], codes(status)) == ("unverified", ["unverified"])


def test_a_staged_stack_does_not_become_verified_when_a_gpu_arrives():
    baked = deployed(machine(**NO_GPU), "staged", ort_require_gpu=False)
    assert stack(assessed(baked, ort_require_gpu=False))["status"] == "staged"
    assert stack(assessed(replace(machine(), prefix=baked.prefix)))["status"] == "stale"


def test_an_upgrade_comes_with_what_blocks_the_next():
    status = assessed(deployed(machine(driver="535.183.01"), ort_version="1.20"))
    upgrade = stack(status)["upgrade"]
    assert (status.status, stack(status)["ort"], upgrade["to"]["ort"]) == ("ok", "1.20.2", "1.26.0")
    assert upgrade["blockers"][0].startswith("1.27 and later need driver 580")


@pytest.mark.parametrize(
    ("pin", "named"),
    [
        ({"ort_version": "1.20"}, "ort_version=1.20"),
        ({"ort_requirements": ["onnxruntime-gpu<1.21"]}, "onnxruntime<1.21 in ort_requirements"),
    ],
)
def test_a_pin_is_a_blocker(pin, named):
    upgrade = stack(assessed(deployed(machine(driver="535.183.01"), **pin), **pin))["upgrade"]
    assert upgrade["to"] is None
    assert upgrade["blockers"][0] == f"1.26.0 fits, but is ruled out by {named}."


def test_an_upgrade_is_not_promised_where_requirements_have_a_say():
    torch = {"ort_requirements": ["torch"]}
    status = assessed(deployed(machine(), ort_version="1.20", **torch), **torch)
    assert "ort_requirements may hold" in stack(status)["upgrade"]["blockers"][-1]


def test_changed_settings_are_drift_even_for_a_login_that_cannot_write():
    host = deployed(machine(), ort_version="1.20")
    host = replace(host, prefix=replace(host.prefix, writable=False))
    status = assessed(host, ort_version="1.22")
    assert (status.status, codes(status)) == ("warning", ["drift"])
    assert stack(status)["pending"].startswith("change ORT 1.20.2 to 1.22.0")


def test_a_rolled_back_stack_is_held_until_its_settings_change():
    host = rolled_back(deployed(machine(), ort_version="1.20"), ort_version="1.22")
    held, released = assessed(host, ort_version="1.22"), assessed(host, ort_version="1.23")
    assert codes(held) == ["rolled-back"]
    assert (stack(held)["rolled_back"], stack(held)["pending"]) == (True, None)
    assert (codes(released), stack(released)["rolled_back"]) == (["drift"], False)


def test_stacks_that_are_only_asked_for_or_only_installed_are_both_shown():
    old = {"ort_version": "1.20", "ort_requirements": ["pillow"]}
    status = assessed(deployed(machine(), ort_stacks={"old": old}))
    absent, unmanaged = status.to_json()["stacks"]
    assert (absent["name"], absent["status"], absent["ort"]) == ("default", "absent", None)
    assert absent["pending"].startswith("install ORT")
    assert (unmanaged["name"], unmanaged["managed"]) == ("old", False)
    assert (unmanaged["status"], unmanaged["pending"]) == ("verified", None)
    assert codes(status) == ["not-installed", "unmanaged"]


def test_a_stack_under_the_other_prefix_is_not_called_uninstalled():
    host = machine()
    folders = ("/home/me/.local/share/ort-gpu/default", "/home/me/.local/share/ort-gpu/lab")
    status = assessed(replace(host, prefix=replace(host.prefix, elsewhere=folders)))
    assert [(f.code, f.severity) for f in status.findings] == [
        ("other-prefix", "error"),
        ("other-prefix", "info"),
    ]


def test_a_newer_manifest_is_not_damage():
    status = assessed(altered(deployed(machine()), manifest=None, newer_format=9))
    assert (stack(status)["status"], stack(status)["drift"]) == ("unreadable", [])
    assert codes(status) == ["newer-format"]


@pytest.mark.parametrize(
    "data", [{"ort_wheel": f"{WHEEL}#sha256={'0' * 64}"}, {"ort_version": "1.99"}]
)
def test_what_needs_a_download_is_left_open(data):
    status = assessed(deployed(machine()), **data)
    assert (codes(status), stack(status)["upgrade"]) == ([], None)
    assert "ort-gpu plan" in stack(status)["pending"]


def test_an_installed_wheel_of_ones_own_is_not_fetched_again():
    host = deployed(machine(), ort_version="1.20")
    manifest = host.prefix.stacks[0].manifest
    spec = replace(manifest.spec, wheel=replace(manifest.spec.wheel, source="url"))
    address = f"{WHEEL}#sha256={spec.wheel.build.files[0].sha256}"
    status = assessed(altered(host, manifest=replace(manifest, spec=spec)), ort_wheel=address)
    assert (codes(status), stack(status)["pending"]) == ([], None)
    assert "ruled out by ort_wheel" in stack(status)["upgrade"]["blockers"][0]


def test_an_unsupported_host_gets_no_forecast():
    status = assessed(replace(machine(), glibc=None))
    assert (codes(status)[0], stack(status)["pending"]) == ("unsupported-os", None)


def test_a_fault_of_ours_costs_only_its_host():
    class Broken:
        name = "a"

        def run(self, *args, **options):
            raise KeyError("surprise")

    assert codes(visit_host(Broken(), {}, HostSettings)) == ["internal-error"]


def test_differing_releases_are_a_warning_for_the_fleet():
    hosts = (deployed(machine("a")), deployed(machine("b"), ort_version="1.20"))
    fleet = FleetStatus(tuple(map(assessed, hosts)))
    assert [finding["code"] for finding in fleet.to_json()["findings"]] == ["fleet-skew"]
    assert fleet.ok


def test_history_names_the_prefix_that_this_login_does_not_use(monkeypatch):
    host = machine()
    host = replace(host, prefix=replace(host.prefix, elsewhere=("/home/a/ort-gpu/default",)))
    monkeypatch.setattr(history, "survey", lambda remote, settings: host)
    with pytest.raises(FindingError, match="there is in /home/a/ort-gpu"):
        history.visit_histories(None, {})
