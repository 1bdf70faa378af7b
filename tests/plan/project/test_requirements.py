"""Reading `ort_requirements`, and fitting a stack around what it brings."""

from dataclasses import replace

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from pyinfra_ort_gpu.catalog.store import load_catalog
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.plan.choose.model import NvidiaDependencies, PackageLimits, ResolverInputs
from pyinfra_ort_gpu.plan.choose.stack import resolve_stack
from pyinfra_ort_gpu.plan.project.requirements import read_application
from pyinfra_ort_gpu.settings import StackSettings
from pyinfra_ort_gpu.support.versions import Wanted
from tests.plan.choose.test_installed import holding
from tests.plan.hosts import described, errors, planned, versions


def read(given):
    return read_application(given, "x86_64", Version("3.12"))


def test_a_pin_of_either_package_acts_as_ort_version():
    lines = (
        "onnxruntime>=1.20",
        "ONNXRuntime_GPU[cuda]<1.25",
        "onnxruntime==1.1; sys_platform=='darwin'",
    )
    assert read(lines).lines == ()
    assert versions(planned(described(), requirements=list(lines)))[0] == "1.24.4"


def test_includes_hashes_and_encodings(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/more.txt").write_text(
        "b==2 \\\n  --hash=sha256:abc\n-c ../pins.txt\n", "utf-8-sig"
    )
    (tmp_path / "pins.txt").write_text("c<3")
    (tmp_path / "all.txt").write_text("# ours\r\n\r\na  # why\r\n-r sub/more.txt\r\n", "utf-16")
    found = read(tmp_path / "all.txt")
    assert (found.lines, found.constraints, found.hashes) == (
        ("a", "b==2"),
        ("c<3",),
        (("b", "abc"),),
    )


def test_a_new_password_is_no_new_application():
    one, other = (read((f"--extra-index-url https://me:{word}@example.com/", "a")) for word in "xy")
    assert one.digest == other.digest != read(("a",)).digest


@pytest.mark.parametrize(
    "line", ["a b", "./nowhere", "-r nowhere.txt", "onnxruntime-gpu @ https://a.example/b.whl"]
)
def test_bad_lines(line):
    with pytest.raises(FindingError) as caught:
        read((line,))
    assert caught.value.findings[0].code == "bad-setting"


def with_torch(host, cuda, cudnn, **settings):
    brought = NvidiaDependencies("torch 2", Version(cuda).major, Version(cuda), Version(cudnn))
    return resolve_stack(
        host,
        replace(StackSettings(), **settings),
        ResolverInputs(load_catalog(), packages=PackageLimits(nvidia_wheels=brought)),
    )


def test_ort_shares_the_libraries_that_torch_brings():
    plan = with_torch(described(), "12.6", "9.5.1.17")
    assert (versions(plan), plan.spec.cuda.source) == (
        ("1.26.0", "3.12", "12.6", "9.5.1.17"),
        "wheels",
    )


@pytest.mark.parametrize(
    ("host", "settings", "code"),
    [
        ({"driver": "550.54.14"}, {}, "driver-too-old"),
        ({}, {"cuda_source": "packages"}, "cuda-unavailable"),
        (
            {"arch": "aarch64", "os_version": "22.04", "l4t": "36.4.3", "gpus": ["8.7"]},
            {},
            "jetpack-mismatch",
        ),
    ],
)
def test_or_the_plan_names_the_conflict(host, settings, code):
    plan = with_torch(described(**host), "13.0", "9.19.0.56", **settings)
    assert "torch 2" in " ".join(finding.message for finding in plan.findings)
    assert code in errors(plan)


def test_markers_on_a_pin_are_read_for_the_stacks_python():
    lines = [
        'onnxruntime-gpu==1.23.2; python_version<"3.11"',
        'onnxruntime-gpu==1.26.0; python_version>="3.11"',
    ]
    host = described(os_version="22.04")
    assert versions(planned(host, requirements=lines))[0] == "1.23.2"
    assert versions(planned(host, requirements=lines, python="3.12"))[0] == "1.26.0"


@pytest.mark.parametrize("kernel", ["5.15.148-tegra", "6.8.0-generic"])
def test_the_hosts_kernel_decides_a_marker(kernel):
    lines = [f'{name}; "tegra" in platform_release' for name in ("onnxruntime-gpu==1.23.0", "jtop")]
    found = read_application(tuple(lines), "aarch64", Version("3.10"), kernel=kernel)
    on_jetson = "tegra" in kernel
    assert (bool(found.gpu), Requirement(found.lines[0]).marker.evaluate()) == (on_jetson,) * 2


def test_only_vendors_indexes_let_a_package_come_from_the_next_index():
    vendor = "--extra-index-url https://download.pytorch.org/whl/cu121"
    assert "unsafe-first-match" in read((vendor, "torch")).config
    assert not read((vendor, "--extra-index-url https://ours.example/simple", "torch")).config


def test_a_password_in_an_include_is_not_shown():
    with pytest.raises(FindingError) as caught:
        read(("-c https://me:secret@example.com/pins.txt",))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("lines", "settings", "release"),
    [
        (["onnxruntime==1.22.1", "onnxruntime-gpu==1.24.4"], {}, "1.24.4"),
        (["onnxruntime==1.22.0"], {"version": "1.26"}, "1.26.0"),
        (["onnxruntime==1.22.1"], {}, "1.22.0"),
        (["onnxruntime==1.24.3"], {}, "1.24.4"),
        (["onnxruntime~=1.10.0"], {"python": "3.10"}, "1.12.0"),
    ],
)
def test_a_pin_of_the_cpu_package_yields_with_a_note(lines, settings, release):
    given = StackSettings(**{key: Wanted(value) for key, value in settings.items()})
    inputs = ResolverInputs(load_catalog(), read(tuple(lines)))
    plan = resolve_stack(described(gpus=["7.5"]), given, inputs)
    assert versions(plan)[0] == release
    assert "requirement-adapted" in [finding.code for finding in plan.findings]
    again = resolve_stack(holding(described(gpus=["7.5"]), plan.spec), given, inputs)
    assert (again.action, again.findings) == ("keep", ())


def test_a_pin_of_the_gpu_package_does_not_yield():
    for line in ("onnxruntime-gpu==1.32.0", "onnxruntime-gpu==1.22.1"):
        inputs = ResolverInputs(load_catalog(), read((line,)))
        plan = resolve_stack(described(driver="570.133.20"), StackSettings(), inputs)
        assert plan.action == "refuse"


def test_a_marker_that_cannot_be_decided_is_a_bad_setting():
    with pytest.raises(FindingError) as refusal:
        read(("onnxruntime-gpu==1.26.0; python_version ~= 'x'",))
    assert refusal.value.findings[0].code == "bad-setting"


def test_a_comment_that_ends_in_a_backslash_does_not_swallow_the_next_line():
    text = "# from C:\\models\\\na\n# b==1 \\\n    --hash=sha256:abc\nc"
    assert read((text,)).lines == ("a", "c")
