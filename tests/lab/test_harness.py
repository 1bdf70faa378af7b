"""The lab does what the other tests rely on."""

import hashlib
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import requests

from lab import GPUS, LabError, finish
from lab.images import image


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def refuses(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_pyinfra_logs_in_as_each_user_and_is_counted(lab, host):
    others = [lab.start("sudo"), lab.start("plain")]
    fleet = {host: {}, others[0]: others[0].data("deploy", True), others[1]: {"ssh_user": "plain"}}
    result = lab.pyinfra(fleet, "exec", "--", 'echo "$(id -un) $SSL_CERT_FILE" > /tmp/who')
    assert result.returncode == 0, result
    seen = [each.read("/tmp/who").split() for each in fleet]
    assert [user for user, _ in seen] == ["root", "root", "plain"]
    assert all(host.exists(bundle) for _, bundle in seen)
    assert host.commands() == 1
    assert host.infra("plain").run("sudo -n true").failed
    assert host.commands() == 2


def test_the_image_has_python_but_no_installer_and_python_can_go(host):
    assert host.run("python3 -c 'print(6 * 7)'").stdout == "42\n"
    modules = [f"python3 -c 'import {name}'" for name in ("pip", "ensurepip", "distutils.dist")]
    for absent in (*modules, *(f"which {name}" for name in ("curl", "wget", "gpg", "dnf", "rpm"))):
        assert host.run(absent, check=False).returncode != 0
    host.remove_python()
    assert not host.exists("/usr/bin/python3")
    assert host.infra("deploy").run("sudo apt-get check").succeeded


@pytest.mark.parametrize("layered", [False, True])
def test_a_snapshot_keeps_hard_links_and_shares_no_writes(lab, host, layered):
    host.run("echo one > /opt/a && ln /opt/a /opt/b")
    snapshot = host.snapshot()
    first, second = (lab.start(name, snapshot, layered=layered) for name in ("first", "second"))
    first.run("ln /opt/a /opt/c && echo two > /opt/c")
    assert [each.read("/opt/b") for each in (host, first, second)] == ["one\n", "two\n", "one\n"]


def test_mounts_and_fake_kernel_files(lab, tmp_path):
    (tmp_path / "file").write_text("outside")
    host = lab.start(tmpfs={"/opt": "1m"}, binds={"/mnt/here": tmp_path})
    assert "No space left" in host.run("head -c 2M /dev/zero > /opt/big", check=False).stderr
    assert host.read("/mnt/here/file") == "outside"
    assert "Read-only" in host.run("touch /mnt/here/file", check=False).stderr
    host.write("/proc/driver/nvidia/version", "580")
    host.device_tree(model="board\0")
    host.boot()
    infra = host.infra("plain")
    assert infra.check_output("cat /proc/driver/nvidia/version /proc/device-tree/model") == (
        "580board\0"
    )
    assert infra.check_output("cat /proc/1/comm /proc/self/comm").split() == ["init", "cat"]


def test_an_offline_host_answers_ssh_and_reaches_nothing(lab, host, tmp_path):
    port = lab.serve(tmp_path).port
    connect = f"python3 -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\""
    assert host.infra().run(connect).succeeded
    offline = lab.start("offline", offline=True).infra()
    assert "Connection refused" in offline.run(connect).stderr
    assert offline.file("/proc/net/route").content_string.splitlines()[1:] == []


def test_freezing_dropping_and_killing(host):
    def ssh(command):
        return subprocess.Popen([*host.ssh(), command], stdout=subprocess.PIPE, text=True)

    host.freeze()
    waiting = ssh("echo awake")
    with pytest.raises(subprocess.TimeoutExpired):
        waiting.wait(0.7)
    host.thaw()
    assert finish(waiting).stdout == "awake\n"

    cut = ssh("echo started; until [ -e /tmp/go ]; do sleep 0.05; done; touch /tmp/done")
    assert cut.stdout.readline() == "started\n"
    host.drop_connections()
    assert finish(cut, 20).returncode == 255
    host.write("/tmp/go", "")
    wait_for(lambda: host.exists("/tmp/done"))

    host.kill()
    assert refuses(host.port)


def test_hosts_die_with_the_process_that_started_them():
    script = (
        "from lab import Lab\n"
        "with Lab() as lab:\n"
        "    print(lab.start().port, flush=True)\n"
        "    input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as owner:
        port = int(owner.stdout.readline())
        assert not refuses(port)
        owner.kill()
    wait_for(lambda: refuses(port))


def test_the_server_serves_ranges_an_index_and_faults(lab, tmp_path):
    wheel = lab.wheels.build(tmp_path, "My.App", "1.0", {"app.py": ""})
    content = wheel.read_bytes()
    server = lab.serve(tmp_path, auth=("user", "secret"))
    url = f"{server.url}/{wheel.name}"
    assert requests.get(url).status_code == 401
    with requests.Session() as web:
        web.auth = server.auth
        assert hashlib.sha256(content).hexdigest() in web.get(f"{server.index_url}my-app/").text
        assert web.get(url, headers={"Range": "bytes=10-"}).content == content[10:]
        for kind in (500, "corrupt", "truncate"):
            server.fail(r"\.whl$", kind, times=1)
        assert web.get(url).status_code == 500
        assert sum(a != b for a, b in zip(web.get(url).content, content, strict=True)) == 1
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            web.get(url)
        assert web.get(url).content == content
    assert [request.status for request in server.requests] == [401, 200, 206, 500, 200, 200, 200]


@pytest.mark.network
def test_the_real_cuda_provider_loads_against_the_stand_in_wheels(lab):
    from uv import find_uv_bin

    index = lab.serve(lab.wheels.wheelhouse("1.26.0"))
    host = lab.start(binds={"/usr/local/bin/uv": find_uv_bin()})
    host.run(
        f"uv venv -q env && uv pip install -p env --default-index {index.index_url} onnxruntime-gpu"
        " 'cuda-toolkit[cublas,cudart,cufft,curand,nvrtc,nvjitlink]==12.8.*' nvidia-cudnn-cu12"
    )
    site = "/root/env/lib/python3.11/site-packages"
    report = host.run(
        f"LD_LIBRARY_PATH=$(printf %s: {site}/nvidia/*/lib) "
        f"ldd -r {site}/onnxruntime/capi/libonnxruntime_providers_cuda.so"
    ).output
    assert f"libcudnn.so.9 => {site}/nvidia/cudnn/lib/" in report
    assert "not found" not in report
    assert "undefined symbol: cu" not in report
    assert int(host.run(f"stat -c %h {site}/numpy/__init__.py").stdout) == 2


@pytest.mark.network
@pytest.mark.parametrize(("identity", "manager"), [("ubuntu-22.04", "apt-get"), ("rocky-9", "dnf")])
def test_stand_in_cuda_packages_take_over_the_loader_like_nvidias(lab, host, identity, manager):
    host.become(identity)
    assert host.run("which apt-get dnf", check=False).stdout == f"/usr/bin/{manager}\n"
    repository = lab.cuda_repository(identity, "11.8", "12.8", releases=())
    repository.add_to(host, "cuda-cudart-11-8", "cuda-libraries-12-8", "libcudnn9-cuda-12")
    assert host.run("realpath /usr/local/cuda").stdout == "/usr/local/cuda-12.8\n"
    cache = host.run("ldconfig -p").stdout
    assert all(name in cache for name in ("libcudart.so.11.0", "libcublas.so.12", "libcudnn.so.9"))
    assert "libcuda.so.1" not in cache

    host.run("rm /etc/ld.so.conf.d/988_cuda-12.conf")
    repository.upgrade("config-common")
    refresh = {"apt-get": "apt-get update && apt-get", "dnf": "dnf --refresh"}[manager]
    host.run(f"{refresh} upgrade -y")
    assert host.exists("/etc/ld.so.conf.d/988_cuda-12.conf")
    assert host.run("realpath /usr/local/cuda").stdout == "/usr/local/cuda-12.8\n"


@pytest.mark.network
@pytest.mark.parametrize(
    ("identity", "fault", "complaint"),
    [
        ("debian-12", "wrong-signature", "NO_PUBKEY"),
        ("debian-12", "unsigned", "is not signed"),
        ("amzn-2", "wrong-signature", "GPG check FAILED"),
        ("amzn-2", "unsigned", "is not signed"),
    ],
)
def test_package_managers_refuse_a_spoiled_repository(lab, host, identity, fault, complaint):
    repository = lab.cuda_repository(identity, "12.8", releases=(), fault=fault)
    with pytest.raises(LabError, match=complaint):
        repository.add_to(host.become(identity), "libcublas-12-8")


def test_the_stand_in_gpu_answers_and_fails_like_a_real_one(host):
    query = "nvidia-smi --query-gpu=name,compute_cap,memory.total --format=csv,noheader"
    host.fake_gpu("T4", replace(GPUS["V100"], lost=True))
    answer = host.run(query, user="plain", check=False)
    assert (answer.returncode, answer.stdout.splitlines()[0]) == (15, "Tesla T4, 7.5, 15360 MiB")
    assert host.run("cat /sys/bus/pci/devices/*/device").stdout.split() == ["0x1eb8", "0x1db1"]
    host.fake_gpu("K80", driver="470.256.02")
    assert host.run(query, check=False).returncode == 2
    assert "470.256.02" in host.read("/proc/driver/nvidia/version")
    host.fake_gpu(failure="hang")
    assert host.run("timeout 0.2 nvidia-smi", check=False).returncode == 124
    host.fake_gpu(failure="not-loaded")
    assert host.run(query, check=False).returncode == 9
    assert not host.exists("/proc/driver/nvidia")


@pytest.mark.slow
def test_an_arm64_jetson_runs_python_sudo_and_apt(lab):
    def status_outside():
        loader = image("bookworm-arm64") / "lib/aarch64-linux-gnu/ld-linux-aarch64.so.1"
        return subprocess.run(f"{loader} --version", shell=True, capture_output=True).returncode

    before = status_outside()
    sources = lab.jetson_repositories("35.4.1")
    host = lab.start("orin", "bookworm-arm64").become_jetson("35.4.1", sources=sources)
    host.run("apt-get update && apt-get install -y nvidia-cudnn8")
    script = (
        "import ctypes, os; print(os.uname()[4], ctypes.CDLL('libcudnn.so.8').cudnnGetVersion())"
    )
    assert host.infra("deploy").check_output("sudo python3 -c %s", script) == "aarch64 8600"
    assert "nvidia,tegra234" in host.read("/proc/device-tree/compatible").split("\0")
    assert status_outside() == before
