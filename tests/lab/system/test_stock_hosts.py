"""What hosts meet at their first deploy: an old OpenSSL, an old expat, and no distutils."""

import pytest

from lab import Link, Package, Target
from lab.cache import tool
from lab.images import RELEASES
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.onhost.system import protocol
from pyinfra_ort_gpu.system.apply import install_packages
from pyinfra_ort_gpu.system.requests import system_request
from tests.lab.stacks import deploy, findings, manifest, serves, succeeded
from tests.lab.systems import DEPLOY, OLD_PYTHON, agent_on, codes, packages, settings

BREAKS_SSHD = "echo NoSuchOption yes >/etc/ssh/sshd_config.d/broken.conf"
FIXES_SSHD = "rm -f /etc/ssh/sshd_config.d/broken.conf"
# A package's script signals the task that runs its package manager, as a lost connection does.
HANG_UP = """task=$$
until grep -q python /proc/$task/comm; do task=$(($(ps -o ppid= -p $task))); done
kill -HUP $task"""


def openssl(host, version, script=""):
    """A package of a library that the host's real sshd loads."""
    library = host.read_bytes("/usr/lib/x86_64-linux-gnu/libwrap.so.0")
    files = {"/usr/local/lib/libwrap.so.0": library}
    return Package("openssl-libs", version, files, after_install=f"/sbin/ldconfig; {script or ':'}")


def python(version, needs):
    files = {"/usr/bin/python3.11": Link("/usr/libexec/python")}
    return Package("python3.11", version, files, depends=[f"openssl-libs (>= {needs})"])


def install(host, name):
    return install_packages(agent_on(host), [protocol.Package(name, nvidia=False)])


def restore(host):
    agent = agent_on(host)
    return agent.call(protocol.RESTORE, system_request(agent))


def sshd_works(host):
    return host.run("sshd -t", check=False).returncode == 0


@pytest.fixture
def start(lab):
    def started(identity, name="host"):
        host = lab.start(name).become(identity)
        host.run("ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key")
        host.install(openssl(host, "3.0.1-1"))
        return host

    return started


@pytest.mark.parametrize("identity", [pytest.param("debian-12", marks=pytest.mark.slow), "rocky-9"])
def test_a_library_under_sshd_is_upgraded_only_within_its_series(lab, start, identity):
    host = start(identity)
    archive = lab.repository(
        host.target,
        openssl(host, "3.5.1-1", BREAKS_SSHD),
        Package("new", depends=["openssl-libs (>= 3.5)"]),
    )
    archive.add_to(host)
    before = packages(host)
    with pytest.raises(FindingError, match=r"openssl-libs from 3.0.1 to 3.5.1, which sshd"):
        install(host, "new")
    assert packages(host) == before


def test_dnf_takes_an_older_build_that_needs_no_such_upgrade(lab, start):
    host = start("rocky-9")
    builds = [python("3.11.2-1", "3.0"), python("3.11.13-1", "3.5")]
    lab.repository(host.target, openssl(host, "3.5.1-1", BREAKS_SSHD), *builds).add_to(host)
    host.run(OLD_PYTHON)
    install(host, "python3.11")
    assert packages(host).items() >= {("python3.11", "3.11.2-1"), ("openssl-libs", "3.0.1-1")}


@pytest.mark.parametrize("identity", ["debian-12", pytest.param("rocky-9", marks=pytest.mark.slow)])
def test_an_upgrade_that_looked_safe_and_broke_sshd_is_undone(lab, start, identity):
    host = start(identity)
    lab.repository(
        host.target,
        openssl(host, "3.0.1-1", FIXES_SSHD),
        openssl(host, "3.0.7-1", BREAKS_SSHD),
        Package("new", depends=["openssl-libs (>= 3.0.7)"]),
    ).add_to(host)
    before = packages(host)
    with pytest.raises(FindingError, match=r"(?s)NoSuchOption.*That was undone"):
        install(host, "new")
    assert sshd_works(host)
    assert "new" not in packages(host)
    assert packages(host).items() >= before.items()


@pytest.mark.parametrize("identity", ["debian-12", pytest.param("rocky-9", marks=pytest.mark.slow)])
def test_a_removal_that_broke_sshd_is_undone(lab, start, identity):
    host = start(identity)
    needed = Package("needed", after_install=FIXES_SSHD, after_remove=BREAKS_SSHD)
    lab.repository(host.target, needed, Package("spare")).add_to(host)
    install(host, "needed")
    install(host, "spare")
    notes = ["removed spare", "put back needed, since sshd failed after the removal"]
    assert restore(host)["notes"] == notes
    assert sshd_works(host)
    assert {"needed", "spare"} & set(packages(host)) == {"needed"}


def test_a_removal_that_is_cut_off_still_tests_sshd(lab, start):
    host = start("debian-12")
    needed = Package("needed", after_install=FIXES_SSHD, after_remove=f"{BREAKS_SSHD}\n{HANG_UP}")
    lab.repository(host.target, needed).add_to(host)
    install(host, "needed")
    with pytest.raises(FindingError, match="interrupted"):
        restore(host)
    assert sshd_works(host)


@pytest.mark.slow
@pytest.mark.parametrize("newer_sshd", [True, False])
def test_where_the_old_library_is_gone_sshd_is_upgraded_or_the_user_is_told(lab, start, newer_sshd):
    host = start("rocky-9")
    files = {"/usr/sbin/sshd": Link("sshd.real")}
    host.run("mv /usr/sbin/sshd /usr/sbin/sshd.real")
    host.install(Package("openssh-server", "8.7-1", files))
    lab.repository(
        host.target,
        openssl(host, "3.0.7-1", BREAKS_SSHD),
        Package("new", depends=["openssl-libs (>= 3.0.7)"]),
        *[Package("openssh-server", "8.7-2", files, after_install=FIXES_SSHD)] * newer_sshd,
    ).add_to(host)
    said = "openssh-server was upgraded" if newer_sshd else "new SSH logins may fail"
    with pytest.raises(FindingError, match=said):
        install(host, "new")
    assert sshd_works(host) == newer_sshd


@pytest.mark.slow
@pytest.mark.network
def test_a_python_that_would_endanger_sshd_is_replaced_before_any_cuda(lab, start, python_mirror):
    host = start("amzn-2023", "old-openssl")
    new_openssl = openssl(host, "3.5.1-1", BREAKS_SSHD)
    lab.repository(host.target, new_openssl, python("3.11.13-1", "3.5")).add_to(host)
    host.run(OLD_PYTHON)
    data = settings(lab, lab.cuda_repository("amzn-2023", "12.8", cudnn={}))
    before = packages(host)
    empty_cache = {"ORT_GPU_CACHE": str(host.folder / "cache")}

    missing = {"UV_PYTHON_INSTALL_MIRROR": lab.serve().url}
    result = lab.pyinfra(host, DEPLOY, data=data, env=empty_cache | missing)
    assert codes(result, host) == {"package-failed", "download-failed"}, result
    assert "sudo dnf upgrade" in result.output
    assert packages(host) == before

    succeeded(lab.pyinfra(host, DEPLOY, data=data, env=empty_cache | python_mirror))
    assert manifest(host)["python"]["standalone"]
    assert (sshd_works(host), packages(host)["openssl-libs"]) == (True, "3.0.1-1")
    assert "libcublas-12-8" in packages(host)
    commands = host.commands()
    succeeded(lab.pyinfra(host, DEPLOY, data=data, env=empty_cache))
    assert host.commands() == commands + 1


# Debian builds pyexpat into its Python. This one prefers a file, as RHEL's has.
PYTHON_WITH_PYEXPAT = """#!/usr/bin/python3 -IS
import sys
sys.path.insert(0, "/opt/dynload")
sys.meta_path.reverse()
del sys.argv[:sys.argv.index("-c") + 1]
exec(sys.argv[0])
"""
PYEXPAT = """
void XML_AddedLater(void), *PyModule_Create2(void *, int);
static struct { long base[5]; char *name, *doc; long size; void *rest[5]; } module =
    {{1}, "pyexpat", 0, -1};
void *PyInit_pyexpat(void) { XML_AddedLater(); return PyModule_Create2(&module, 3); }
"""


def test_an_expat_that_is_too_old_for_our_python_is_upgraded(lab, tmp_path):
    def compiled(name, code, *options):
        tool(
            "gcc",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-xnone",
            "-o",
            tmp_path / name,
            *options,
            input=code,
        )
        return (tmp_path / name).read_bytes()

    def expat(version, function):
        library = compiled("lib.so", f"void {function}(void) {{}}", "-Wl,-soname,libexpat.so.9")
        return Package("expat", version, {"/usr/lib/libexpat.so.9": library})

    old, new = expat("2.5.0-1", "XML_Parse"), expat("2.5.0-5", "XML_AddedLater")
    host = lab.start().become("rocky-9")
    host.install(old)
    lab.repository(Target("rpm"), new).add_to(host)
    host.write("/opt/dynload/pyexpat.so", compiled("pyexpat.so", PYEXPAT, tmp_path / "lib.so"))
    host.write("/opt/python", PYTHON_WITH_PYEXPAT, 0o755)
    agent = agent_on(host)
    job = {**system_request(agent), "python": "/opt/python"}

    with pytest.raises(FindingError, match=r"own module pyexpat: .*undefined symbol"):
        agent.call(protocol.TRY_PYTHON, job | {"repair": False})
    assert packages(host)["expat"] == "2.5.0-1"
    notes = agent.call(protocol.TRY_PYTHON, job | {"repair": True})
    assert notes == ["upgraded expat, as /opt/python needs"]


@pytest.mark.slow
@pytest.mark.network
def test_a_damaged_python_is_found_before_cuda_is_installed_or_a_wheel_is_sent(lab):
    hosts = {lab.start(source).become("debian-12"): source for source in ("packages", "wheels")}
    for host in hosts:
        host.run("cp -r /usr/lib/python3.11 /usr/local/lib; cp /usr/bin/python3.11 /usr/local/bin")
        host.run("truncate -s 100 /usr/local/lib/python3.11/lib-dynload/_ssl.*")
    data = settings(lab, lab.cuda_repository("debian-12", "12.8", cudnn={}))
    data |= {"ort_python": "/usr/local/bin/python3.11", "ort_download": "controller"}
    result = lab.pyinfra({h: {"ort_cuda_source": s} for h, s in hosts.items()}, DEPLOY, data=data)
    for host in hosts:
        assert codes(result, host) == {"python-unavailable"}, result
        assert "libcublas-12-8" not in packages(host)
        assert not host.exists("/opt/ort-gpu/.ort-gpu/files")


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("release", RELEASES)
def test_the_main_job_on_a_minimal_debian(lab, release):
    host = lab.start(release, release)
    own_python = host.run("python3 -V").stdout.split()[1].rpartition(".")[0]
    if release == "bullseye":  # NVIDIA's real wheels, as the stand-ins need a newer glibc
        version, index = "1.19.2", None
    else:
        version, index = "1.26.0", lab.serve(lab.wheels.wheelhouse("1.26.0", python=own_python))
    no_standalone = {"env": {"UV_PYTHON_INSTALL_MIRROR": lab.serve().url}, "timeout": 1800}
    assert host.run("python3 -c 'import distutils.dist'", check=False).returncode == 1
    if release == "bullseye":
        plain = {"user": "plain", **no_standalone}
        refusal = deploy(lab, host, index, options=plain, version=version)
        assert "python-unavailable" in findings(refusal)
        assert "sudo apt-get install python3-distutils" in refusal.output
        assert not host.exists("/home/plain/.local/share/ort-gpu/.ort-gpu/files")
    succeeded(deploy(lab, host, index, options=no_standalone, version=version))
    assert manifest(host)["python"]["version"] == own_python
    assert serves(host, user="plain") == version


def test_the_survey_reads_the_prefixs_label_only_where_selinux_enforces(host):
    stat = '#!/bin/sh\n[ "$3" = %C ] && echo system_u:object_r:var_t:s0 || exec /bin/stat "$@"\n'
    host.write("/usr/local/bin/stat", stat, 0o755)
    for enforcing, label in (("0", ""), ("1", "var_t")):
        host.write("/sys/fs/selinux/enforce", enforcing)  # the kernel ends it with no newline
        assert agent_on(host).host.prefix.selinux_type == label
