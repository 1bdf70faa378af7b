"""A lock's ONNX Runtime and a pin of the CPU package give way to the host. A GPU pin never does."""

from dataclasses import replace

import pytest

from lab.wheels import build
from pyinfra_ort_gpu.model import nvidia
from pyinfra_ort_gpu.plan.choose.stack import resolve_stack
from pyinfra_ort_gpu.plan.inputs import local_inputs
from pyinfra_ort_gpu.support.once import Memo
from tests.plan.hosts import described, errors, planned, versions
from tests.plan.project.projects import package, saved, stock, uv_lock
from tests.plan.shelf import Shelf, binary, deployed, linux, locked, said

OLD_DRIVER = {"driver": "570.133.20"}
ORIN = {"os_version": "22.04", "arch": "aarch64", "driver": None, "gpus": ["8.7"], "l4t": "36.4.0"}


def pylock(folder, **packages):
    rows = (
        f'[[packages]]\nname = "{name.replace("_", "-")}"\nversion = "{version}"\n'
        for name, version in packages.items()
    )
    return saved(folder, "pylock.toml", 'lock-version = "1.0"\n' + "".join(rows))


def declaring(folder, line, **packages):
    """Write a project without a package, which has one dependency and a lock."""
    saved(folder, "pyproject.toml", f'[project]\nname="a"\nversion="1"\ndependencies=["{line}"]')
    pylock(folder, **packages)
    return folder


def offline(shelf, requirements, host):
    """Choose from the catalogue alone."""
    settings = shelf.settings(requirements).stacks[0].without("cuda_source")
    with Memo().active():
        return resolve_stack(host, settings, local_inputs(host, settings))


@pytest.fixture
def with_extras(tmp_path):
    """A shelf on which ONNX Runtime has an extra that brings NVIDIA's wheels."""
    needs = {
        release: [
            f"{name}; extra == 'cuda'"
            for name in (nvidia.RUNTIME.wheel(major), nvidia.cudnn_wheel(major))
        ]
        for release, major in (("1.26.0", 12), ("1.32.0", 13))
    }
    shelf = Shelf(tmp_path / "index", needs)
    stock(shelf, base="1")
    return shelf


def test_a_locked_release_and_its_cuda_give_way_and_nothing_else_does(with_extras, tmp_path):
    shelf = with_extras
    app = package(tmp_path / "app", ["base", "onnxruntime-gpu[cuda]>=1.20"])
    uv_lock(app, shelf)
    stock(shelf, base="2")
    shelf.add("nvidia-cudnn-cu13", "9.11.0.1")
    as_locked = shelf.plan(app)
    assert versions(as_locked) == ("1.32.0", "3.12", "13.0", "9.10.2.21")
    assert as_locked.findings == ()

    plan = shelf.plan(app, linux(**OLD_DRIVER))
    found = locked(plan)
    assert (found["onnxruntime-gpu"], found["base"], found["app"]) == ("1.26.0", "1", "1")
    assert {"nvidia-cuda-runtime", "nvidia-cudnn-cu13"}.isdisjoint(found)
    assert f"onnxruntime-gpu==1.32.0 in {app / 'uv.lock'} gives way" in said(plan)
    assert "1.32.0 needs driver 580" in said(plan)

    host = deployed(linux(**OLD_DRIVER), plan)
    upgraded = replace(linux(), prefix=host.prefix)
    assert versions(shelf.plan(app, upgraded, upgrade=True))[0] == "1.32.0"
    assert [shelf.plan(app, each).action for each in (host, upgraded)] == ["keep", "keep"]


def test_nvidias_wheels_stay_if_the_project_asks_for_them(with_extras, tmp_path):
    build(with_extras.folder, "arrays", "1", {}, requires=["nvidia-cuda-runtime; extra == 'gpu'"])
    for number, line in enumerate(["nvidia-cuda-runtime", "arrays[gpu]"]):
        app = package(tmp_path / f"app{number}", [line, "onnxruntime-gpu[cuda]"])
        uv_lock(app, with_extras)
        assert with_extras.plan(app, linux(**OLD_DRIVER)).action == "refuse"


def test_a_locks_hashes_count_only_for_its_own_release(shelf, tmp_path):
    lock = pylock(tmp_path, onnxruntime_gpu="1.32.0")
    wheel = f'wheels = [{{url = "https://a.invalid/a.whl", hashes.sha256 = "{"0" * 64}"}}]'
    lock.write_text(lock.read_text() + wheel)
    assert "has none of the hashes" in said(shelf.plan(lock))
    assert locked(shelf.plan(lock, linux(**OLD_DRIVER)))["onnxruntime-gpu"] == "1.26.0"


@pytest.mark.parametrize(
    ("line", "held", "host", "release"),
    [
        ("onnxruntime-gpu", "1.22.0", {}, "1.22.0"),
        ("onnxruntime-gpu", "1.30.0", OLD_DRIVER, "1.26.0"),
        ("onnxruntime-gpu!=1.26.*", "1.30.0", OLD_DRIVER, "1.25.1"),
        ("onnxruntime-gpu", "1.32.0", {"gpus": ["6.1"]}, "1.26.0"),
        ("onnxruntime-gpu>=1.20", "1.30.0", ORIN, "1.24.0"),
    ],
)
def test_the_nearest_release_in_the_declared_range_wins(shelf, tmp_path, line, held, host, release):
    app = declaring(tmp_path / "a", line, onnxruntime_gpu=held)
    assert versions(offline(shelf, app, described(**host)))[0] == release


def test_a_jetson_gets_the_release_that_takes_the_locked_numpy(shelf, tmp_path):
    build(shelf.folder, "numpy", "2.2.6", {})
    lock = pylock(tmp_path, numpy="2.2.6", onnxruntime_gpu="1.23.2")
    (plan,) = shelf.whole_plan(lock, described(**ORIN), False, cuda_source="jetpack").stacks
    assert versions(plan)[0] == "1.24.0"
    assert "1.23.0 needs numpy<2" in said(plan)


def test_a_stack_that_gave_way_follows_a_narrower_range(shelf, tmp_path):
    app = declaring(tmp_path / "a", "onnxruntime-gpu", onnxruntime_gpu="1.32.0")
    host = deployed(linux(**OLD_DRIVER), shelf.plan(app, linux(**OLD_DRIVER)))
    declaring(app, "onnxruntime-gpu>=1.30", onnxruntime_gpu="1.32.0")
    assert f"onnxruntime-gpu>=1.30 in {app / 'pyproject.toml'}" in said(shelf.plan(app, host))


def test_a_lock_file_goes_stale_with_the_projects_release_but_serves_any_python(shelf, tmp_path):
    app = declaring(tmp_path / "a", "onnxruntime-gpu", onnxruntime_gpu="1.32.0")
    spec = shelf.plan(app, linux(**OLD_DRIVER)).spec

    def following(host):
        settings = shelf.settings(app).stacks[0]
        with Memo().active():
            return resolve_stack(host, settings, replace(local_inputs(host, settings), locked=spec))

    assert versions(following(linux(os="rocky", os_version="9")))[0] == "1.26.0"
    pylock(app, onnxruntime_gpu="1.31.0")
    assert following(linux(**OLD_DRIVER)).action == "refuse"


def test_a_lock_with_both_packages_keeps_the_gpu_one(shelf, tmp_path):
    lock = pylock(tmp_path, onnxruntime="1.32.0", onnxruntime_gpu="1.26.0")
    assert versions(shelf.plan(lock))[0] == "1.26.0"


def test_a_frozen_list_is_refused_for_its_true_cause_and_the_fix_works(shelf):
    lines = ["onnxruntime==1.32.0", "onnxruntime-gpu==1.26.0", nvidia.RUNTIME.wheel(12)]
    refused = said(shelf.plan([*lines, nvidia.RUNTIME.wheel(13)]))
    assert "NVIDIA's wheels for CUDA 13 as well" in refused
    assert f"such as {nvidia.RUNTIME.wheel(13)}," in refused
    assert versions(shelf.plan(lines))[0] == "1.26.0"


def test_a_locked_release_gives_way_to_the_cuda_of_a_locked_package(shelf, tmp_path):
    shelf.add("engine", "1", binary("libcudart.so.12"))
    plan = shelf.plan(pylock(tmp_path, engine="1", onnxruntime_gpu="1.32.0"))
    assert (versions(plan)[0], "engine 1 uses CUDA 12" in said(plan)) == ("1.26.0", True)


@pytest.mark.parametrize("with_lock", [False, True])
def test_an_exact_pin_is_refused_with_its_file_and_a_release_that_fits(shelf, tmp_path, with_lock):
    stock(shelf, base="1")

    def plan(release):
        app = package(tmp_path / "app", ["base", f"onnxruntime-gpu=={release}"])
        if with_lock:
            uv_lock(app, shelf)
        return shelf.plan(app, linux(**OLD_DRIVER))

    refused = plan("1.32.0")
    assert errors(refused) == {"driver-too-old", "no-wheel"}
    assert f"onnxruntime-gpu==1.32.0 in {tmp_path / 'app/pyproject.toml'}" in said(refused)
    assert "Change it to onnxruntime-gpu==1.26.0" in said(refused)
    assert versions(plan("1.26.0"))[0] == "1.26.0"


def test_the_suggested_release_suits_the_packages_too(shelf):
    shelf.add("engine", "1", binary("libcudart.so.13"))
    for pin in ("1.26.0", "1.25.0"):  # the second is not on the shelf
        refused = shelf.plan(["engine", f"onnxruntime-gpu=={pin}"])
        assert "Change it to onnxruntime-gpu==1.32.0" in said(refused)


@pytest.mark.parametrize("pin", ["==1.28.0", ">=1.28", "~=1.30.0"])
def test_a_pin_of_the_cpu_package_gives_way_to_the_driver(pin):
    plan = planned(described(**OLD_DRIVER), requirements=[f"onnxruntime{pin}"])
    assert versions(plan)[0] == "1.26.0"
    assert f"The CPU package onnxruntime{pin} in ort_requirements gives way" in said(plan)


def test_the_host_decides_a_marker_on_the_pin(shelf):
    lines = [
        "onnxruntime-gpu==1.23.0; 'tegra' in platform_release",
        "onnxruntime-gpu==1.22.0; 'tegra' not in platform_release and platform_machine == 'x86_64'",
        "onnxruntime-gpu==1.21.0; sys_platform == 'darwin'",
    ]
    assert versions(offline(shelf, lines, described()))[0] == "1.22.0"
    assert versions(offline(shelf, lines, described(**ORIN)))[0] == "1.23.0"


@pytest.mark.parametrize("pin", ["-gpu==1.27.0", "-gpu~=1.27.0", "==1.27.0"])
def test_a_release_with_a_defect_is_taken_if_the_pins_allow_no_other(pin):
    assert versions(planned(described(), requirements=[f"onnxruntime{pin}"]))[0] == "1.27.0"
    assert versions(planned(described(), requirements=["onnxruntime-gpu<1.28"]))[0] == "1.26.0"
