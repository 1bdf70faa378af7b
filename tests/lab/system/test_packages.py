"""CUDA from NVIDIA's repository, through each family's real package manager."""

import re
import subprocess
from dataclasses import replace

import pytest

from lab import Link, Package, Target, finish
from lab.keys import Key
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.system import model as system_model
from pyinfra_ort_gpu.system.apply import install_packages
from tests.lab.stacks import findings, succeeded
from tests.lab.systems import (
    DEPLOY,
    OLD_PYTHON,
    REMOVE,
    agent_on,
    assert_unchanged,
    cached,
    codes,
    packages,
    row,
    settings,
    state,
    upgrade,
)

pytestmark = pytest.mark.network

RUNTIME = ("cuda-cudart", "cuda-nvrtc", "libcublas", "libcufft", "libcurand", "libnvjitlink")
LIB = "/usr/local/cuda-12.8/targets/x86_64-linux/lib"
HOLD_LOCK = """python3 -uc "import fcntl, sys
lock = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(lock, fcntl.LOCK_EX)
print(); sys.stdin.read()" """


def test_each_family_gets_the_runtime_and_no_driver_and_is_repaired(lab):
    server = lab.serve()
    identities = ("ubuntu-24.04", "debian-12", "almalinux-9", "amzn-2023", "amzn-2")
    for identity in identities:
        repository = lab.cuda_repository(identity, "12.8", server=server, cudnn={})
    ubuntu, debian, alma, amazon, yum = fleet = [lab.start(i).become(i) for i in identities]
    python = Package("python3.11", files={"/usr/bin/python3.11": Link("/usr/libexec/python")})
    lab.repository(Target("rpm"), python).add_to(amazon)
    amazon.run(OLD_PYTHON)
    distros_driver = Package("nvidia-driver", "535.183.01-1")
    debian.install(distros_driver)
    before = [state(host) for host in fleet]
    data = settings(lab, repository)
    hosts = {host: {} for host in fleet} | {ubuntu: {"ort_cuda_toolkit": True}}
    hosts[debian] = debian.data("deploy", sudo=True)

    dry = lab.pyinfra(hosts, DEPLOY, "--dry", data=data)
    assert "system: install python3.11, " in dry.output
    assert [state(host) for host in fleet] == before

    result = lab.pyinfra(hosts, DEPLOY, data=data)
    assert result.returncode == 0, result
    for host, (had, *_) in zip(fleet, before, strict=True):
        assert "staged    ORT 1.26.0, Python 3.11, CUDA 12.8 (packages)" in row(result, host)
        new = set(packages(host)) - set(had)
        assert {f"{name}-12-8" for name in RUNTIME} <= new
        assert not new & {"nvidia-driver", "cuda-drivers"}
        assert host.exists("/usr/local/cuda-12.8/bin/nvcc") == (host is ubuntu)
    assert "python3.11" in packages(amazon)
    assert_unchanged(lab, hosts, data)

    debian.run("apt-get update && apt-get -y dist-upgrade")
    assert packages(debian)["nvidia-driver"] == distros_driver.version
    assert alma.run("dnf -y install cuda-drivers", check=False).returncode == 1
    # NVIDIA's own instructions, followed later, add an entry that agrees with ours.
    ubuntu.run("apt-get install -y cuda-keyring && apt-get update")

    for host in (debian, alma):
        host.run(f"rm {LIB}/libcublas.so.12.*")
    result = lab.pyinfra({host: hosts[host] for host in (debian, alma)}, DEPLOY, data=data)
    assert result.returncode == 0, result
    assert all(host.exists(f"{LIB}/libcublas.so.12") for host in (debian, alma))

    for host in (debian, alma):
        host.install(Package("their-program", depends=["libcurand-12-8"]))
    result = lab.pyinfra(hosts, REMOVE, data=data)
    assert result.returncode == 0, result
    for host in (debian, alma):
        assert {"their-program", "libcurand-12-8"} <= set(packages(host))
        assert "libcublas-12-8" not in packages(host)
    ubuntu.run("apt-get update")
    assert state(yum) == before[4]
    assert "python3.11" not in packages(amazon)


def test_each_fault_is_a_finding_that_leaves_the_host_as_it_was(lab):
    hosts, expected = {}, {}

    def case(name, identity, code, spoil=None, tmpfs=None, **options):
        repository = lab.cuda_repository(identity, "12.8", cudnn={}, **options)
        host = lab.start(name, tmpfs=tmpfs).become(identity)
        if spoil:
            (cublas,) = (each for each in repository.packages if each.name == "libcublas-12-8")
            repository.publish(spoil(cublas))
        hosts[host], expected[name] = {"ort_repo_url": repository.base_url}, {code}
        return host, repository

    def brings_driver(package):
        return replace(package, depends=[*package.depends, "nvidia-driver"])

    def conflicts(package):
        return replace(package, conflicts=["theirs"])

    deb, rpm = "ubuntu-22.04", "rhel-9"
    case("wrong-key", deb, "repo-untrusted", fault="wrong-key")
    case("wrong-signature", deb, "repo-untrusted", fault="wrong-signature")
    case("unsigned-index", deb, "repo-untrusted", fault="unsigned")
    case("unsigned-rpm", rpm, "repo-untrusted", fault="unsigned")
    _, repository = case("second-key", rpm, "repo-untrusted")
    (repository.folder / "D42D0685.pub").write_text(
        repository.key.armored + Key("impostor").armored
    )
    case("driver", deb, "package-failed", brings_driver)
    host, repository = case("driver-rpm", rpm, "package-failed", brings_driver)
    repository.add_to(host)
    case("removal", deb, "package-failed", conflicts)[0].install(Package("theirs"))
    case("full", deb, "disk-full", tmpfs={"/usr/local": "8m"})
    host, repository = case("conflict", deb, "repo-conflict")
    repository.add_to(host)
    host.write("/etc/apt/sources.list.d/vendor.list", repository.source_line(None))
    host, _ = case("lacking", deb, "cuda-unavailable")
    hosts[host] |= {"ort_cuda": "12.9", "ort_cuda_source": "packages"}
    host, _ = case("newer", deb, "newer-format")
    host.write("/var/lib/ort-gpu/system.json", '{"format": 2}')
    hosts[alpine := lab.start("alpine").become("alpine")] = {}
    expected[alpine.name] = {"unsupported-os"}
    before = [state(host) for host in hosts if host is not alpine]

    result = lab.pyinfra(hosts, DEPLOY, data=settings(lab, repository))
    assert result.returncode == 1
    assert {host.name: codes(result, host) for host in hosts} == expected, result
    assert [state(host) for host in hosts if host is not alpine] == before
    assert "change the driver's packages (nvidia-driver)" in result.output
    assert "it would remove theirs" in result.output
    assert not any(host.exists("/opt/ort-gpu/default") for host in hosts)


@pytest.mark.slow
def test_locks_proxies_logins_a_failed_script_and_a_host_without_python(lab):
    repository = lab.cuda_repository("debian-12", "12.8", cudnn={})
    private = lab.serve(repository.server.folder, auth=("me", "s3cret/"))
    proxy = lab.serve(repository.server.folder)
    lab.cuda_repository("rocky-9", "12.8", server=repository.server, cudnn={})
    older = lab.cuda_repository("debian-12", "12.2", cudnn={})
    names = ("patient", "impatient", "proxied", "login", "lacking")
    patient, impatient, proxied, login, lacking = (lab.start(n).become("debian-12") for n in names)
    login_rpm, other = (
        lab.start("login-rpm").become("rocky-9"),
        lab.start("suse").become("opensuse"),
    )
    flaky = lab.start("flaky").become("debian-12")
    spoiled = lab.cuda_repository("debian-12", "12.8", cudnn={})
    (cufft,) = (each for each in spoiled.packages if each.name == "libcufft-12-8")
    spoiled.publish(replace(cufft, after_install="test -e /mended"))
    bare = lab.start("bare")
    bare.remove_python()
    holders = [host.spawn(HOLD_LOCK, stdin=subprocess.PIPE) for host in (patient, impatient)]
    assert all(holder.stdout.readline() for holder in holders)
    data = settings(lab, repository)
    lab.wheels.link(proxy.folder, lab.wheels.wheelhouse("1.26.0").iterdir())
    with_login = {"ort_repo_url": private.url.replace("//", "//me:s3cret%2F@")}
    hosts = {
        patient: {},
        impatient: {"ort_lock_timeout": 1},
        proxied: {"ort_proxy": proxy.url, "_env": {"no_proxy": "", "NO_PROXY": ""}},
        login: with_login,
        login_rpm: with_login,
        lacking: {"ort_repo_url": older.base_url},
        flaky: {"ort_repo_url": spoiled.base_url},
        other: {},
        bare: {},
    }

    run = lab.pyinfra_process(hosts, DEPLOY, data=data)
    for line in run.stderr:
        if "[patient]" in line and "waiting for another program" in line:
            break
    assert "libcublas-12-8" not in packages(patient)
    finish(holders[0])
    result = finish(run)
    finish(holders[1])

    assert codes(result, impatient) == {"host-locked"}, result
    for host in (patient, proxied, login, login_rpm, bare):
        assert "staged    ORT 1.26.0, Python 3.11, CUDA 12.8 (packages)" in row(result, host), (
            result
        )
    for host in (lacking, other):
        assert "staged    ORT 1.26.0, Python 3.11, CUDA 12.8 (wheels)" in row(result, host)
    assert {".pub", ".deb"} <= {request.path[-4:] for request in proxy.requests}
    assert "s3cret" not in result.output
    for host in (login, login_rpm):
        assert not host.run(
            "grep -rls s3cret /etc /var /run /opt/ort-gpu/*/*/*/*.json", check=False
        ).stdout
    login.run("apt-get update")

    assert codes(result, flaky) == {"package-failed"}
    assert not cached(flaky)
    flaky.write("/mended", "")
    result = lab.pyinfra({flaky: hosts[flaky]}, DEPLOY, data=data)
    assert result.returncode == 0, result
    assert not flaky.run("dpkg --audit").stdout


@pytest.mark.parametrize("identity", ["ubuntu-24.04", "rocky-9"])
def test_further_packages_come_by_pattern_are_held_and_never_replace_the_hosts(lab, identity):
    versions = ("10.9.0.34-1+cuda12.8", "10.14.1.48-1+cuda12.9", "10.14.1.48-1+cuda13.0")
    extra = [Package(name, version) for name in ("libnvinfer10", "theirs") for version in versions]
    repository = lab.cuda_repository(identity, extra=extra)
    host = lab.start().become(identity)
    host.install(extra[-1])
    data = {"ort_repo_url": repository.base_url, "ort_repo_fingerprint": repository.fingerprint}

    agent = agent_on(host, data)
    tensorrt = [system_model.Package("libnvinfer10", "10.*+cuda12.*", hold=True)]
    assert "installed libnvinfer10" in install_packages(agent, tensorrt)
    assert install_packages(agent, tensorrt) == ()
    upgrade(host, identity)
    assert packages(host)["libnvinfer10"].replace(".cuda", "+cuda") == versions[1]
    assert install_packages(agent, [system_model.Package("absent", "9.*", optional=True)]) == ()
    for name, said in (("theirs", "The host has theirs 10.14"), ("nvidia-driver", "They have")):
        with pytest.raises(FindingError, match=said):
            install_packages(agent, [system_model.Package(name, "10.9.*")])


@pytest.mark.slow
def test_a_mirror_that_is_out_of_step_is_asked_again_and_fapolicyd_is_noticed(lab):
    faults = {"debian-12": ("Packages", "corrupt"), "rocky-9": ("primary.xml", 404)}
    server, fleet = lab.serve(), []
    for identity, (path, kind) in faults.items():
        repository = lab.cuda_repository(identity, "12.8", server=server, cudnn={})
        deb = kind == "corrupt"
        # Each manager has a few tries of its own, which these outlast.
        server.fail(path, kind, times=2 if deb else 4, agent="Debian APT" if deb else "libdnf")
        fleet.append(lab.start(identity).become(identity))
    fleet[1].write("/run/fapolicyd.pid", "1")
    fleet[1].write("/etc/fapolicyd/compiled.rules", "deny_audit perm=execute all : all\n")
    data = settings(lab, repository)

    result = lab.pyinfra(fleet, DEPLOY, data=data)
    assert result.returncode == 0, result
    for host in fleet:
        assert re.search(rf"\[{host.name}\] +a repository's files do not match", result.output)
        assert "CUDA 12.8 (packages)" in row(result, host)
    assert "[rocky-9] warning [permission-denied] fapolicyd is running" in result.output
    assert lab.pyinfra(fleet[1], REMOVE, data=data).returncode == 0
    assert not fleet[1].exists("/opt/ort-gpu/default")


@pytest.mark.slow
@pytest.mark.parametrize("identity", ["debian-12", "rocky-9"])
def test_a_locked_version_that_a_mirror_lacks_is_never_swapped_for_another(lab, tmp_path, identity):
    repository = lab.cuda_repository(identity, "12.8", cudnn={})
    host = lab.start().become(identity)
    data = settings(lab, repository) | {"ort_locks": str(tmp_path)}
    assert lab.ort_gpu("lock", lab.inventory(host, data)).returncode == 0
    (locked,) = repository.folder.glob("libcublas-12-8*")
    locked.unlink()
    repository.upgrade()
    before = state(host)

    result = lab.pyinfra(host, DEPLOY, data=data)
    assert codes(result, host) == {"package-failed"}, result
    assert "The lock names that version" in result.output
    assert state(host) == before


@pytest.mark.slow
@pytest.mark.parametrize("identity", ["ubuntu-24.04", "rocky-9"])
def test_cuda_stays_until_the_last_users_stack_is_gone(lab, identity):
    host = lab.start().become(identity)
    data = settings(lab, lab.cuda_repository(identity, "12.8", cudnn={}))
    own = {"ort_prefix": "~/.local/share/ort-gpu", "ort_cuda_source": "existing"}
    theirs = {"data": data | own, "user": "plain"}
    before = state(host)
    succeeded(lab.pyinfra(host, DEPLOY, data=data | {"ort_ld_so": "strict"}))
    succeeded(lab.pyinfra(host, DEPLOY, **theirs))
    current = "~/.local/share/ort-gpu/default/current"
    assert host.run(f"realpath {current}/libs/libcublas.so", user="plain").stdout.startswith(LIB)

    removal = succeeded(lab.pyinfra(host, REMOVE, data=data | {"ort_prefix": "/opt/ort-gpu"}))
    assert " staged " in host.run(f"{current}/bin/ort-verify", user="plain").stdout
    assert findings(removal, "warning") == ["other-prefix"]
    succeeded(lab.pyinfra(host, REMOVE, **theirs))
    succeeded(lab.pyinfra(host, REMOVE, data=data))
    assert state(host) == before
