"""The application's other CUDA packages: what doctor says of them, and how a repair serves them."""

import zipfile

import pytest

from lab.wheels import build
from pyinfra_ort_gpu.doctor.fix.plan import plan_fix
from pyinfra_ort_gpu.doctor.report import Examined
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.onhost.doctor import packages
from pyinfra_ort_gpu.support.once import Memo
from tests.doctor.scene import SITE, TOOLKIT, WHEEL, Scene, installed
from tests.plan.shelf import Shelf, binary


def add(scene, name, version="1.0", linked=(), opened=(), sass=(), requires=(), **code):
    reading = {"name": "core.so", "linked": [*linked], "opened": [*linked, *opened]}
    reading |= {"sass": sass, "ptx": [], "ptx_isa": None, "code_size": len(sass)}
    code = {"modules": [name], "copies": {}, "folders": [], "extends_torch": False} | code
    code["binaries"] = [reading]
    package = installed(name, version, requires=requires, code=code)
    scene.distributions.append(package)


def add_torch(scene, cuda="13.0", version="2.11.0", sass=("80", "90")):
    project = f"nvidia-cudnn-cu{cuda[:2]}"
    add(scene, "torch", version, ["libcudnn.so.9"], sass=sass, requires=[f"{project}==9.19.0.56"])
    scene.add_cudnn(WHEEL, "9.19.0.56", project)
    scene.more["torch"] = {"folder": f"{SITE}/torch", "version": version, "cuda": cuda}


def test_installed_binaries_are_read_as_a_wheels_are(tmp_path):
    files = {"x/a.so": binary("libcublas.so.12", opens=["libnvrtc.so.12"]), "x/b.so": binary()}
    with zipfile.ZipFile(build(tmp_path, "x", "1", files, requires=["numpy"])) as wheel:
        wheel.extractall(tmp_path)
    (package,) = packages.distributions([str(tmp_path)], fully=True)
    (reading,) = package["code"]["binaries"]
    assert (package["requires"], package["code"]["modules"]) == (["numpy"], ["x"])
    assert (reading["linked"], reading["opened"][-1]) == (["libcublas.so.12"], "libnvrtc.so.12")


def test_a_package_for_another_cuda_gets_its_libraries_and_onnx_runtime_stays():
    scene = Scene()
    add(scene, "ctranslate2", opened=["libcublas.so.12"], sass=["90"])
    assert scene.codes() == ["library-missing"]
    assert scene.findings[0].message.startswith("ctranslate2 1.0 uses CUDA 12. libcublas.so.12 is")
    assert "pip install 'nvidia-cublas-cu12==12.*' && printf" in scene.remedy
    assert scene.remedy.endswith("_ort_gpu_ctranslate2.pth")


def test_a_new_release_is_for_the_cuda_that_the_package_needs_anyway():
    scene = Scene()
    del scene.folders[TOOLKIT]
    scene.ort |= {"provider": None, "cuda": ""}
    scene.distributions[0] = installed("onnxruntime", "1.32.0")
    add(scene, "ctranslate2", opened=["libcublas.so.12"], sass=["90"])
    assert scene.codes() == ["cpu-wheel-shadow", "library-missing"]
    assert "install onnxruntime-gpu==1.26.0 " in scene.remedy


def test_one_that_also_uses_cudnn_takes_onnx_runtime_to_its_cuda():
    scene = Scene()
    add(scene, "ctranslate2", opened=["libcublas.so.12", "libcudnn.so.9"], sass=["90"])
    assert scene.codes() == ["library-missing"]
    assert "install onnxruntime-gpu==1.26.0 " in scene.remedy

    add_torch(scene)
    assert scene.codes() == ["library-missing"]
    assert "an environment of its own" in scene.remedy


def test_a_binding_to_cudnn_without_gpu_code_is_not_a_need():
    scene = Scene()
    add(scene, "cupy-cuda13x", linked=["libcublas.so.13", "libcudnn.so.8"])
    assert scene.codes() == []


def test_a_package_that_takes_cuda_as_an_extra_gets_a_warning():
    scene = Scene()
    extra = ["nvidia-cublas-cu12; extra == 'and-cuda'"]
    add(scene, "tensorflow", opened=["libcublas.so.12"], sass=["90"], requires=extra)
    assert (scene.codes(), scene.findings[0].severity) == (["library-missing"], "warning")


def test_a_torch_without_code_for_the_gpu_or_too_new_for_the_driver():
    scene = Scene()
    add_torch(scene, sass=["70", "80"])
    assert scene.codes() == ["no-kernel-image"]
    assert scene.findings[0].message.startswith("torch 2.11.0 has no code for compute capability 9")

    scene = Scene("1.26.0", driver="550.54.15")
    add_torch(scene)
    assert scene.codes()[0] == "driver-too-old"
    assert scene.remedy == "Install a build of torch for CUDA 12, or upgrade the driver."


def test_an_extension_for_another_cuda_than_torchs():
    scene = Scene()
    add_torch(scene, version="2.11.0+cu130")
    add(scene, "torchvision", copies={"libcudart": "12"}, sass=["90"], extends_torch=True)
    assert scene.codes() == ["cuda-unavailable"]
    assert "install torchvision torch==2.11.0+cu130 --index-url https://" in scene.remedy


def test_numpy_is_not_lowered_under_a_package_that_needs_numpy_2():
    scene = Scene("1.18.1", "8.0", cudnn="8.9.7")
    scene.distributions[1] = installed("numpy", "2.1")
    requires = ["numpy>=2", "onnxruntime-gpu<1.25"]
    scene.distributions.append(installed("app", "1", requires=requires))
    assert scene.codes() == ["numpy-abi"]
    assert "install onnxruntime-gpu==1.24." in scene.remedy
    assert "numpy" not in scene.remedy


def test_beside_a_cuda_13_torch_on_python_3_10_it_does_not_go_back_to_cuda_11(tmp_path):
    scene = Scene("1.23.2")
    scene.more["version"] = "3.10"
    del scene.folders[TOOLKIT]
    add_torch(scene)
    assert "library-missing" in scene.codes()
    assert "again with Python 3.11, or install a build of torch for CUDA 12." in scene.remedy

    shelf = Shelf(tmp_path / "index")
    for torch, vision, cuda in (("2.10.0", "0.25", 12), ("2.11.0", "0.26", 13)):
        shelf.add("torch", torch, requires=[f"nvidia-cudnn-cu{cuda}"])
        shelf.add("torchvision", vision, requires=[f"torch=={torch}"])
    scene.distributions.append(installed("torchvision", "0.26", requires=["torch==2.11.0"]))
    examined = Examined("python", None, own=scene.findings, case=scene.case)
    with Memo().active(), pytest.raises(FindingError) as refusal:
        plan_fix(examined, shelf.settings([]), system=False)
    assert refusal.value.findings[0].remedy.endswith("install torch==2.10.0 torchvision==0.25")
