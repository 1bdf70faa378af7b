"""A verdict is about the user's application, and about what is really on the host."""

import subprocess
import time

import numpy
import onnx
import pytest

from tests.lab.stacks import (
    CURRENT,
    RELEASES,
    deploy,
    findings,
    manifest,
    serves,
    settings,
    statuses,
    succeeded,
)
from tests.programs import program

SITE = f"{CURRENT}/lib/python3.11/site-packages"
UV = "/opt/ort-gpu/.ort-gpu/uv pip"
# The service writes down its generation, but only where the upgrade's broken package is absent.
RESTART = (
    'rm -f /srv/up; "$ORT_GPU_CURRENT/bin/python" -c "import importlib.util as u, sys;'
    " assert not u.find_spec('broken'); print(sys.prefix, file=open('/srv/up', 'w'))\" || true"
)


@pytest.fixture
def folder(lab):
    return str(lab.wheels.wheelhouse(*RELEASES))


def status(lab, host, **more):
    result = lab.ort_gpu("status", lab.inventory(host, settings(**more)), "--json")
    return result.returncode, [each["code"] for each in result.json()["hosts"][0]["findings"]]


def corrupt(host, path):
    """Change one byte of a library in place, and keep its size and time."""
    host.run(
        f"touch -r {path} /tmp/time; printf x | dd of={path} bs=1 seek=15 conv=notrunc;"
        f" touch -r /tmp/time {path}"
    )


def test_a_service_that_breaks_is_taken_back_though_the_controller_dies(
    lab, serving, folder, tmp_path
):
    wheel = lab.wheels.build(tmp_path, "broken", "1.0", {"broken.py": ""})
    wanted = {"index_url": folder, "requirements": [str(wheel)], "on_switch": RESTART}
    wanted |= {"health": "touch /srv/asked; test -s /srv/up", "health_timeout": 7}
    wanted["check"] = "python -c 'import onnxruntime, sys; print(sys.prefix)' >>/srv/checked"
    process = lab.pyinfra_process(serving, "deploys/ort_gpu.py", data=settings(**wanted))
    while not serving.exists("/srv/asked"):
        assert process.poll() is None, process.communicate()
        time.sleep(0.2)
    process.kill()
    serving.run("timeout 60 flock /opt/ort-gpu/.ort-gpu/lock true")

    generations = "/opt/ort-gpu/default/generations"
    assert serving.read("/srv/checked") == f"{generations}/2\n"
    assert (serving.read("/srv/up"), manifest(serving)["generation"]) == (f"{generations}/1\n", 1)
    code, said = status(lab, serving, **wanted)
    assert (code, said[0], "rolled-back" in said) == (1, "unhealthy", True)


def test_the_environment_is_consistent_and_keeps_its_gpu_wheel(lab, serving, folder, tmp_path):
    for name in ("first", "second"):
        wheel = lab.wheels.build(
            tmp_path, name, "1.0", {f"{name}.py": ""}, requires=["onnxruntime>1"]
        )
    serving.write(f"/srv/{wheel.name}", wheel.read_bytes())
    cpu = lab.wheels.build(tmp_path, "onnxruntime", "9.0", {"onnxruntime/cpu.py": ""})
    serving.write(f"/srv/{cpu.name}", cpu.read_bytes())
    # None of these may steer the installation, and an empty uv is replaced.
    serving.run("printf 'UV_OFFLINE=1\\nUV_LINK_MODE=symlink\\nUV_DRY_RUN=1\\n' >>/etc/environment")
    serving.run(": >$(readlink -f /opt/ort-gpu/.ort-gpu/uv)")
    wanted = {"index_url": folder, "requirements": [str(next(tmp_path.glob("first*")))]}
    succeeded(deploy(lab, serving, **wanted))
    assert serving.run(f"find {SITE}/ -type l").stdout == ""

    serving.run(f"{UV} check -p {CURRENT}")
    serving.run(f"{UV} install --no-index -f /srv -p {CURRENT} second")
    assert not serving.exists(f"{SITE}/onnxruntime/cpu.py")
    serving.run(f"{UV} check -p {CURRENT} && {UV} install -p {CURRENT} /srv/{cpu.name}")
    code, said = status(lab, serving, **wanted)
    assert (code, said[0]) == (1, "cpu-wheel-shadow")


@pytest.mark.slow
def test_a_system_library_that_an_import_needs_is_named_with_its_package(
    lab, serving, folder, tmp_path
):
    def library(name, *needs):
        flags = [f"-Wl,-soname,{name},--no-as-needed", "-L.", *(f"-l:{each}" for each in needs)]
        command = [program("cc"), "-shared", "-o", name, "-xc", "/dev/null", *flags]
        subprocess.run(command, cwd=tmp_path, check=True)
        return (tmp_path / name).read_bytes()

    gl, _ = library("libGL.so.1"), library("libplugin.so.3")
    seeing = {"cv/__init__.py": "from . import cv", "cv/cv.abi3.so": library("cv", "libGL.so.1")}
    optional = {"opt/__init__.py": "", "opt/extra.abi3.so": library("opt", "libplugin.so.3")}
    library("libnvcuvid.so.1")  # a part of the driver, which a host that only stages has not
    video = {"video.abi3.so": library("video", "libnvcuvid.so.1")}
    packages = {"cv": seeing, "opt": optional, "video": video}
    wheels = [lab.wheels.build(tmp_path, name, "1", files) for name, files in packages.items()]
    wanted = {"index_url": folder, "requirements": list(map(str, wheels))}
    result = deploy(lab, serving, **wanted)
    assert (findings(result), findings(result, "warning")) == (["library-missing"], [])
    assert "cv links libGL.so.1" in result.output
    assert "sudo apt-get install libgl1" in result.output
    assert (manifest(serving)["generation"], status(lab, serving, **wanted)[0]) == (1, 1)
    serving.write("/usr/lib/libGL.so.1", gl)
    succeeded(deploy(lab, serving, **wanted))


@pytest.mark.slow
def test_corrupt_libraries_fail_verify_and_the_next_deploy_repairs_them(lab, host, index):
    repository = lab.cuda_repository("debian-12", "12.8")
    wanted = {"index_url": index.index_url, "version": "1.26", "cuda_source": "packages"}
    wanted |= {"repo_url": repository.base_url, "repo_fingerprint": repository.fingerprint}
    succeeded(deploy(lab, host, **wanted))
    host.run(f"{UV} check -p {CURRENT}")
    paths = [manifest(host)["libraries"][n] for n in ("libcurand.so.10", "libcudnn_adv.so.9")]
    whole = list(map(host.read_bytes, paths))
    for path in paths:
        corrupt(host, path)
    assert findings(deploy(lab, host, job="verify", **wanted))[:2] == ["library-corrupt"] * 2
    assert status(lab, host, **wanted)[0] == 1

    succeeded(deploy(lab, host, **wanted))
    assert [host.read_bytes(p.replace("generations/1", "current")) for p in paths] == whole
    assert status(lab, host, **wanted) == (0, [])


@pytest.mark.slow
def test_a_rotten_application_is_mended_on_a_host_that_can_no_longer_download(
    lab, host, index, tmp_path
):
    wheel = lab.wheels.build(tmp_path, "app", "1", {"app.py": "# a comment of some length"})
    wanted = {"version": "1.26", "requirements": [str(wheel)]}
    succeeded(deploy(lab, host, index, **wanted))
    paths = [f"{SITE}/app.py", f"{SITE}/packaging/version.py"]
    whole = list(map(host.read_bytes, paths))
    for path in (*paths, f"/opt/ort-gpu/.ort-gpu/files/*/{wheel.name}"):
        corrupt(host, host.run(f"echo {path}").stdout.strip())
    said = host.run(f"{CURRENT}/bin/ort-verify 2>&1 || echo FAILED", user="plain").stdout
    assert "app.py, packaging/version.py differs from its hash" in said
    assert said.endswith("FAILED\n")

    host.run("printf 'HTTP_PROXY=http://127.0.0.1:9\\nUV_HTTP_RETRIES=0\\n' >>/etc/environment")
    data = settings(index, download="controller", system_site_packages=True, **wanted)
    data["_env"] = {"no_proxy": "", "NO_PROXY": ""}
    result = succeeded(lab.pyinfra(host, "deploys/ort_gpu.py", data=data))
    assert "sending onnxruntime_gpu" in result.output
    assert list(map(host.read_bytes, paths)) == whole


def test_models_come_with_weights_and_inputs_or_from_the_host(lab, serving, tmp_path):
    def model(body, inputs="float[N] x"):
        head = '<ir_version: 8, opset_import: ["": 13]>'
        return onnx.parser.parse_model(f"{head} m ({inputs}) => (float[N] y) {{ {body} }}")

    heavy = model("y = Add(x, w)")
    heavy.graph.initializer.append(onnx.numpy_helper.from_array(numpy.ones(777, "float32"), "w"))
    (tmp_path / "parts").mkdir()
    onnx.save(heavy, tmp_path / "heavy.onnx", save_as_external_data=True, location="parts/w b")
    numpy.savez(tmp_path / "inputs.npz", x=numpy.zeros(777))
    serving.write("/srv/dice.onnx", model("y = RandomNormalLike(x)").SerializeToString())
    models = [
        {"path": str(tmp_path / "heavy.onnx"), "inputs": str(tmp_path / "inputs.npz")},
        {"host_path": "/srv/dice.onnx"},
    ]
    result = succeeded(deploy(lab, serving, model=models))
    assert "default: heavy.onnx: " in result.output
    assert result.output.count("ms on the CPU alone") == 2
    numpy.savez(tmp_path / "inputs.npz", x=numpy.zeros(5))
    succeeded(deploy(lab, serving, job="verify", model=models))  # with the inputs that were saved
    assert findings(deploy(lab, serving, model=models)) == ["bad-setting"]


def test_a_home_folder_that_two_hosts_share_serves_only_one(lab, index, tmp_path):
    home = tmp_path / "home"
    home.mkdir(mode=0o777)
    home.chmod(0o777)
    first, second = (lab.start(name, writable_binds={"/srv/home": home}) for name in ("a", "b"))
    fleet = {first: first.data("plain"), second: second.data("plain")}
    wanted = {"index_url": index.index_url, "prefix": "/srv/home/ort", "version": "1.26"}
    result = deploy(lab, fleet, **wanted)
    assert findings(result) == ["shared-prefix"]
    assert sorted(statuses(result).values()) == ["failed", "staged"]
    other = second if statuses(result).get(("a", "default")) == "staged" else first
    for job in ("ort_gpu", "remove"):
        refused = deploy(lab, {other: fleet[other]}, job=job, **wanted | {"version": "1.32"})
        assert findings(refused) == ["shared-prefix"]
    assert serves(other, "/srv/home/ort/default/current", "plain") == "1.26.0"


def test_a_stack_that_only_root_can_run_says_why(lab, serving, index):
    serving.run("chmod 700 /root; cp /usr/bin/python3.11 /root/")
    # The host's own proxy is dead, and the service must not learn the password of ours.
    serving.run("echo HTTP_PROXY=http://127.0.0.1:9 >>/etc/environment")
    wanted = {"python": "/root/python3.11", "on_switch": "env >/srv/env", "stacks": {"new": {}}}
    wanted["proxy"] = index.url.replace("://", "://me:secret@")
    data = settings(index, cudnn="9.10", **wanted) | {"_env": {"no_proxy": "", "NO_PROXY": ""}}
    result = succeeded(lab.pyinfra(serving, "deploys/ort_gpu.py", data=data))
    assert "Only root can run this stack, since /root is closed" in result.output
    assert "secret" not in serving.read("/srv/env")
