"""Real environments, broken in the ways that people meet. Each remedy is run as it is printed."""

import shlex

import pytest

from lab import libraries
from tests.lab.doctor.patients import (
    CUDA_11,
    CUDA_12,
    CUDA_13,
    ORT_12,
    ORT_13,
    SYSTEM,
    Patient,
    start_machine,
)
from tests.lab.stacks import CURRENT, settings


@pytest.fixture(scope="module")
def machine(lab):
    with lab.scope():
        yield start_machine(lab)


@pytest.fixture
def env(lab, machine):
    return Patient(lab, *machine)


@pytest.fixture
def gpu(env):
    yield env.host.fake_gpu
    env.host.run(
        "rm -rf /proc/driver/nvidia /sys/bus/pci/devices/* /usr/bin/nvidia-smi "
        f"{SYSTEM}/libcuda.so*; ldconfig"
    )


def test_wheels_that_only_a_preload_finds_get_a_warning_and_nothing_changes(env):
    env.install(ORT_13, *CUDA_13)
    listing = "find /root /srv /tmp /opt /usr /var/tmp -printf '%p %s %T@\\n' | sort"
    before = env.run(listing).stdout

    assert env.doctor(data={"ort_require_gpu": False}) == ["library-missing"]

    assert env.run(listing).stdout == before
    assert env.report["status"] == "needs-preload"
    assert env.findings[0]["severity"] == "warning"
    assert "preload_dlls()" in env.message
    assert "libcudnn.so.9" in env.message  # which ldd does not show
    assert env.is_cured()
    assert env.login == {}  # so the cure lasts
    assert [f["code"] for f in env.report["findings"]] == ["no-gpu"]
    (run,) = env.environment["runs"]
    foreseen = {
        path for name, path in env.environment["libraries"].items() if "/nvidia/" in str(path)
    }
    further = ("builtins", "libcudnn_ext", "tensor_ir")  # which the catalogue does not list
    assert {path for path in run["loaded"] if not any(n in path for n in further)} <= foreseen
    assert len(run["loaded"]) >= 7


def test_libraries_that_are_not_installed_are_installed_with_pip(env):
    env.install(ORT_12, "pip")
    env.run(shlex.join(["sed", "-i", "/^uv/d", f"{env.folder}/pyvenv.cfg"]))
    assert env.doctor() == ["library-missing"]
    assert "not installed" in env.message
    assert "-m pip install" in env.findings[0]["remedy"]
    assert env.report["fitting_stack"]["settings"]["ort_version"]
    assert env.is_cured()


def test_beside_a_torch_for_another_cuda_the_release_is_switched(env, tmp_path):
    files = {"torch/__init__.py": "", "torch/version.py": "__version__ = '2.9.0'\ncuda = '13.0'\n"}
    torch = env.lab.wheels.build(tmp_path, "torch", "2.9.0", files, requires=CUDA_13)
    env.host.write(f"/run/{torch.name}", torch.read_bytes())
    env.install(ORT_12, f"/run/{torch.name}")
    env.export_wheels()
    assert env.doctor() == ["library-missing"]
    assert "another major is installed" in env.message
    assert "torch 2.9.0" in env.message
    assert env.is_cured()
    assert env.environment["ort"] == "1.32.0"


def test_the_cpu_package_on_top_and_then_half_removed(env):
    env.install(ORT_12, *CUDA_12)
    env.export_wheels()
    env.install("onnxruntime==1.26.0")
    assert env.doctor() == ["cpu-wheel-shadow"]
    assert env.is_cured()

    env.install("onnxruntime==1.26.0")
    env.run(shlex.join(["uv", "pip", "uninstall", "--python", env.python, "onnxruntime"]))
    assert env.doctor() == ["broken-install"]
    assert env.is_cured()


def test_numpy_2_under_an_old_release(env):
    env.install("numpy>=2", *CUDA_11)
    env.install("--no-deps", "onnxruntime-gpu==1.18.1")
    env.export_wheels()
    assert env.doctor() == ["numpy-abi"]
    assert env.is_cured()


def test_an_old_libstdcxx_and_a_stub_driver_on_the_path(env):
    env.install(ORT_12, *CUDA_12)
    env.export_wheels()
    real = env.host.read_bytes(f"{SYSTEM}/libstdc++.so.6")
    old = real.replace(b"GLIBCXX_3.4.2", b"GLIBCXX_3.3.2").replace(b"_3.4.30", b"_3.3.30")
    env.host.write("/srv/old/libstdc++.so.6", old)
    env.host.write("/srv/cuda/stubs/libcuda.so", libraries.driver("12.8", 34).build().read_bytes())
    env.run("ln -s libcuda.so /srv/cuda/stubs/libcuda.so.1")
    env.host.write("/etc/ld.so.conf.d/stubs.conf", "/srv/cuda/stubs\n")
    env.run("ldconfig")
    env.login["LD_LIBRARY_PATH"] += ":/srv/old"

    assert env.doctor() == ["driver-stub", "libstdcxx-too-old"]
    env.findings[0]["remedy"] += " && " + env.findings[1]["remedy"]
    assert env.is_cured()


def test_a_cudnn_with_holes(env):
    env.install(ORT_12, *CUDA_12)
    env.export_wheels()
    env.replace(f"{env.site}/nvidia/cudnn/lib/libcudnn_heuristic.so.9")
    env.run(shlex.join(["rm", f"{env.site}/nvidia/cudnn/lib/libcudnn_engines_tensor_ir.so.9"]))
    assert env.doctor() == ["cudnn-incomplete"]
    assert "libcudnn_heuristic.so.9, libcudnn_engines_tensor_ir.so.9" in env.message
    assert env.is_cured()


def test_a_preloaded_cudnn_takes_its_parts_from_another(env):
    env.install(ORT_12, *CUDA_12)
    env.export_wheels()
    for library in libraries.cudnn("9.10.2", 12):
        env.host.write(f"/srv/other/{library.soname}", library.build().read_bytes())
    env.login["LD_PRELOAD"] = "/srv/other/libcudnn.so.9"
    assert env.doctor() == ["cudnn-mixed"]
    assert env.is_cured()


def test_a_gpu_that_the_release_has_no_code_for(env, gpu):
    gpu("B200", releases=["1.26.0", "1.32.0"])
    env.install(ORT_13, *CUDA_13)
    env.export_wheels()
    env.login["CUDA_VISIBLE_DEVICES"] = ""
    assert env.doctor()[0] == "no-kernel-image"
    assert "sm_100" in env.message
    assert "onnxruntime-gpu==1.28.0" in env.findings[0]["remedy"]
    assert "unset CUDA_VISIBLE_DEVICES" in [finding["remedy"] for finding in env.findings]


def test_a_copy_of_the_stub_and_an_old_compat_library(env, gpu):
    gpu("T4", releases=["1.26.0"])
    env.install(ORT_12, *CUDA_12)
    env.export_wheels()
    env.host.write("/srv/copy/libcuda.so.1", libraries.driver("12.8", 34).build().read_bytes())
    compat = libraries.driver("12.2", 803).build().read_bytes()
    env.host.write("/srv/cuda/compat/libcuda.so.535.54.03", compat)
    env.run("ldconfig -n /srv/cuda/compat")
    env.login["LD_LIBRARY_PATH"] += ":/srv/copy:/srv/cuda/compat"
    assert env.doctor()[0] == "driver-stub"
    env.paste()
    assert env.doctor()[0] == "compat-unsupported"
    env.paste()
    assert "compat" not in env.login["LD_LIBRARY_PATH"]


def test_a_driver_that_waits_for_a_reboot_hides_no_other_cause(env, gpu):
    gpu("T4", failure="mismatch")
    env.install(ORT_12)
    assert env.doctor() == ["driver-mismatch", "library-missing"]


def test_server_libraries_on_a_jetson(env, gpu):
    gpu("T4", releases=["1.26.0"])  # for its libcuda
    env.install(ORT_12, *CUDA_12)
    env.export_wheels()
    env.host.write("/etc/nv_tegra_release", "# R36 (release), REVISION: 4.0, BOARD: generic\n")
    try:
        assert env.doctor()[0] == "jetpack-mismatch"
        assert "SBSA" in env.message
        env.paste()
        assert env.doctor()[0] == "jetpack-mismatch"
        assert "SBSA" not in env.message
    finally:
        env.run("rm /etc/nv_tegra_release")


def test_root_does_not_run_another_users_interpreter(env):
    env.install("numpy")
    env.host.write(f"{env.site}/spy.pth", "import os; open(f'/tmp/ran-{os.getuid()}', 'w')\n")
    env.run(shlex.join(["chown", "plain", f"{env.site}/spy.pth"]))
    assert env.doctor() == ["permission-denied"]
    assert not env.host.exists("/tmp/ran-0")

    _, *arguments = shlex.split(env.findings[0]["remedy"])
    assert "[not-installed]" in env.lab.ort_gpu(*arguments).stdout
    assert env.host.exists("/tmp/ran-1001")
    assert not env.host.exists("/tmp/ran-0")


def test_without_a_path_or_a_stack_it_examines_python3(env):
    assert env.doctor(python=False) == ["not-installed"]
    assert env.environment["python"] == "/usr/bin/python3"


@pytest.mark.slow
def test_a_stack_is_examined_and_left_as_it_is_until_the_deploy_repairs_it(lab, serving, index):
    env, data = Patient(lab, serving, index), settings(index)
    env.run(f"rm {CURRENT}/verdict.json {CURRENT}/lib/*/*/nvidia/cudnn/lib/libcudnn_ops.so.9")
    assert env.doctor(python=False, data=data) == ["cudnn-incomplete", "drift"]
    assert not serving.exists(f"{CURRENT}/verdict.json")

    assert lab.process(*shlex.split(env.findings[0]["remedy"])).wait() == 0
    assert env.doctor(python=False, data=data) == []
    assert (env.report["status"], env.environment["stack"]) == ("staged", "default")


@pytest.mark.slow
def test_a_corrupt_library_in_a_stack_is_mended_by_the_steps_of_its_remedy(lab, serving, index):
    env, data = Patient(lab, serving, index), settings(index)
    env.corrupt(f"{CURRENT}/lib/python3.11/site-packages/nvidia/curand/lib/libcurand.so.10")
    assert env.doctor(python=False, data=data) == ["library-corrupt"]
    first, _, then = env.findings[0]["remedy"].partition(" Then: ")

    assert first.startswith("Run deploys/verify.py")
    assert lab.pyinfra(serving, "deploys/verify.py", data=data).returncode == 1
    assert lab.process(*shlex.split(then)).wait() == 0
    assert env.doctor(python=False, data=data) == []


def test_a_corrupt_library_is_fetched_again_although_uvs_cache_shares_it(env):
    env.install(ORT_12, *CUDA_12)
    env.install("--reinstall", "--no-deps", "--cache-dir", "/srv/cache", "nvidia-curand-cu12")
    env.export_wheels()
    env.corrupt(f"{env.site}/nvidia/curand/lib/libcurand.so.10")
    assert env.doctor() == ["library-corrupt"]
    env.findings[0]["remedy"] = "export UV_CACHE_DIR=/srv/cache && " + env.findings[0]["remedy"]
    assert env.is_cured()
