"""deploys/driver.py, with real apt and dnf. The packages and the kernel's tools are stand-ins."""

import time

import pytest

from lab import Target, driver_packages, finish
from lab.driver_packages import CALLS, SHUTDOWN, give_gpus
from tests.lab.systems import REMOVE, codes, packages, row, state

pytestmark = pytest.mark.network

DRIVER = "deploys/driver.py"
OLD, DEFAULT, NEWEST = "570.172.08", "580.65.06", "595.45.04"
SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


@pytest.fixture(scope="module")
def sources(lab):
    """Each identity's own archive, and the settings for NVIDIA's repository."""
    server, archives = lab.serve(), {}
    for identity, kind in (("debian-12", "deb"), ("rocky-9", "rpm")):
        target = Target(kind)
        drivers = [p for v in (OLD, DEFAULT, NEWEST) for p in driver_packages.nvidia(v, target)]
        nvidia = lab.cuda_repository(identity, server=server, extra=drivers)
        archives[identity] = lab.repository(target, driver_packages.headers(target))
    own = [*driver_packages.ubuntu(OLD), *driver_packages.ubuntu(DEFAULT)]
    archives["ubuntu-24.04"] = lab.repository(
        Target("deb"), *own, driver_packages.headers(Target("deb"))
    )
    return archives, {"ort_repo_url": nvidia.base_url, "ort_repo_fingerprint": nvidia.fingerprint}


@pytest.fixture
def start(lab, sources):
    def started(name, identity, *gpus, **options):
        host = lab.start(name).become(identity)
        sources[0][identity].add_to(host)
        give_gpus(host, *gpus, **options)
        return host

    return started


def loaded(host):
    words = host.run("cat /proc/driver/nvidia/version", check=False).stdout.split()
    return (words[-2], "Open" in words) if words else None


def test_each_family_gets_a_built_loaded_and_held_driver(lab, sources, start):
    archives, data = sources
    ubuntu = start("ubuntu", "ubuntu-24.04", "H100", nvswitches=4)
    debian = start("debian", "debian-12", "V100")
    rocky = start("rocky", "rocky-9", "A100", nvswitches=6)
    secure = start("secure", "ubuntu-24.04", "A100", nvswitches=6)
    secure.write(SECURE_BOOT, b"\x06\0\0\0\x01")
    fleet = [ubuntu, debian, rocky, secure]

    result = lab.pyinfra(fleet, DRIVER, data=data)
    assert result.returncode == 0, result
    assert [loaded(host) for host in fleet] == [(DEFAULT, host is not debian) for host in fleet]
    for host in fleet:
        started = "systemctl enable --now nvidia-fabricmanager" in host.read(CALLS)
        assert started == (host is not debian)
        assert "shutdown" not in host.read(CALLS)
    assert packages(rocky)["nvidia-fabricmanager"] == f"{DEFAULT}-1"
    assert "dkms" not in secure.read(CALLS)

    before = [packages(host) for host in fleet]
    archives["ubuntu-24.04"].upgrade("nvidia")
    for host in (ubuntu, debian):
        host.run("apt-get update && apt-get -y dist-upgrade")
    rocky.run("dnf -y upgrade")
    assert [packages(host) for host in fleet] == before

    before = [(state(host), host.commands() + 2) for host in fleet]
    for deploy in (DRIVER, REMOVE):
        assert lab.pyinfra(fleet, deploy, data=data).returncode == 0
    assert [(state(host), host.commands()) for host in fleet] == before

    # A named branch replaces a working driver, whose module stays until the host is rebooted.
    result = lab.pyinfra(fleet[:3], DRIVER, data=data | {"ort_driver": 570})
    for host in fleet[:3]:
        assert codes(result, host) == {"driver-not-loaded"}, result
        assert loaded(host)[0] == DEFAULT
        assert not host.exists(SHUTDOWN)
        assert {v[:3] for name, v in packages(host).items() if "nvidia" in name} == {"570"}


def test_what_stands_in_the_way_is_named_and_a_reboot_needs_leave(lab, sources, start):
    rebooted, waiting = (start(name, "ubuntu-24.04", "L4") for name in ("rebooted", "waiting"))
    for host in (rebooted, waiting):
        host.run("mkdir -p /sys/module/nouveau")
    unbuilt = start("unbuilt", "debian-12", "L4")
    unbuilt.write("/var/lib/lab/dkms-fails", "")
    secure = start("secure", "rocky-9", "L4")
    secure.write(SECURE_BOOT, b"\x06\0\0\0\x01")
    container = start("container", "ubuntu-24.04", "L4")
    container.write("/.dockerenv", "")
    working = lab.start("working").become("ubuntu-24.04")
    working.fake_gpu("T4", driver="535.183.01")
    untouched = (secure, container, working)
    before = [state(host) for host in untouched]
    hosts = {host: {} for host in (waiting, unbuilt, *untouched)}

    run = lab.pyinfra_process(
        hosts | {rebooted: {"ort_driver_reboot": True}}, DRIVER, data=sources[1]
    )
    while run.poll() is None and not rebooted.exists(SHUTDOWN):
        time.sleep(0.3)
    driver_packages.reboot(rebooted)
    result = finish(run)

    assert {host.name: codes(result, host) for host in (rebooted, *hosts)} == {
        "rebooted": set(),
        "waiting": {"driver-not-loaded"},
        "unbuilt": {"module-build-failed"},
        "secure": {"secure-boot"},
        "container": {"unsupported-os"},
        "working": set(),
    }, result
    assert (loaded(rebooted), loaded(waiting)) == ((DEFAULT, True), None)
    assert "shutdown" not in waiting.read(CALLS)
    assert "update-initramfs -u" in waiting.read(CALLS)
    assert "unchanged" in row(result, working)
    assert [state(host) for host in untouched] == before

    unbuilt.run("rm /var/lib/lab/dkms-fails")
    driver_packages.reboot(waiting)
    result = lab.pyinfra([unbuilt, waiting], DRIVER, data=sources[1])
    assert result.returncode == 0, result
    assert loaded(unbuilt) == loaded(waiting) == (DEFAULT, True)
