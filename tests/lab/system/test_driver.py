"""deploys/driver.py, with real apt and dnf. The packages and the kernel's tools are stand-ins."""

import json
import re
import time

import pytest

from lab import Package, Target, driver_packages, finish
from lab.driver_packages import CALLS, FAILS, SHUTDOWN, give_bridge, give_gpus, modules
from lab.kernel_packages import EL_KERNEL, EL_NEWER, KERNEL, NEWER, OLDER, debs, dkms, rpms
from tests.lab.stacks import deploy, succeeded
from tests.lab.systems import REMOVE, codes, packages, row, state

pytestmark = pytest.mark.network

DRIVER = "deploys/driver.py"
OLD, DEFAULT, PATCHED, NEWEST = "570.172.08", "580.65.06", "580.82.07", "595.45.04"
SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
RECORD = "/var/lib/ort-gpu/system.json"
DEB, RPM = Target("deb"), Target("rpm")
UBUNTU, DEBIAN, ROCKY = "ubuntu-24.04", "debian-12", "rocky-9"


@pytest.fixture(scope="module")
def data(lab):
    """The settings for NVIDIA's repositories. Branch 580's last release has no Fabric Manager."""
    server, nvlsm = lab.serve(), Package("nvlsm", "2025.10.14-1")
    for identity, target in ((DEBIAN, DEB), (ROCKY, RPM)):
        drivers = [
            package
            for version in (OLD, DEFAULT, PATCHED, NEWEST)
            for package in driver_packages.nvidia(version, target, dkms="3.1.8")
            if not (version == PATCHED and "fabric" in package.name)
        ]
        nvidia = lab.cuda_repository(identity, server=server)
        if target is RPM:
            (nvidia.folder / "modules.yaml").write_text(driver_packages.streams(drivers))
        nvidia.publish(*drivers, nvlsm, *[dkms("1:3.2.1-1", DEB)] * (target is DEB))
    lab.cuda_repository(UBUNTU, server=server, extra=[nvlsm, dkms("1:3.2.1-1", DEB)])
    return {"ort_repo_url": nvidia.base_url, "ort_repo_fingerprint": nvidia.fingerprint}


@pytest.fixture
def archives(lab):
    """Each distribution's own archive. Debian's and Rocky's have a newer kernel too."""
    diagnostics = Package("infiniband-diags")
    ubuntus = [*driver_packages.ubuntu(OLD), *driver_packages.ubuntu(DEFAULT)]
    ubuntus += driver_packages.ubuntu_stubs("565.57.01", 580)
    contents = {
        UBUNTU: (DEB, *debs(KERNEL), dkms("3.0.11-1", DEB), *ubuntus),
        DEBIAN: (DEB, *debs(KERNEL), *debs(NEWER), dkms("3.0.10-8", DEB)),
        ROCKY: (RPM, *rpms(EL_KERNEL), *rpms(EL_NEWER), dkms("3.2.2-1", RPM)),
    }
    return {identity: lab.repository(*each, diagnostics) for identity, each in contents.items()}


@pytest.fixture
def start(lab, archives):
    def started(name, identity, *gpus, archive=None, kernel=None, installed=(), **options):
        """Start a host that runs `kernel`, and has its packages but not its headers."""
        host = lab.start(name).become(identity)
        (archive or archives[identity]).add_to(host)
        kernel = kernel or (EL_KERNEL if identity == ROCKY else KERNEL)
        give_gpus(host, *gpus, kernel=kernel, **options)
        installed = installed or (rpms if identity == ROCKY else debs)(kernel)
        host.install(*(each for each in installed if not re.search("headers|devel", each.name)))
        return host

    return started


def loaded(host):
    words = host.run("cat /proc/driver/nvidia/version", check=False).stdout.split()
    return (words[-2], "Open" in words) if words else None


def drivers(host):
    return {name: version for name, version in packages(host).items() if "nv" in name.lower()}


def update(*hosts):
    for host in hosts:
        deb = host.target.kind == "deb"
        host.run("apt-get update && apt-get -y dist-upgrade" if deb else "dnf --refresh -y upgrade")


def test_each_family_gets_a_held_driver_that_outlasts_a_kernel_update(lab, data, archives, start):
    ubuntu = start("ubuntu", UBUNTU, "H100", nvswitches=4)
    debian = start("debian", DEBIAN, "V100")
    debian.install(dkms("3.0.10-8", DEB))
    rocky = start("rocky", ROCKY, "A100", nvswitches=6)
    secure = start("secure", UBUNTU, "A100", nvswitches=6)
    secure.write(SECURE_BOOT, b"\x06\0\0\0\x01")
    fleet = [ubuntu, debian, rocky, secure]

    result = lab.pyinfra(fleet, DRIVER, data=data)
    assert result.returncode == 0, result
    releases = {host: PATCHED if host is debian else DEFAULT for host in fleet}
    for host in fleet:
        assert loaded(host) == (releases[host], host is not debian)
        assert modules(host) == {EL_KERNEL if host is rocky else KERNEL: releases[host]}
        started = "systemctl enable --now nvidia-fabricmanager" in host.read(CALLS)
        assert started == (host is not debian)
        assert "shutdown" not in host.read(CALLS)
        assert "nvlsm" not in packages(host)
    assert packages(rocky)["nvidia-fabricmanager"] == f"{DEFAULT}-1"
    assert [packages(host).get("dkms") for host in (ubuntu, debian, secure)] == [
        *("3.0.11-1", "1:3.2.1-1", None)
    ]
    assert re.findall(r"\[(.*)\] warning \[kernel-held\]", result.output) == ["secure"]

    before = [(state(host), host.commands() + 2) for host in fleet]
    again = lab.pyinfra(fleet, DRIVER, data=data)
    assert again.returncode == lab.pyinfra(fleet, REMOVE, data=data).returncode == 0
    assert [(state(host), host.commands()) for host in fleet] == before

    before = [drivers(host) for host in fleet]
    archives[UBUNTU].publish(*debs(NEWER), *driver_packages.ubuntu(PATCHED, [NEWER]))
    update(*fleet)
    assert [drivers(host) for host in fleet] == before
    for host in fleet:
        kernels = {rocky: (EL_KERNEL, EL_NEWER), secure: (KERNEL,)}.get(host, (KERNEL, NEWER))
        assert modules(host) == dict.fromkeys(kernels, releases[host])

    # The warning's own command moves kernel and driver together, and the deploy holds them again.
    command = re.search(r"(sudo apt-mark unhold .*) && sudo reboot", again.output)[1]
    secure.run(command.replace("dist-upgrade", "-y dist-upgrade"))
    driver_packages.reboot(secure)
    assert loaded(secure) == (PATCHED, True)
    assert lab.pyinfra(secure, DRIVER, data=data).returncode == 0
    held = secure.run("apt-mark showhold").stdout.split()
    assert {"linux-image-lab-hwe", "nvidia-kernel-common-580-server"} <= set(held)

    # A named branch replaces a working driver, whose module stays until the host is rebooted.
    result = lab.pyinfra(fleet[:3], DRIVER, data=data | {"ort_driver": 570})
    for host in fleet[:3]:
        assert codes(result, host) == {"driver-not-loaded"}, result
        assert loaded(host)[0] == releases[host]
        assert not host.exists(SHUTDOWN)
        assert {version[:3] for version in drivers(host).values()} == {"570"}
        assert list(modules(host).values()) == [OLD, OLD]


def test_what_stands_in_the_way_is_named_and_a_reboot_needs_leave(lab, data, start):
    rebooted, waiting = (start(name, UBUNTU, "L4") for name in ("rebooted", "waiting"))
    for host in (rebooted, waiting):
        host.run("mkdir -p /sys/module/nouveau")
    unbuilt = start("unbuilt", UBUNTU, "L4")
    unbuilt.write(FAILS, ".")
    secure = start("secure", ROCKY, "L4")
    secure.write(SECURE_BOOT, b"\x06\0\0\0\x01")
    container = start("container", UBUNTU, "L4")
    container.write("/.dockerenv", "")
    stub = start("stub", UBUNTU, "L4")
    working = lab.start("working").become(UBUNTU)
    working.fake_gpu("T4", driver="535.183.01")
    untouched = (secure, container, stub, working)
    before = [state(host) for host in untouched]
    hosts = {host: {} for host in (waiting, unbuilt, *untouched)} | {stub: {"ort_driver": 565}}

    run = lab.pyinfra_process(hosts | {rebooted: {"ort_driver_reboot": True}}, DRIVER, data=data)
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
        "stub": {"package-failed"},
        "working": set(),
    }, result
    assert "the packages of driver 565 would bring 580" in result.output
    assert "error: This kernel is not supported" in result.output
    assert not unbuilt.run("dpkg --audit").stdout
    assert (loaded(rebooted), loaded(waiting)) == ((DEFAULT, True), None)
    assert "shutdown" not in waiting.read(CALLS)
    assert "update-initramfs -u" in waiting.read(CALLS)
    assert "unchanged" in row(result, working)
    assert [state(host) for host in untouched] == before

    unbuilt.run(f"rm {FAILS}")
    driver_packages.reboot(waiting)
    result = lab.pyinfra([unbuilt, waiting], DRIVER, data=data)
    assert result.returncode == 0, result
    assert loaded(unbuilt) == loaded(waiting) == (DEFAULT, True)


@pytest.mark.slow
def test_what_the_archive_cannot_give_is_refused_with_nothing_installed(lab, data, start):
    hosts, said = {}, {}

    def case(name, identity, words, *contents, **options):
        archive = lab.repository(RPM if identity == ROCKY else DEB, *contents) if contents else None
        host = start(name, identity, "A100", archive=archive, **options)
        hosts[host], said[host] = {}, words
        return host

    ubuntus = [*debs(KERNEL), dkms("3.0.11-1", DEB), *driver_packages.ubuntu(DEFAULT)]
    devel = [each for each in rpms(EL_KERNEL) if each.name == "kernel-devel"]
    case(
        "kernel",
        ROCKY,
        "bring a kernel (kernel-core)",
        *devel,
        *rpms(EL_NEWER),
        dkms("3.2.2-1", RPM),
    )
    case("vault", ROCKY, "Archives drop old kernels", *rpms(EL_NEWER), dkms("3.2.2-1", RPM))
    case("no-epel", ROCKY, "It is in EPEL", *rpms(EL_KERNEL))
    case("old-kernel", DEBIAN, "Archives drop old kernels", kernel=OLDER)
    case("no-restricted", UBUNTU, "restricted component", *debs(KERNEL))
    unfabricked = [each for each in ubuntus if "fabric" not in each.name]
    case("no-multiverse", UBUNTU, "in multiverse", *unfabricked, nvswitches=6)
    # The running kernel's signed module needs a release of the driver that the archive has dropped.
    signed = [each for each in ubuntus if each.name.startswith("linux-")]
    newer = [*debs(NEWER), *driver_packages.ubuntu(PATCHED, [NEWER])]
    case("behind", UBUNTU, "Archives drop old", *signed, *newer).write(SECURE_BOOT, "\x01")
    working = case("stub", UBUNTU, "driver 565 would bring 580")
    assert lab.pyinfra(working, DRIVER, data=data).returncode == 0
    hosts[working] = {"ort_driver": 565}
    holds = working.run("apt-mark showhold").stdout

    for host, own in hosts.items():
        before = state(host)
        result = lab.pyinfra(host, DRIVER, data=data | own)
        assert codes(result, host) == {"package-failed"}, result
        assert said[host] in result.output, result
        assert state(host) == before
    assert working.run("apt-mark showhold").stdout == holds


@pytest.mark.slow
def test_a_replacement_that_gives_no_module_is_undone(lab, data, archives, start):
    fleet = [start(each, each, "A100", nvswitches=6) for each in (UBUNTU, DEBIAN, ROCKY)]
    ubuntu, debian, rocky = fleet
    assert lab.pyinfra(fleet, DRIVER, data=data).returncode == 0
    debian.run(f"apt-get install -y nvidia-settings={DEFAULT}-1 libxnvctrl0={DEFAULT}-1")
    update(rocky)
    before = [(drivers(host), modules(host), host.read(RECORD)) for host in fleet]
    for host in fleet:
        host.write(FAILS, f"570.* {EL_NEWER}" if host is rocky else "570")

    result = lab.pyinfra(fleet, DRIVER, data=data | {"ort_driver": 570, "ort_driver_reboot": True})
    assert [codes(result, host) for host in fleet] == [{"module-build-failed"}] * 3, result
    assert "Do not reboot" not in result.output
    assert f"[rolled-back] Driver {DEFAULT} was put back" in result.output
    assert f"the next boot's kernel, {EL_NEWER}" in result.output
    assert not any(host.exists(SHUTDOWN) for host in fleet)
    assert [(drivers(host), modules(host), host.read(RECORD)) for host in fleet] == before
    assert not ubuntu.run("dpkg --audit").stdout
    archives[UBUNTU].publish(*driver_packages.ubuntu(PATCHED, []))
    update(ubuntu, rocky)
    assert [drivers(ubuntu), drivers(rocky)] == [before[0][0], before[2][0]]

    for host in fleet:
        host.run(f"rm {FAILS}")
    result = lab.pyinfra(fleet, DRIVER, data=data | {"ort_driver": 570})
    assert [codes(result, host) for host in fleet] == [{"driver-not-loaded"}] * 3, result
    assert all("systemctl enable nvidia-fabricmanager" in host.read(CALLS) for host in fleet)


@pytest.mark.slow
def test_other_kinds_of_kernel_get_their_headers(lab, data, start):
    kinds = {
        "kernel-uek": ("6.12.0-100.28.2.el9uek.x86_64", False),
        "kernel-64k": (f"{EL_KERNEL}+64k", True),
        "kernel": ("4.18.0-553.el8_10.x86_64", False),
    }
    hosts = {}
    for name, (release, matched) in kinds.items():
        own = rpms(release, name, matched=matched)
        # Oracle's and Arm's installers put the ordinary kernel there too.
        usual, newer = (rpms(EL_KERNEL), rpms(EL_NEWER)) if name != "kernel" else ([], [])
        archive = lab.repository(
            RPM, *own, *usual, *newer, dkms("3.2.2-1", RPM, matched=bool(usual))
        )
        host = start(name, ROCKY, "L4", archive=archive, kernel=release, installed=own + usual)
        host.write("/usr/sbin/grubby", f"#!/bin/sh\necho /boot/vmlinuz-{release}\n", 0o755)
        hosts[host] = release, set(modules(host))

    result = lab.pyinfra(list(hosts), DRIVER, data=data)
    assert result.returncode == 0, result
    for host, (release, kernels) in hosts.items():
        assert (modules(host)[release], set(modules(host))) == (PATCHED, kernels)


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["kernel", "kernel6.12"])
def test_amazons_kernel_gets_its_headers_under_either_name(lab, prefix):
    release = "6.12.25-32.101.amzn2023.x86_64"
    own = [each for each in rpms(release, "kernel6.12", matched=False) if "devel" not in each.name]
    headers = rpms(release, prefix, matched=False)[-1]
    extra = Package(f"{prefix}-modules-extra", headers.version)
    nvidia = lab.cuda_repository("amzn-2023", extra=driver_packages.nvidia(DEFAULT, RPM))
    host = lab.start().become("amzn-2023")
    lab.repository(RPM, *own, headers, extra, dkms("3.2.2-1", RPM, matched=False)).add_to(host)
    give_gpus(host, "L4", kernel=release)
    host.install(*own)

    data = {"ort_repo_url": nvidia.base_url, "ort_repo_fingerprint": nvidia.fingerprint}
    result = lab.pyinfra(host, DRIVER, data=data)
    assert result.returncode == 0, result
    assert modules(host) == {release: DEFAULT}


@pytest.mark.slow
def test_no_boot_is_left_without_a_module(lab, data, archives, start):
    # A newer kernel is installed, and waits for the reboot that nouveau makes necessary.
    pending = start("pending", DEBIAN, "L4")
    pending.run("apt-get update && apt-get -y dist-upgrade && mkdir -p /sys/module/nouveau")
    # The only headers' metapackage would bring a kernel, so that kernel has to wait.
    tied = [*debs(KERNEL, tied=True)[:2], *debs(NEWER, tied=True)]
    behind = start("behind", DEBIAN, "L4", archive=lab.repository(DEB, *tied))
    # Someone else's driver awaits a reboot, into a kernel that has no module.
    theirs = start("theirs", UBUNTU, "L4")
    theirs.run(f"""apt-get update && apt-get install -y linux-headers-{KERNEL} \
        nvidia-headless-580-server nvidia-utils-580-server && mkdir -p /sys/module/nouveau""")
    theirs.install(debs(NEWER)[0])
    # The first release installed no metapackage of headers, and held less.
    earlier = start("earlier", DEBIAN, "L4")
    assert lab.pyinfra(earlier, DRIVER, data=data).returncode == 0
    record = json.loads(earlier.read(RECORD))
    record["driver"] = {"branch": 580, "module": "open", "repository": True, "held": ["libcuda1"]}
    earlier.write(RECORD, json.dumps(record))
    earlier.run(f"""apt-mark unhold $(apt-mark showhold | grep -v libcuda1)
        apt-get -y purge linux-headers-lab-hwe
        apt-get install -y nvidia-settings={PATCHED}-1 libxnvctrl0={PATCHED}-1""")
    earlier.install(Package("named-by-no-pattern", f"{PATCHED}-1"))

    hosts = {pending: {}, behind: {}, earlier: {}, theirs: {"ort_driver_reboot": True}}
    result = lab.pyinfra(hosts, DRIVER, data=data | {"ort_timeout": 120})
    assert [codes(result, host) for host in hosts] == [
        *({"driver-not-loaded"}, set(), set(), {"module-build-failed"})
    ], result
    assert f"update-initramfs -u -k {NEWER}" in pending.read(CALLS)
    assert "blacklist" not in theirs.run("cat /etc/modprobe.d/*", check=False).stdout
    assert not theirs.exists(SHUTDOWN)
    assert "[behind] warning [kernel-held]" in result.output
    held = set(earlier.run("apt-mark showhold").stdout.split())
    assert held == {*drivers(earlier), "libcuda1", "named-by-no-pattern"}
    update(behind, earlier)
    assert modules(behind) == {KERNEL: PATCHED}
    assert modules(pending) == modules(earlier) == {KERNEL: PATCHED, NEWER: PATCHED}


@pytest.mark.slow
def test_switches_behind_a_bridge_get_fabric_manager_and_nvlsm(lab, data, start):
    fleet = [start(each, each, "B200") for each in (UBUNTU, DEBIAN, ROCKY)]
    for host in fleet:
        give_bridge(host)
    alone = start("alone", UBUNTU, "B200")

    result = lab.pyinfra([*fleet, alone], DRIVER, data=data)
    assert result.returncode == 0, result
    for host in fleet:
        assert {"nvlsm", "infiniband-diags"} <= set(packages(host))
        assert loaded(host) == (DEFAULT, True)
        assert "modprobe ib_umad\nsystemctl enable --now nvidia-fabricmanager" in host.read(CALLS)
        assert host.read("/etc/modules-load.d/ort-gpu-fabric.conf") == "ib_umad\n"
    update(fleet[0])
    assert packages(fleet[0])["dkms"] == "3.0.11-1"
    assert not [name for name in packages(alone) if "fabric" in name or name == "nvlsm"]


@pytest.mark.slow
def test_a_signed_module_is_found_for_a_kernel_that_came_past_the_hold(lab, data, archives, start):
    host = start("secure", UBUNTU, "L4")
    host.write(SECURE_BOOT, "\x01")
    assert lab.pyinfra(host, DRIVER, data=data).returncode == 0
    archives[UBUNTU].publish(*debs(NEWER), *driver_packages.ubuntu(PATCHED, [NEWER]))
    host.run(f"apt-get update && apt-get -y install linux-image-{NEWER}")
    driver_packages.reboot(host)
    assert loaded(host) is None

    result = lab.pyinfra(host, DRIVER, data=data)
    assert result.returncode == 0, result
    assert loaded(host) == (PATCHED, True)
    for name in ("nvidia-utils", "libnvidia-compute"):
        assert packages(host)[f"{name}-580-server"].startswith(PATCHED)


@pytest.mark.slow
def test_a_branch_that_is_too_old_for_a_users_stack_is_refused(lab, data, archives, index):
    host = lab.start("host").become(DEBIAN)
    succeeded(deploy(lab, host, index, options={"user": "plain"}, version="1.32"))
    archives[DEBIAN].add_to(host)
    give_gpus(host, "A100", kernel=KERNEL)
    host.install(*debs(KERNEL))
    succeeded(lab.pyinfra(host, DRIVER, data=data))
    before = drivers(host)
    result = lab.pyinfra(host, DRIVER, data=data | {"ort_driver": 570})
    assert (codes(result, host), drivers(host)) == ({"driver-too-old"}, before), result
    assert "generation 1 of /home/plain/.local/share/ort-gpu/default" in result.output
