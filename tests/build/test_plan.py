"""Plans for builds from source, feeds, the C API and TensorRT."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner
from packaging.version import Version

from pyinfra_ort_gpu.build.cache import build_key
from pyinfra_ort_gpu.build.packages import header_packages
from pyinfra_ort_gpu.catalog.feeds import tensorrt_libraries
from pyinfra_ort_gpu.cli import main
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.model.host import TensorRt, Toolkit
from pyinfra_ort_gpu.model.manifest import manifest_from_json, manifest_to_json
from pyinfra_ort_gpu.model.stack import Artifact, InstalledStack, Lock, Manifest
from pyinfra_ort_gpu.onhost.build import toolchain
from pyinfra_ort_gpu.plan.choose.extras import tensorrt_packages
from pyinfra_ort_gpu.plan.host import plan_host
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.support.once import Memo
from tests.plan.hosts import H100, described, errors, planned, versions

G5G = H100 | {"os": "amzn", "os_version": "2023", "arch": "aarch64", "gpus": ["7.5"]}
ORIN = {"os": "ubuntu", "os_version": "20.04", "arch": "aarch64", "gpus": ["8.7"], "l4t": "35.1.0"}
ORIN |= {"driver": None}
JAMMY, NOBLE = {"os_version": "22.04"}, {"os": "ubuntu", "os_version": "24.04"}
LOCK = Lock((), Artifact("uv", "1", "uv.whl", "0" * 64, 1, "file:///uv.whl"))


def installed(host, plan):
    """The host after the plan, by way of a manifest's JSON."""
    text = json.dumps(manifest_to_json("default", plan.spec, LOCK) | {"generation": 1})
    stack = InstalledStack(
        "default", "/opt/ort-gpu/default", 1, manifest_from_json(json.loads(text))
    )
    return replace(host, prefix=replace(host.prefix, stacks=(stack,)))


def source_tree(folder, release):
    (folder / "tools/ci_build").mkdir(parents=True, exist_ok=True)
    (folder / "tools/ci_build/build.py").touch()
    (folder / "VERSION_NUMBER").write_text(release)
    return str(folder)


@pytest.mark.parametrize(
    ("host", "data", "expected"),
    [
        (G5G, [], ("1.32.0", "13.0", ["75"])),
        (G5G | {"driver": "535.183.01"}, [], ("1.32.0", "12.8", ["75"])),
        (G5G | {"gpus": ["8.6", "7.5", "7.5"]}, [], ("1.32.0", "13.0", ["75", "86"])),
        (ORIN, ["ort_version=1.12.1", "ort_c_api=true"], ("1.12.1", "11.4", ["87"])),
    ],
)
def test_the_plan_names_the_build(tmp_path, host, data, expected):
    (tmp_path / "hosts.json").write_text(json.dumps(host))
    options = [f"--data={each}" for each in ("ort_build=true", *data)]
    result = CliRunner().invoke(
        main, ["plan", f"--hosts={tmp_path}/hosts.json", "--json", *options]
    )
    (stack,) = json.loads(result.stdout)["hosts"][0]["stacks"]
    assert stack["ort_source"] == "build"
    assert (stack["ort"], stack["cuda"], stack["cuda_architectures"]) == expected


def test_without_the_setting_the_refusal_offers_the_build():
    plan = planned(described(**G5G))
    (remedy,) = (finding.remedy for finding in plan.findings if finding.code == "no-wheel")
    assert "ort_build=true, this is built from source: ORT 1.32.0" in remedy
    assert "ort_wheel" in remedy


@pytest.mark.parametrize(("host", "more"), [(H100, {}), (ORIN, {"version": "1.12.1"})])
def test_nothing_is_built_where_a_wheel_fits(host, more):
    assert planned(described(**host), build=True, **more).spec.wheel.source != "build"


def test_the_hosts_compiler_limits_the_release():
    focal = described(os_version="20.04", arch="aarch64", gpus=["7.5"], pythons=["3.11"])
    plan = planned(focal, build=True)
    assert versions(plan)[::2] == ("1.21.1", "12.2")
    assert any("1.22 and later need GCC 11" in reason for reason in plan.reasons)


ARM_JAMMY = JAMMY | {"arch": "aarch64", "gpus": ["7.5"]}
JETPACK_5, JETPACK_6 = ORIN | {"l4t": "35.4.1"}, ORIN | JAMMY | {"l4t": "36.4.3"}


@pytest.mark.parametrize(
    ("host", "pins", "expected"),
    [
        (ARM_JAMMY, {}, ("1.24.3", "3.10")),
        (ARM_JAMMY, {"version": "1.26.0"}, ("1.26.0", "3.14")),
        (JETPACK_6, {"version": ">=1.24.1"}, ("1.24.3", "3.10")),
    ],
)
def test_a_build_is_for_a_python_that_its_wheel_accepts(host, pins, expected):
    assert versions(planned(described(**host), build=True, **pins))[:2] == expected


@pytest.mark.parametrize(
    ("host", "release", "cuda"),
    [
        (ARM_JAMMY, "1.24.3", "12.8"),  # it has no wheel of its own, but 1.24.1 has
        (ARM_JAMMY, "1.23.2", "12.2"),
        (ARM_JAMMY | NOBLE, "1.23.2", "12.5"),  # the nearest that the repository has
        (ARM_JAMMY | NOBLE, "1.28.0", "12.8"),  # published for CUDA 13, which the driver rules out
    ],
)
def test_a_build_takes_the_cuda_minor_that_its_release_was_made_with(host, release, cuda):
    plan = planned(described(**host, driver="570.86.15"), build=True, version=release)
    assert versions(plan)[::2] == (release, cuda)


def test_a_release_that_builds_for_cuda_12_is_not_said_to_need_the_driver_of_13():
    reasons = planned(described(**ARM_JAMMY, driver="570.86.15"), build=True).reasons
    about = [reason for reason in reasons if reason.startswith("From source, 1.24.4")]
    assert about == ["From source, 1.24.4 and later need Python 3.11 or newer (the host has 3.10)."]


@pytest.mark.parametrize(
    ("host", "release", "compiler"),
    [
        (JETPACK_5, "1.19.2", "g++-10"),
        (JETPACK_5, "1.17.0", "g++-10"),
        (JETPACK_5, "1.16.3", "g++,"),
        ({"os": "rhel", "os_version": "8.10", "gpus": ["3.5"]}, "1.16.3", "gcc-toolset-11-gcc-c++"),
        ({"os": "rhel", "os_version": "8.10", "gpus": ["3.5"]}, "1.18.0", "gcc-c++"),
        ({"os": "rhel", "os_version": "8.10", "gpus": ["3.5"]}, "1.18.1", "gcc-toolset-11-gcc-c++"),
    ],
)
def test_a_build_gets_a_gcc_that_its_release_accepts(host, release, compiler):
    planned_steps = steps(described(**host), build=True, c_api=True, version=release)
    assert f"patch, {compiler}" in planned_steps[-1]


@pytest.mark.parametrize(
    ("os_version", "toolkits", "release", "nvcc"),
    [
        ("26.04", ["13.0", "13.1"], "1.32.0", None),
        ("26.04", ["13.0", "13.3"], "1.32.0", "13.3"),
        ("24.04", ["13.2"], "1.28.0", None),
        ("24.04", ["13.2", "13.3"], "1.28.0", "13.3"),
        ("24.04", ["13.2", "13.3"], "1.27.0", None),
        ("24.04", ["13.1"], "1.27.0", "13.1"),
    ],
)
def test_a_build_gets_an_nvcc_that_compiles_it(os_version, toolkits, release, nvcc):
    have = (Toolkit(Version(v), (f"/opt/cuda-{v}/lib64",), frozenset(), True) for v in toolkits)
    host = described(os_version=os_version, arch="aarch64", gpus=["7.5"])
    plan = planned(replace(host, root=False, toolkits=tuple(have)), build=True, version=release)
    assert (plan.spec and str(plan.spec.wheel.recipe.cuda)) == nvcc


def test_jetpack_7_2_is_refused_the_build_that_its_cuda_cannot_finish():
    orin = described(**ORIN | {"os_version": "24.04", "l4t": "39.2.0"})
    assert "build-failed" in errors(planned(orin, build=True, version="1.28.0"))


@pytest.mark.parametrize(
    ("options", "refused"),
    [
        (["onnxruntime_DISABLE_CONTRIB_OPS=ON"], True),
        (["onnxruntime_CUDA_MINIMAL=1"], True),
        (["onnxruntime_ENABLE_PYTHON=off"], True),
        (["onnxruntime_CUDA_MINIMAL=ON", "onnxruntime_CUDA_MINIMAL=OFF"], False),
        (["onnxruntime_QUICK_BUILD=ON"], False),
    ],
)
def test_options_that_leave_nothing_to_verify_are_refused(options, refused):
    plan = planned(described(**G5G), build=True, build_options=options)
    assert ("bad-setting" in errors(plan)) == refused


def test_without_root_only_the_hosts_own_nvcc_serves():
    host = replace(described(**G5G), root=False)
    assert "build-failed" in errors(planned(host, build=True))
    toolkit = Toolkit(Version("12.4"), ("/opt/cuda/lib64",), frozenset(), nvcc=True)
    plan = planned(replace(host, toolkits=(toolkit,)), build=True)
    assert (versions(plan)[0], plan.spec.wheel.recipe.cuda) == ("1.19.2", toolkit.version)


def test_a_folder_decides_the_release(tmp_path):
    source = source_tree(tmp_path, "1.26.0\n")
    assert versions(planned(described(**G5G), build=True, build_source=source))[0] == "1.26.0"
    plan = planned(described(**G5G), build=True, build_source=source, version="1.32")
    assert "ort_build_source is release 1.26.0" in plan.findings[-1].message


def test_a_build_stays_until_its_recipe_or_its_gpus_change():
    host = described(**G5G)
    host = installed(host, planned(host, build=True, version="1.30.0"))
    assert planned(host, build=True).action == "keep"
    assert planned(host).action == "keep"
    other_gpu = replace(host, gpus=described(gpus=["8.0"]).gpus)
    for plan in (planned(host, build=True, build_options=["A=1"]), planned(other_gpu, build=True)):
        assert (plan.action, versions(plan)[0]) == ("install", "1.30.0")
        assert not plan.spec.wheel.measured


def test_an_edit_in_the_source_folder_starts_a_new_build(tmp_path):
    given = {"build": True, "build_source": source_tree(tmp_path, "1.26.0\n")}
    first = planned(described(**G5G), **given)
    host = installed(described(**G5G), first)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/output.o").touch()
    with Memo().active():  # a new run, which reads the folder again
        assert planned(host, **given).action == "keep"

    (tmp_path / "kernel.cu").write_text("// a patch")
    with Memo().active():
        plan = planned(host, **given)
    assert (plan.action, plan.spec.wheel.measured) == ("install", False)
    assert "the source or the options" in plan.reasons[0]

    # A manifest from before the digest was stored gives no reason to build again.
    record = manifest_to_json("default", first.spec, LOCK) | {"generation": 1}
    assert manifest_from_json(record).spec.wheel.recipe == first.spec.wheel.recipe
    del record["ort"]["recipe"]["source_digest"]
    earlier = replace(first, spec=manifest_from_json(record).spec)
    with Memo().active():
        assert planned(installed(described(**G5G), earlier), **given).action == "keep"


def test_the_key_follows_all_that_affects_a_build_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "cache"))

    def key(fields=(), **more):
        host = described(**G5G | dict(fields))
        return build_key(host, planned(host, build=True, **more))

    assert key() == key({"name": "other", "driver": "590.1"}, build_jobs=2, c_api=True)
    keys = [
        key(),
        key({"gpus": ["8.0"]}),
        key({"os": "rhel", "os_version": "9.6"}),
        key(version="1.31"),
        key(python="3.11"),
        key(cuda="13.1"),
        key(cudnn="9.14"),
        key(NOBLE),
        key(NOBLE, tensorrt=True),
        key(build_options=["A=1"]),
        key(build_source="https://git.example/ort.git"),
        key(build_source=source_tree(tmp_path / "tree", "1.32.0")),
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(("free_gb", "jobs"), [(3, 1), (9, 2), (30, 7), (500, 16)])
def test_free_memory_decides_the_jobs(monkeypatch, free_gb, jobs):
    monkeypatch.setattr(toolchain, "_memory", lambda: {"MemAvailable": free_gb << 30})
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    assert toolchain.parallelism({"jobs": None, "job_memory_gb": 4}) == jobs


@pytest.mark.parametrize(
    ("pins", "release", "feed"),
    [
        ({"version": "1.18.1", "cuda": "12"}, "1.18.1", "onnxruntime-cuda-12"),
        ({"version": "1.18", "cudnn": "9"}, "1.18.1", "onnxruntime-cuda-12"),
        ({"version": "1.19", "cuda": "11"}, "1.19.2", "onnxruntime-cuda-11"),
        ({"version": "1.29", "cuda": "12"}, "1.29.0", "onnxruntime-cuda-12"),
        ({"version": "1.26", "cuda": "13", "python": "3.12"}, "1.26.0", "onnxruntime-cuda-13"),
        ({"version": "1.18.1"}, "1.18.1", ""),
        ({"cuda": "11"}, "1.18.1", ""),
    ],
)
def test_a_feed_serves_only_a_pair_that_the_index_lacks(pins, release, feed):
    plan = planned(described(**JAMMY), **pins)
    assert (versions(plan)[0], plan.spec.wheel.feed) == (release, feed)


@pytest.mark.parametrize(("release", "library"), [("1.26.0", "wheel"), ("1.16.3", "archive")])
def test_where_the_c_library_comes_from(release, library):
    assert planned(described(**JAMMY), version=release, c_api=True).spec.c_api.library == library


def test_a_c_library_that_nobody_publishes_needs_a_build():
    plan = planned(described(**ORIN), version="1.12.1", c_api=True)
    assert errors(plan) == {"no-wheel"}
    assert "ort_build=true, this is built" in plan.findings[0].remedy


def test_headers_newer_than_the_library_are_refused(tmp_path):
    (tmp_path / "onnxruntime_c_api.h").write_text("#define ORT_API_VERSION 27\n")
    assert planned(described(), c_api=str(tmp_path)).action == "install"
    assert errors(planned(described(), c_api=str(tmp_path), version="1.26")) == {"no-wheel"}


@pytest.mark.parametrize(
    ("host", "pins", "package", "version", "held"),
    [
        (H100, {}, "libnvinfer10", "10.*+cuda13.*", True),
        (H100, {"version": "1.26", "tensorrt": "10.9"}, "libnvinfer10", "10.9.*+cuda12.*", True),
        (H100 | {"gpus": ["7.0"]}, {}, "libnvinfer10", "10.[0-4].*+cuda12.*", True),
        (H100 | JAMMY | {"gpus": ["6.1"]}, {}, "libnvinfer8", "8.*+cuda11.*", True),
        (ORIN, {}, "libnvinfer8", "8.*", False),
    ],
)
def test_tensorrt_follows_the_wheel_the_cuda_and_the_gpu(host, pins, package, version, held):
    first = tensorrt_packages(planned(described(**host), **{"tensorrt": True} | pins).spec)[0]
    assert (first.name, first.version, first.hold) == (package, version, held)


def test_a_wheel_without_the_tensorrt_provider_is_built():
    grace = described(arch="aarch64")
    assert errors(planned(grace, tensorrt=True)) == {"no-wheel"}
    assert planned(grace, tensorrt=True, build=True).spec.wheel.build.tensorrt_major == 10


def test_without_root_tensorrt_must_be_there():
    host = replace(described(), root=False)
    assert errors(planned(host, tensorrt=True, version="1.32")) == {"cuda-unavailable"}
    names = frozenset(f"lib{n}.so.10" for n in ("nvinfer", "nvinfer_plugin", "nvonnxparser"))
    host = replace(host, tensorrts=(TensorRt(Version("10.14.1"), "/opt/trt/lib", names),))
    assert planned(host, tensorrt=True).spec.tensorrt.folder == "/opt/trt/lib"


def test_a_stack_does_not_take_anothers_tensorrt_away():
    host = installed(described(), planned(described(), tensorrt=True, version="1.26"))
    assert versions(planned(host, stacks={"other": {"tensorrt": True}}))[0] == "1.26.0"
    newer = {"other": {"tensorrt": True, "version": "1.32"}}
    assert errors(planned(host, stacks=newer)) == {"cuda-unavailable"}


def test_the_extras_are_part_of_the_stack():
    extras = {"c_api": True, "tensorrt": True}
    host = installed(described(), planned(described(), **extras))
    assert planned(host, **extras).action == "keep"
    assert "TensorRT 10 to none, the C API from on to off" in planned(host).reasons[0]


def test_a_manifest_from_before_these_parts_still_opens():
    spec = planned(described()).spec
    data = manifest_to_json("default", spec, LOCK) | {"generation": 1}
    del data["c_api"], data["tensorrt"], data["extras"], data["ort"]["feed"], data["ort"]["recipe"]
    assert manifest_from_json(data) == Manifest(1, spec, LOCK)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ort_build_source", "/"),
        ("ort_build_source", "ftp://host/ort"),
        ("ort_build_options", ["--minimal_build"]),
        ("ort_build_options", ["CMAKE_CUDA_ARCHITECTURES=75"]),
        ("ort_c_api", "/"),
        ("ort_c_api", 1),
        ("ort_tensorrt", 10.1),
        ("ort_tensorrt", "10.*"),
    ],
)
def test_a_wrong_value_is_named(key, value):
    with pytest.raises(FindingError, match=key):
        parse_settings({key: value})


@pytest.mark.parametrize("libraries", [frozenset(), frozenset(tensorrt_libraries(10))])
def test_a_builds_headers_are_those_of_the_libraries_that_the_host_has(libraries):
    found = TensorRt(Version("10.13.2"), "/usr/lib/aarch64-linux-gnu", libraries)
    host = replace(described(arch="aarch64"), tensorrts=(found,))
    spec = planned(host, tensorrt=True, build=True, cudnn="9.14").spec
    cudnn = replace(spec.cudnn, folder=found.folder)
    wanted = {p.name: p.version for p in header_packages(host, replace(spec, cudnn=cudnn), "dev")}
    assert wanted["libnvinfer-dev"] == wanted["libnvinfer-headers-dev"] == "10.13.2.*+cuda13.*"
    assert wanted["libcudnn9-dev-cuda-13"] == wanted["libcudnn9-headers-cuda-13"] == "9.14.0.*"


def steps(host, **settings):
    data = {f"ort_{key}": value for key, value in settings.items()}
    return plan_host(host, parse_settings(data), thorough=False).system.steps


def test_the_plan_lists_what_tensorrt_installs():
    (step,) = steps(described(), tensorrt=True, cuda_source="wheels")
    assert step.startswith("install libnvinfer10, ")


def test_two_stacks_that_need_different_tensorrts_are_refused_in_the_plan():
    stacks = {"a": {"cuda": "12"}, "b": {"cuda": "13"}}
    settings = parse_settings({"ort_tensorrt": True, "ort_stacks": stacks})
    first, second = plan_host(described(), settings, thorough=False).stacks
    assert (first.action, second.action, errors(second)) == (
        "install",
        "refuse",
        {"cuda-unavailable"},
    )


def test_the_plan_lists_the_tools_that_a_build_lacks():
    bare = described(arch="aarch64", gpus=["7.5"])
    assert steps(bare, build=True)[-1] == (
        "install git, patch, g++, python3-dev, cuda-toolkit-13-0, if this host makes the build"
    )
    tools = frozenset({"git", "patch", "g++ 13", "/usr/include/python3.12/Python.h"})
    assert steps(replace(bare, build_tools=tools), build=True)[-1].startswith(
        "install cuda-toolkit"
    )
