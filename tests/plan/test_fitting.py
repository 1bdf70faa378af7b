"""The stack fits every package in it, and the packages steer its CUDA and its Python."""

import shutil
from dataclasses import replace

import pytest
from packaging.version import Version

from lab.server import FileServer
from lab.wheels import build
from pyinfra_ort_gpu.catalog.tables import table
from pyinfra_ort_gpu.model.host import Toolkit
from pyinfra_ort_gpu.model.manifest import spec_from_json, spec_to_json
from pyinfra_ort_gpu.model.nvidia import cuda_libraries
from pyinfra_ort_gpu.status.stacks import managed_stack
from pyinfra_ort_gpu.system import repository
from tests.catalog.standins import ARCH
from tests.plan.hosts import errors, versions
from tests.plan.shelf import Shelf, binary, deployed, linux, locked, said

CU12, CU13 = "libcudart.so.12", "libcudart.so.13"
JAMMY = {"os_version": "22.04"}
DRIVER_570 = {"driver": "570.133.20"}


def add_framework(shelf, version, major, sass=(60, 90)):
    """Add a package that, like torch, brings NVIDIA's wheels."""
    runtime = "nvidia-cuda-runtime" + ("-cu12" if major == 12 else "")
    code = binary(f"libcudart.so.{major}", sass=sass)
    shelf.add("frame", version, code, requires=[runtime])


def test_a_library_that_is_only_opened_steers_cuda(shelf):
    shelf.add("engine", "4", binary(opens=["libcublas.so.12"]))
    shelf.add("app", "1", requires=["engine", "onnxruntime-gpu"])
    plan = shelf.plan(["app"])
    assert versions(plan)[::2] == ("1.26.0", "12.8")
    assert "engine 4 uses CUDA 12" in said(plan)
    assert "nvidia-cublas-cu12" in locked(plan)
    assert shelf.whole_plan(["app"], thorough=False).stacks[0].spec == plan.spec


ORTS_PACKAGES = ("cuda-cudart", "libcublas", "libcufft", "libcurand", "cuda-nvrtc", "libnvjitlink")
SOLVER = ("libcusolver.so.12", "libcusparse.so.12")


@pytest.fixture
def nvidia(monkeypatch, tmp_path):
    """NVIDIA's repository at its default address. It answers 404 until a test fills it."""
    with FileServer(tmp_path) as server:
        monkeypatch.setitem(table("platforms"), "repository", server.url)
        yield server


def toolkit(version, *further):
    folder = f"/usr/local/cuda-{version}/targets/{ARCH}-linux/lib"
    return Toolkit(Version(version), (folder,), frozenset([*cuda_libraries(13), *further]))


def cuda_of(plan):
    return plan.spec.cuda.source, str(plan.spec.cuda.version)


@pytest.mark.parametrize(
    ("library", "carried", "further", "cuda"),
    [
        ("libcublas.so.12", None, (), ("wheels", "12.8")),
        ("libcublas.so.12", "13-0", (), ("wheels", "12.8")),
        ("libcublas.so.12", "12-9", (), ("packages", "12.9")),
        ("libcusolver.so.12", None, (), ("wheels", "13.0")),
        ("libcusolver.so.12", "13-0", (), ("wheels", "13.0")),
        ("libcusolver.so.12", "13-0", ("libcusolver", "libcusparse"), ("packages", "13.0")),
    ],
)
def test_the_repository_is_asked_when_packages_need_a_library_that_the_host_lacks(
    shelf, nvidia, tmp_path, library, carried, further, cuda
):
    shelf.add("engine", "4", binary(opens=[library]))
    host = replace(linux(), toolkits=(toolkit("13.0"),))
    if carried:
        listing = tmp_path / f"ubuntu2404/{ARCH.replace('aarch64', 'sbsa')}/Packages.gz"
        listing.parent.mkdir(parents=True)
        names = (*ORTS_PACKAGES, *further)
        listing.write_text("".join(f"Package: {name}-{carried}\nVersion: 1\n\n" for name in names))
    assert cuda_of(shelf.plan([], host, cuda_source=None)) == ("packages", "13.0")
    assert not nvidia.requests
    plan = shelf.plan(["engine"], host, cuda_source=None)
    assert cuda_of(plan) == cuda
    assert said(plan).count("CUDA comes from wheels instead") == (0 if carried else 1)


def test_the_repository_is_not_asked_for_a_project_that_brings_its_cuda(shelf, nvidia):
    shelf.add("engine", "4", requires=["nvidia-cuda-runtime"])
    plan = shelf.plan(["engine"], replace(linux(), toolkits=(toolkit("13.0"),)), cuda_source=None)
    assert (cuda_of(plan), nvidia.requests) == (("wheels", "13.0"), [])


def test_without_the_repository_another_toolkit_of_the_host_will_do(shelf, nvidia):
    shelf.add("engine", "4", binary(opens=[SOLVER[0]]))
    host = replace(linux(), toolkits=(toolkit("13.0"), toolkit("13.1", *SOLVER)))
    plan = shelf.plan(["engine"], host, cuda_source=None)
    assert cuda_of(plan) == ("packages", "13.1")
    assert "from wheels" not in said(plan)


def test_a_stack_keeps_its_packages_while_the_controller_cannot_reach_the_repository(shelf, nvidia):
    shelf.add("engine", "4", binary(opens=[SOLVER[0]]))
    host = replace(linux(), toolkits=(toolkit("13.0"),))
    host = deployed(host, shelf.plan([], host, cuda_source=None))
    assert cuda_of(shelf.plan(["engine"], host, cuda_source=None)) == ("packages", "13.0")
    assert nvidia.requests


def test_a_wheel_with_a_build_for_each_cuda_steers_nothing(shelf):
    shelf.add("both", "1", binary(CU12), binary(CU13))
    assert versions(shelf.plan(["both"]))[0] == "1.32.0"


def test_a_companion_is_lowered_with_its_framework(shelf):
    for version, major in (("1", 12), ("2", 13)):
        add_framework(shelf, version, major)
        shelf.add("audio", version, binary(f"libcudart.so.{major}"))
    shelf.add("engine", "1", binary(opens=["libcublas.so.12"]))
    newest = locked(shelf.plan(["frame", "audio"]))
    assert (newest["frame"], newest["audio"]) == ("2", "2")
    for more, host in (([], linux(**DRIVER_570)), (["engine"], linux())):
        found = locked(shelf.plan(["frame", "audio", *more], host))
        assert (found["frame"], found["audio"], found["onnxruntime-gpu"]) == ("1", "1", "1.26.0")


def test_lowering_cuda_does_not_sink_the_package_that_asks_for_it(shelf):
    add_framework(shelf, "1", 12)
    add_framework(shelf, "2", 13)
    shelf.add("toolbox", "0.1")
    shelf.add("toolbox", "2", requires=["frame", "onnxruntime-gpu>=1.20"])
    found = locked(shelf.plan(["toolbox"], linux(**DRIVER_570)))
    assert (found["toolbox"], found["frame"]) == ("2", "1")


def test_a_conflict_names_both_sides(shelf):
    shelf.add("old", "1", binary(CU12))
    shelf.add("new", "0.1")  # a placeholder, which is no way out
    shelf.add("new", "1", binary(CU13))
    plan = shelf.plan(["old", "new"])
    assert "cuda-unavailable" in errors(plan)
    assert "old 1 uses CUDA 12" in said(plan)
    assert "new 1 uses CUDA 13" in said(plan)


def test_a_locked_cpu_release_yields_if_its_twin_is_for_another_cuda(shelf):
    shelf.add("engine", "1", binary(CU12))
    lines = ["engine==1", "onnxruntime==1.32.0"]
    plan = shelf.plan(lines)
    assert (versions(plan)[0], plan.findings[0].code) == ("1.26.0", "requirement-adapted")
    assert shelf.plan(lines, deployed(linux(), plan)).action == "keep"
    assert shelf.plan(["engine==1", "onnxruntime-gpu==1.32.0"]).action == "refuse"


def test_another_cudnn_is_a_conflict_too(shelf):
    shelf.add("engine", "1", binary(CU12, opens=["libcudnn_ops_infer.so.8"]))
    assert "engine 1 uses cuDNN 8" in said(shelf.plan(["engine"]))


def test_a_release_that_dropped_the_gpu_loses(shelf):
    add_framework(shelf, "1", 12)
    add_framework(shelf, "2", 12, sass=(70, 90))
    pascal = linux(gpus=["6.1"])
    plan = shelf.plan(["frame"], pascal)
    assert locked(plan)["frame"] == "1"
    assert "frame 2 has no code for compute capability 6.1" in said(plan)
    assert errors(shelf.plan(["frame==2"], pascal)) == {"no-kernel-image"}


def test_a_package_with_its_own_runtime_answers_only_to_the_driver(shelf):
    shelf.add("boost", "1", binary(sass=(90,), ptx=(90,), isa=(8, 7)))
    shelf.add("boost", "2", binary(sass=(90,), ptx=(90,), isa=(9, 0)))
    assert locked(shelf.plan(["boost"], linux(**DRIVER_570)))["boost"] == "1"
    pinned = shelf.plan(["boost==2"], linux(**DRIVER_570))
    assert [(f.code, f.severity) for f in pinned.findings] == [("driver-too-old", "warning")]


def test_further_libraries_come_from_every_source(shelf, monkeypatch):
    shelf.add("arrays", "1", binary("libcusolver.so.11"), binary("libnvrtc.so.12"))
    further = ("libcusolver.so.11", "libcusparse.so.12", "libnvrtc.so.12")
    plan = shelf.plan(["arrays"])
    assert plan.spec.cuda.libraries == further
    assert {"nvidia-cusolver-cu12", "nvidia-cusparse-cu12"} <= {*locked(plan)}

    monkeypatch.setattr(repository, "_index_url", lambda *_: None)
    whole = shelf.whole_plan(["arrays"], cuda_source="packages")
    assert "libcusolver-12-8, libcusparse-12-8" in whole.system.steps[0]
    wheels = {name for name in locked(whole.stacks[0]) if name.startswith("nvidia")}
    assert wheels == {"nvidia-cudnn-cu12", "nvidia-cuda-runtime-cu12"}  # the latter for its headers

    def with_toolkit(*more):
        toolkit = Toolkit(Version("12.8"), ("/opt/cuda/lib",), frozenset(cuda_libraries(12) + more))
        return shelf.plan(["arrays"], replace(linux(), toolkits=(toolkit,)), cuda_source="existing")

    assert with_toolkit(*further).spec.cuda.libraries == further
    assert "without libcusolver.so.11" in said(with_toolkit())


def test_further_libraries_join_those_that_a_framework_brings(shelf):
    add_framework(shelf, "1", 12)
    shelf.add("images", "1", binary("libnvjpeg.so.12", "libnppicc.so.12"))
    assert {"nvidia-nvjpeg-cu12", "nvidia-npp-cu12"} <= {*locked(shelf.plan(["frame", "images"]))}


@pytest.mark.parametrize(("host", "offered", "chosen"), [(JAMMY, (12, 13), 12), ({}, (10, 11), 11)])
def test_requirements_steer_the_python_either_way(shelf, host, offered, chosen):
    for python in offered:
        shelf.add("numbers", "1", python=python)
    plan = shelf.plan(["numbers"], linux(**host))
    assert versions(plan)[1] == f"3.{chosen}"
    assert f"It takes Python 3.{chosen}" in said(plan)


def test_a_wheel_for_another_python_beats_compiling(shelf):
    shelf.add("tables", "1", python=11)
    shelf.add_source("tables", "1")
    assert versions(shelf.plan(["tables==1"]))[1] == "3.11"
    assert locked(shelf.plan(["tables==1"], python="3.12"))["tables"] == "1"


def test_a_python_that_was_set_is_named_in_the_refusal(shelf):
    shelf.add("numbers", "1", python=11)
    plan = shelf.plan(["numbers"], python="3.12")
    assert (errors(plan), "ort_python" in said(plan)) == ({"unresolvable"}, True)


def test_a_cuda_that_needs_a_newer_python_gets_one(shelf):
    shelf.add("new", "1", binary(CU13))
    assert versions(shelf.plan(["new"], linux(**JAMMY)))[::2] == ("1.32.0", "13.0")


def test_a_new_requirement_moves_an_installed_stack_either_way(shelf):
    shelf.add("old", "1", binary(CU12), requires=["onnxruntime-gpu"])
    shelf.add("new", "1", binary(CU13), requires=["onnxruntime-gpu"])
    for before, after, release in (("old", "new", "1.32.0"), ("new", "old", "1.26.0")):
        plan = shelf.plan([after], deployed(linux(), shelf.plan([before])))
        assert (locked(plan)["onnxruntime-gpu"], plan.findings) == (release, ())


def test_a_steered_stack_stays_calm_without_its_index(shelf):
    shelf.add("arrays", "1", binary("libcusparse.so.12", CU12), python=11)
    pins = ["onnxruntime<1.24; python_version<'3.11'", "onnxruntime; python_version>='3.11'"]
    lines = ["arrays", *pins]
    plan = shelf.plan(lines, linux(**JAMMY))
    assert versions(plan)[:3] == ("1.26.0", "3.11", "12.8")
    host = deployed(linux(**JAMMY), replace(plan, spec=spec_from_json(spec_to_json(plan.spec))))
    shutil.rmtree(shelf.folder)
    shelf.folder.mkdir()
    again = shelf.plan(lines, host)
    assert (again.action, again.spec, again.findings) == ("keep", plan.spec, ())
    settings = shelf.settings(lines)
    status = managed_stack(host, settings.stacks[0], settings, usable=True)
    assert (status.pending, [f.code for f in status.findings]) == (None, ["unverified"])


def test_an_old_source_package_gets_the_hint_and_a_remedy_that_works(shelf, tmp_path):
    build(shelf.folder, "helper", "80", {"helper.py": ""})
    shelf.add_source("relic", "0.70", imports="helper")
    (finding,) = shelf.whole_plan(["relic"], thorough=False).stacks[0].findings
    assert finding.message.startswith("relic comes as a source package")
    assert finding.message.count("hint: ") == 1
    assert "--no-build-isolation" in finding.message
    (tmp_path / "pyproject.toml").write_text(finding.remedy.partition("\n")[2])
    (wheel,) = (file for file in shelf.plan(["relic"]).lock.packages if file.name == "relic")
    assert wheel.filename == "relic-0.70-py3-none-any.whl"


def test_further_libraries_go_with_the_requirements(shelf):
    shelf.add("arrays", "1", binary(CU13, opens=["libcusparse.so.12"]))
    host = deployed(linux(), first := shelf.plan(["arrays"]))
    assert "nvidia-cusparse" in locked(first)
    assert shelf.plan(["arrays"], host).spec.cuda.libraries == ("libcusparse.so.12",)
    assert "nvidia-cusparse" not in locked(shelf.plan([], host))


def test_a_pin_of_what_ort_requires_lowers_ort(tmp_path):
    shelf = Shelf(tmp_path / "index", {"1.32.0": ["protobuf>=4"], "1.26.0": ["protobuf"]})
    for version in "34":
        shelf.add("protobuf", version)
    shelf.add("old", "0.1")
    shelf.add("old", "1", requires=["protobuf<4"])
    plan = shelf.plan(["old"])
    assert [locked(plan)[name] for name in ("old", "onnxruntime-gpu")] == ["1", "1.26.0"]
    assert "1.32.0 needs protobuf>=4, which the requirements rule out" in said(plan)
    assert "protobuf>=4" in said(refused := shelf.plan(["old"], version="1.32"))
    assert errors(refused) == {"unresolvable"}
    # An old release that is merely installed holds nothing back.
    moved = locked(shelf.plan(["protobuf"], deployed(linux(), plan), version="1.32"))
    assert (moved["protobuf"], moved["onnxruntime-gpu"]) == ("4", "1.32.0")


def test_pins_of_single_wheels_of_nvidias_are_followed(shelf):
    shelf.add("nvidia-cudnn-cu12", "9.1.0.70")
    shelf.add("nvidia-cublas-cu12", "12.4.5.8")
    found = locked(shelf.plan(["nvidia_cudnn_cu12==9.1.*", "nvidia-cublas-cu12==12.4.5.8"]))
    names = ("cudnn", "cublas", "cufft")
    assert [found[f"nvidia-{name}-cu12"] for name in names] == ["9.1.0.70", "12.4.5.8", "12.8.1"]
    shelf.add("nvidia-cudnn-cu12", "8.9.7.29")
    assert "asks for cuDNN ==8.*" in said(shelf.plan(["nvidia-cudnn-cu12==8.*"]))


@pytest.mark.skipif(ARCH != "x86_64", reason="the feeds have no wheels for Arm")
def test_a_refusal_names_the_feed_that_has_the_packages_cudnn(shelf):
    shelf.add("nvidia-cudnn-cu12", "8.9.7.29")
    shelf.add("engine", "1", binary(CU12, "libcudnn.so.8"))
    shelf.add("frame", "1", requires=["nvidia-cuda-runtime-cu12", "nvidia-cudnn-cu12<9"])
    for name in ("engine", "frame"):
        assert "With ort_cuda=12 and ort_cudnn=8" in said(shelf.plan([name]))
        (plan,) = shelf.whole_plan([name], thorough=False, cuda=12, cudnn=8).stacks
        assert (plan.action, bool(plan.spec.wheel.feed)) == ("install", True)
