"""The lab does what the other tests rely on."""

import hashlib
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import requests

from lab import finish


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
    for absent in ("python3 -m pip", "python3 -m ensurepip --version", "which curl", "which wget"):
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
