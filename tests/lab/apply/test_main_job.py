"""The main job on real SSH hosts."""

import json
import shlex

import pytest

from tests.lab.stacks import (
    CURRENT,
    RELEASES,
    deploy,
    findings,
    manifest,
    serves,
    settings,
    state,
    statuses,
    succeeded,
)

HOME_PREFIX = "/home/plain/.local/share/ort-gpu"
BYTECODE = "lib/python3.11/site-packages/numpy/ma/__pycache__"


def test_as_root_through_sudo_and_as_a_plain_user(lab, index):
    root, sudo, plain = (lab.start(name) for name in ("root", "sudo", "plain"))
    fleet = {root: {}, sudo: sudo.data("deploy", sudo=True), plain: plain.data("plain")}
    prefixes = {root: "/opt/ort-gpu", sudo: "/opt/ort-gpu", plain: HOME_PREFIX}
    assert root.run("python3 -m pip || python3 -m ensurepip", check=False).returncode != 0

    first = succeeded(deploy(lab, fleet, index))
    assert statuses(first) == {(host.name, "default"): "staged" for host in fleet}
    assert "verified" not in first.output
    for host, prefix in prefixes.items():
        current = f"{prefix}/default/current"
        infra = host.infra("plain")
        assert infra.file(current).is_symlink
        assert infra.file(f"{current}/bin/ort-run").user == ("plain" if host is plain else "root")
        assert all(infra.file(f"{current}/{name}").is_file for name in ("env.sh", "systemd.env"))
        assert serves(host, current, "plain") == "1.32.0"
        assert f"use {current}/bin/python" in first.output

    before = {host: (state(host, prefixes[host]), host.commands()) for host in fleet}
    requests = len(index.requests)
    again = succeeded(deploy(lab, fleet, index))
    assert again.output.count("No changes") == 3
    assert len(index.requests) == requests
    for host, (files, commands) in before.items():
        assert (state(host, prefixes[host]), host.commands() - commands) == (files, 2)

    other = deploy(lab, {plain: plain.data("deploy", sudo=True), sudo: sudo.data("deploy")}, index)
    assert statuses(other)["sudo", "default"] == "refused"
    assert findings(other) == ["other-prefix"]


def test_a_dry_run_shows_the_plan_and_changes_nothing(lab, host, index):
    options = {"stdin": None, "yes": False}
    result = lab.pyinfra(
        host, "--dry", "deploys/ort_gpu.py", data=settings(index, cuda=12), **options
    )
    assert statuses(succeeded(result)) == {("host", "default"): "planned"}
    assert "install ORT 1.26.0, Python 3.11, CUDA 12.8 (wheels)" in result.output
    assert "1.32.0 needs CUDA 13" in result.output
    assert not host.exists("/opt/ort-gpu")

    refused = lab.pyinfra(host, "--dry", "deploys/ort_gpu.py", **options)
    assert (refused.returncode, findings(refused)) == (1, ["no-gpu"])


def test_hosts_that_fail_stop_no_other(lab, index):
    good, old, typo, down, liar = map(lab.start, ("good", "old", "typo", "down", "liar"))
    old.fake_gpu("T4", driver="470.57.02")
    liar.fake_gpu("T4", driver="535.183.01")  # nvidia-smi answers, and CUDA has no device
    down.kill()
    result = deploy(lab, {good: {}, old: {}, typo: {"ort_verison": "1"}, down: {}, liar: {}}, index)

    assert result.returncode == 1
    assert statuses(result) == {
        ("good", "default"): "staged",
        ("old", "default"): "refused",
        ("typo", "-"): "failed",
        ("down", "-"): "failed",
        ("liar", "default"): "failed",
    }
    assert {"driver-too-old", "no-wheel", "bad-setting", "unreachable"} <= set(findings(result))
    assert "Did you mean ort_version?" in result.output
    assert not liar.exists("/opt/ort-gpu/default")


@pytest.mark.slow
def test_verify_alone_and_as_a_fact(lab, serving):
    def fact():
        result = lab.pyinfra(serving, "--json", "fact", "facts.GpuInference", data=settings())
        return next(iter(json.loads(result.stdout).values()))["host"]

    assert statuses(succeeded(deploy(lab, serving, job="verify"))) == {
        ("host", "default"): "staged"
    }
    (run,) = fact()["stacks"][0]["runs"]
    assert (run["on"], set(run["errors"])) == ("the CPU", {"Sub", "MatMul", "Conv"})

    serving.run(f"rm {manifest(serving)['libraries']['libcudnn_heuristic.so.9']}")
    result = deploy(lab, serving, job="verify")
    assert (result.returncode, findings(result)[0]) == (1, "cudnn-incomplete")
    assert (fact()["status"], fact()["findings"][0]["code"]) == ("failed", "cudnn-incomplete")
    assert findings(deploy(lab, serving, job="verify", stacks={"other": {}})) == ["not-installed"]


def test_ort_verify_changed_skips_the_inference_until_something_changes(lab, serving):
    def commands():
        before = serving.commands()
        assert (
            statuses(succeeded(deploy(lab, serving, verify="changed")))["host", "default"]
            == "staged"
        )
        return serving.commands() - before

    commands()
    assert commands() == 1
    serving.run("touch /usr/bin/python3.11")
    assert (commands(), commands()) == (2, 1)


def test_a_process_stays_on_its_generation_across_a_switch(lab, serving, index):
    late = "print('up', flush=True); input(); import onnxruntime as o; print(o.__version__)"
    process = serving.spawn(f"exec {CURRENT}/bin/python -c {shlex.quote(late)}", stdin=-1)
    assert process.stdout.readline() == "up\n"

    hook = "echo $ORT_GPU_STACK >> /srv/switches"
    result = succeeded(deploy(lab, serving, index, version="1.32.0", keep=1, on_switch=hook))
    assert findings(result, "warning") == ["old-generation"]
    assert "(python -c)" in result.output
    assert serves(serving) == "1.32.0"
    assert process.communicate("\n")[0] == "1.26.0\n"

    succeeded(deploy(lab, serving, index, keep=1, on_switch=hook, system_site_packages=True))
    assert serving.run("ls /opt/ort-gpu/default/generations").stdout == "3\n"
    assert "1.26.0" not in serving.run("find /opt/ort-gpu -name '*.dist-info'").stdout
    assert serving.read("/srv/switches") == "default\ndefault\n"


def test_the_launchers_leave_the_environment_as_they_found_it(serving):
    show = "import os, sys; print(*map(os.getenv, ['LD_LIBRARY_PATH', 'a.b']), sys.executable)"
    result = serving.run(f'env -i a.b=c LD_LIBRARY_PATH=/x {CURRENT}/bin/python3 -c "{show}"')
    assert result.stdout.split() == ["/x", "c", "/opt/ort-gpu/default/generations/1/bin/python"]

    load = "/usr/bin/python3 -c 'import ctypes; ctypes.CDLL(\"libcudnn.so.9\")'"
    assert serving.run(load, check=False).returncode != 0
    for start in (
        f"{CURRENT}/bin/ort-run",
        f". {CURRENT}/env.sh;",
        f"set -a; . {CURRENT}/systemd.env;",
    ):
        serving.run(f"{start} {load}")


def test_the_hosts_own_toolkit_is_used_where_it_is(lab, host, index):
    lab.cuda_repository("debian-12", "12.8").add_to(host)
    host.run("apt-get update; apt-get install -y cuda-libraries-12-8")
    succeeded(deploy(lab, host, index, cuda_source="existing"))
    libraries = manifest(host)["libraries"]
    assert libraries["libcublas.so.12"].startswith("/usr/local/cuda-12.8/")
    assert libraries["libcudnn.so.9"].startswith("/opt/ort-gpu/")
    assert [p["name"] for p in manifest(host)["packages"] if "nvidia" in p["name"]] == [
        "nvidia-cudnn-cu12"
    ]


@pytest.mark.slow
def test_the_controller_can_fetch_each_file_once_for_all_hosts(lab, index, tmp_path):
    hosts = [lab.start(name, offline=True) for name in ("one", "two")]
    fresh = {"env": {"ORT_GPU_CACHE": str(tmp_path)}}
    succeeded(deploy(lab, hosts, index, options=fresh, version="1.26.0", download="controller"))
    assert [serves(host) for host in hosts] == ["1.26.0"] * 2
    whole = [r.path for r in index.requests if r.method == "GET" and r.status == 200]
    locked = [each["filename"] for each in manifest(hosts[0])["packages"]]
    large = [name for name in locked if name.startswith(("onnxruntime", "numpy"))]
    assert [whole.count(f"/{name}") for name in large] == [1, 1]

    # A further generation shares the files, and the bytecode that nobody has touched.
    hosts[0].run(f"echo junk >> {CURRENT}/{BYTECODE}/extras.cpython-311.pyc")
    further = {"version": "1.26.0", "download": "controller", "system_site_packages": True}
    assert "sending" not in succeeded(deploy(lab, hosts[0], index, options=fresh, **further)).output
    links = hosts[0].run(f"cd {CURRENT}/{BYTECODE}; stat -c %h core.* extras.*").stdout
    assert links.split() == ["2", "1"]


def test_services_get_bytecode_and_a_cache_that_lasts(serving):
    said = serving.run(f"{CURRENT}/bin/python -v -c 'import numpy.ma'", user="plain").stderr
    assert f"{BYTECODE}/core.cpython-311.pyc matches" in said

    def cache(variables):
        show = "import os; print(os.environ.get('CUDA_CACHE_PATH'))"
        ways = (f'python -c "{show}"', f'ort-run /usr/bin/python3 -c "{show}"')
        commands = (f"env -i {variables} {CURRENT}/bin/{way}" for way in ways)
        (answer,) = {serving.run(command, user="plain").stdout.strip() for command in commands}
        return answer

    name = "ort-gpu-cuda-" + serving.run("id -u plain").stdout.strip()
    assert cache("HOME=/home/plain") == "None"
    assert cache("HOME=/ CUDA_CACHE_PATH=/srv/own") == "/srv/own"
    assert cache("HOME=/home/plain CACHE_DIRECTORY=/home/plain:/srv") == f"/home/plain/{name}"
    assert cache("") == cache("HOME=/nonexistent") == f"/var/tmp/{name}"
    serving.run(f"chown deploy /var/tmp/{name}; chmod 777 /var/tmp/{name}")
    assert cache("") == "None"


def test_copies_are_counted_where_hard_links_cannot_be_had(lab, stack_image):
    host = lab.start("host", stack_image, layered=True, tmpfs={"/opt/ort-gpu/apart": "200m"})
    host.run("chmod 755 /opt/ort-gpu/apart")
    wheels = str(lab.wheels.wheelhouse(*RELEASES))
    result = deploy(lab, host, index_url=wheels, stacks={"apart": {"ort_version": "1.26.0"}})
    assert findings(result) == ["disk-full"]
    assert "cannot have hard links" in result.output
