"""Diagnoses of what the lab cannot set up: real GPUs' answers, conda, Jetsons, other glibcs."""

import pytest

from pyinfra_ort_gpu.doctor.diagnosis import diagnose
from pyinfra_ort_gpu.model.nvidia import cudnn_libraries
from tests.doctor.scene import CATALOG, SITE, SYSTEM, WHEEL, Scene, installed

CONV_IS_WRONG = [{"step": "Conv", "seen": {"error": 0.18}}, {"result": None}]


@pytest.mark.parametrize(
    "build", [b for b in CATALOG.ort if b.arch == "x86_64"][::3], ids=lambda b: str(b.version)
)
def test_every_kind_of_release_is_known_by_its_binaries(build):
    scene = Scene(str(build.version), "8.0", cudnn=f"{build.cudnn_major}.9.0")
    assert scene.case.build == build
    assert set(scene.codes()) <= {"wheel-defect"}


def test_wrong_numbers_are_traced_to_the_empty_part():
    scene = Scene()
    scene.empty(SYSTEM, "libcudnn_heuristic")
    assert scene.codes((CONV_IS_WRONG, "")) == ["cudnn-incomplete", "wrong-result"]
    assert scene.remedy.startswith('apt-get install -y --reinstall "$(dpkg -S /usr/lib/')
    assert not any("deploys/" in finding.remedy for finding in scene.findings)


def test_a_cudnn_that_does_not_load_is_missing_whatever_the_log_suggests():
    scene = Scene()
    for name in cudnn_libraries(9):
        scene.empty(SYSTEM, name.partition(".")[0])
    log = "Unable to load any of {libcudnn_graph.so.9.14.0, libcudnn_graph.so.9}"
    assert scene.codes(([{"step": "Conv"}], log)) == ["library-missing", "inference-failed"]


def test_a_failure_without_a_cause_in_the_files_is_still_reported():
    scene = Scene()
    assert scene.codes((CONV_IS_WRONG, "")) == ["wrong-result"]
    assert "deploys/" not in scene.remedy


def test_hiding_every_gpu_is_an_error_and_hiding_some_is_not(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    hidden = ([{"step": "driver", "seen": {"hidden": True}}, {"result": None}], "")
    right = ([{"step": "Conv", "seen": {"error": 0}}, {"result": None}], "")
    scene = Scene()
    assert (scene.codes(hidden), scene.findings[0].severity) == (["cpu-fallback"], "error")
    assert (scene.codes(hidden, right), scene.findings[0].severity) == (["cpu-fallback"], "info")


@pytest.mark.parametrize(("path", "codes"), [([], []), ([SYSTEM], ["cudnn-mixed"]), ([WHEEL], [])])
def test_preload_dlls_mixes_cudnn_only_with_the_systems_folder_on_the_path(path, codes):
    scene = Scene()
    scene.add_cudnn(WHEEL, "9.19.0.56", "nvidia-cudnn-cu13")
    scene.path = path
    assert scene.codes() == codes


def test_a_part_with_the_full_version_in_its_name_beats_the_path():
    scene = Scene()
    scene.add_cudnn(WHEEL, "9.14.0.64", "nvidia-cudnn-cu13")
    scene.path = [WHEEL]
    assert scene.case.libraries["libcudnn_ops.so.9"].folder == SYSTEM
    loaded = [f"{WHEEL}/libcudnn.so.9", f"{SYSTEM}/libcudnn_ops.so.9.14.0"]
    assert scene.codes(([{"loaded": loaded}, {"result": None}], "")) == []  # of one release
    loaded.append("/elsewhere/libcudnn_cnn.so.9")
    assert scene.codes(([{"loaded": loaded}, {"result": None}], "")) == ["cudnn-mixed"]


def test_a_cudnn_for_another_cuda():
    scene = Scene()
    scene.add_cudnn(WHEEL, "9.19.0.56", "nvidia-cudnn-cu12")
    scene.path = [WHEEL]
    assert scene.codes() == ["cudnn-mixed"]
    assert f'"{SYSTEM}/libcudnn*.so.9"' in scene.remedy  # the host has the right one
    scene.empty(SYSTEM, "libcudnn")
    assert scene.codes() == ["cudnn-mixed"]
    assert "uninstall -y nvidia-cudnn-cu12 && " in scene.remedy
    assert "install nvidia-cudnn-cu13==" in scene.remedy


def test_a_torch_for_another_cuda_is_a_warning_while_all_is_found():
    scene = Scene()
    scene.more["torch"] = {"folder": f"{SITE}/torch", "version": "2.5.0", "cuda": "12.4"}
    assert (scene.codes(), scene.findings[0].severity) == (["cudnn-mixed"], "warning")


def test_a_cudnn_that_has_dropped_the_gpu():
    scene = Scene("1.26.0", "6.1")
    assert scene.codes() == ["cudnn-unsupported-gpu"]
    assert "nvidia-cudnn-cu12==9.10." in scene.remedy


@pytest.mark.parametrize(
    ("scene", "code", "release"),
    [
        ({"driver": "550.54.15"}, "driver-too-old", "1.26.0"),
        ({"release": "1.20.2", "driver": "525.105.17"}, "ptx-too-new", "1.26.0"),
        ({"gpu": "7.0", "cudnn": "9.10.2"}, "no-kernel-image", "1.26.0"),
        (
            {"release": "1.16.3", "gpu": "8.0", "cudnn": "8.9.7", "glibc": "2.41"},
            "exec-stack",
            "1.18.1",
        ),
    ],
)
def test_a_build_that_does_not_fit_is_replaced_by_one_that_does(scene, code, release):
    scene = Scene(**scene)
    assert scene.codes() == [code]
    assert f"install onnxruntime-gpu=={release}" in scene.remedy


def test_a_newer_compat_library_stands_in_for_an_old_driver():
    scene = Scene(driver="550.54.15")
    scene.add("/usr/local/cuda/compat", "libcuda.so.1", "libcuda.so.580.65.06")
    scene.path = ["/usr/local/cuda/compat"]
    assert (scene.codes(), scene.findings[0].severity) == (["compat-unsupported"], "warning")


def test_a_driver_library_where_the_loader_does_not_look():
    scene = Scene()
    del scene.folders[SYSTEM]["libcuda.so.1"]
    scene.add("/usr/local/nvidia/lib64", "libcuda.so.1")
    assert scene.codes() == ["driver-not-loaded"]
    assert scene.remedy.startswith("export LD_LIBRARY_PATH=/usr/local/nvidia/lib64")


def test_condas_rpath_outranks_the_path():
    scene = Scene()
    scene.add("/venv/lib", "libstdc++.so.6", glibcxx="3.4.19")
    scene.path = [SYSTEM]
    program = {"real": "python", "machine": "x86_64", "rpath": ["/venv/lib"]}
    scene.more = {"program": program, "kind": "conda"}
    assert scene.codes() == ["libstdcxx-too-old"]
    assert scene.remedy == "conda install -y -p /venv -c conda-forge 'libstdcxx-ng>=12'"


def test_a_jetson_wheel_is_not_taken_for_the_published_one_of_its_version():
    jetson = {"arch": "aarch64", "os_version": "22.04", "l4t": "36.4.0", "pythons": ["3.10"]}
    scene = Scene("1.19.0", "8.7", None, "9.3.0", **jetson)
    needs = ("libcudart.so.12", "libcudnn.so.8")
    scene.ort["provider"] |= {"needed": needs, "sass": ["87"]}
    scene.more["version"] = "3.10"
    assert scene.codes() == ["jetpack-mismatch"]
    assert "cuDNN 8, and JetPack 6.1" in scene.findings[0].message
    assert "install https://" in scene.remedy


@pytest.mark.parametrize(
    ("tools", "start"),
    [
        ({"uv": "/bin/uv"}, "/bin/uv pip install --python /venv/bin/python 'numpy<2'"),
        ({"ensurepip": "x"}, "/venv/bin/python -m ensurepip && /venv/bin/python -m pip install"),
        ({"pip3": "/bin/pip3"}, "/bin/pip3 --python /venv/bin/python install"),
        ({"apt-get": "x"}, "apt-get install -y python3.11-venv && /venv/bin/python -m ensurepip"),
        ({"pip": "x", "managed": "x"}, "/venv/bin/python -m pip install --break-system-packages"),
    ],
)
def test_the_remedy_uses_the_installer_that_is_there(tools, start):
    scene = Scene("1.18.1", "8.0", cudnn="8.9.7")
    scene.distributions[1] = installed("numpy", "2.1")
    scene.more["tools"] = tools
    assert scene.codes() == ["numpy-abi"]
    assert scene.remedy.startswith(start)


def test_conda_reinstalls_the_package_that_owns_the_file():
    scene = Scene()
    scene.empty(SYSTEM, "libcudnn_ops")
    scene.more["conda"] = {f"{SYSTEM}/libcudnn.so.9.14.0": "libcudnn"}
    scene.more["tools"] = {"conda": "mamba"}
    assert scene.codes() == ["cudnn-incomplete"]
    assert scene.remedy == "mamba install -y -p /venv --force-reinstall libcudnn"


def test_packages_that_were_copied_from_another_python():
    scene = Scene()
    scene.ort["module"]["real"] = "state.cpython-312-x86_64-linux-gnu.so"
    assert [finding.code for finding in diagnose(scene.case)] == ["broken-install"]


def test_a_cpu_package_earlier_on_the_path_hides_the_gpu_one():
    scene = Scene()
    scene.ort |= {"folder": "/app/vendor/onnxruntime", "provider": None}
    scene.more["variables"] = {"PYTHONPATH": "/app/vendor"}
    assert (scene.codes(), scene.remedy) == (["cpu-wheel-shadow"], "unset PYTHONPATH")


@pytest.mark.parametrize(
    ("tools", "remedy"),
    [
        ({"yum": "x"}, "yum install -y libstdc++"),
        ({"pacman": "x"}, "pacman -S --noconfirm gcc-libs"),
        ({}, "Install libstdc++6 with the host's package manager."),
    ],
)
def test_a_system_package_comes_from_the_manager_that_is_there(tools, remedy):
    scene = Scene()
    del scene.folders[SYSTEM]["libstdc++.so.6"]
    scene.more["tools"] = tools
    assert (scene.codes(), scene.remedy) == (["libstdcxx-too-old"], remedy)


def test_conda_forges_gpu_build_is_listed_under_both_names():
    scene = Scene()
    module = {"onnxruntime/capi/onnxruntime_pybind11_state.so": 0}
    scene.distributions[0] |= {"files": module, "installer": "conda"}
    scene.distributions.append(installed("onnxruntime", scene.build.version))
    assert scene.codes() == []
    scene.distributions[-1]["files"] = dict.fromkeys(module, 1)
    assert scene.codes() == ["cpu-wheel-shadow"]


def test_conda_replaces_its_own_cpu_build_with_one_that_the_driver_runs():
    scene = Scene(driver="550.54.15")
    scene.ort |= {"provider": None, "cuda": ""}
    scene.distributions[0] = installed("onnxruntime", "1.30", installer="conda")
    scene.more = {"kind": "conda", "tools": {"conda": "mamba"}}
    assert scene.codes() == ["cpu-wheel-shadow"]
    assert scene.remedy.endswith("-c conda-forge 'onnxruntime=*=*cuda*' 'cuda-version<13'")


def test_a_login_that_cannot_write_the_hook_gets_a_variable():
    scene = Scene()
    scene.folders = {name: files for name, files in scene.folders.items() if name != SYSTEM}
    scene.add(SYSTEM, "libstdc++.so.6", glibcxx="3.4.33")
    scene.add_cudnn("/opt/cudnn/lib", "9.14.0")
    scene.more["writable"] = False
    assert scene.codes() == ["library-missing"]
    assert scene.remedy.startswith("export LD_LIBRARY_PATH=")
    assert "/opt/cudnn/lib" in scene.remedy
