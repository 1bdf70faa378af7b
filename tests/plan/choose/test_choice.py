"""Right answers, as tables."""

from dataclasses import replace

import pytest
from packaging.version import Version

from pyinfra_ort_gpu.catalog.store import load_catalog
from pyinfra_ort_gpu.plan.choose.model import ResolverInputs
from pyinfra_ort_gpu.plan.choose.stack import resolve_stack
from pyinfra_ort_gpu.plan.host import plan_host
from pyinfra_ort_gpu.settings import StackSettings, parse_settings
from tests.plan.hosts import described, errors, planned, versions

NEWEST = str(load_catalog().ort[-1].version)
JAMMY = {"os_version": "22.04"}
AL2 = {"os": "amzn", "os_version": "2", "pythons": ["3.8"], "gpus": ["7.5"], "driver": "550.54.14"}
BIONIC = {"os_version": "18.04", "pythons": ["3.8"], "gpus": ["7.5"], "driver": "535.54.03"}
ARM = {"arch": "aarch64"}


def jetson(l4t, os_version, gpu):
    return {"arch": "aarch64", "os_version": os_version, "l4t": l4t, "gpus": [gpu], "driver": None}


# The host, its settings, and how the ORT, Python, CUDA and cuDNN versions begin.
FITS = {
    "H100": ({}, {}, (NEWEST, "3.12", "13.0", "9.")),
    "V100": ({"gpus": ["7.0"]}, {}, ("1.26.0", "3.12", "12.8", "9.10.")),
    "P4": ({"gpus": ["6.1"]}, {}, ("1.26.0", "3.12", "12.8", "9.10.")),
    "M60": ({"gpus": ["5.2"]}, {}, ("1.20.2", "3.12", "12.5", "9.10.")),
    "K80": (
        {"os_version": "20.04", "gpus": ["3.7"], "driver": "470.57.02"},
        {},
        ("1.14.1", "3.8", "11.6", "8.7."),
    ),
    "B200": ({"gpus": ["10.0"]}, {}, ("1.28.0", "3.12", "13.0", "9.")),
    "B300 by JIT": ({"gpus": ["10.3"]}, {}, ("1.26.0", "3.12", "12.9", "9.")),
    "T4 on 535": ({"gpus": ["7.5"], "driver": "535.183.01"}, {}, ("1.26.0", "3.12", "12.8", "9.")),
    "V100 beside H100": ({"gpus": ["7.0", "9.0"]}, {}, ("1.26.0", "3.12", "12.8", "9.10.")),
    "only the H100": ({"gpus": ["7.0", "9.0"]}, {"gpus": [1]}, (NEWEST, "3.12", "13.0", "9.")),
    "Python 3.10": (JAMMY, {}, ("1.23.2", "3.10", "12.2", "9.")),
    "ort_python as a float": ({}, {"python": 3.1}, ("1.23.2", "3.10", "12.5", "9.")),
    "a standalone Python": (JAMMY, {"version": "1.26"}, ("1.26.0", "3.14", "12.8", "9.")),
    "Amazon Linux 2": (AL2, {}, ("1.16.3", "3.8", "11.8", "8.9.")),
    "Ubuntu 18.04": (BIONIC, {"version": "1.15.1"}, ("1.15.1", "3.8", "11.8", "8.9.")),
    "glibc 2.27 against a 2.28 tag": (
        BIONIC,
        {"version": "<1.18.1"},
        ("1.16.3", "3.8", "11.8", "8"),
    ),
    "RHEL 9 gets a newer Python": (
        {"os": "rhel", "os_version": "9.6"},
        {},
        (NEWEST, "3.12", "13", "9"),
    ),
    "Rocky 9.3": ({"os": "rocky", "os_version": "9.3"}, {}, (NEWEST, "3.11", "13.0", "9.")),
    "Amazon Linux 2023": ({"os": "amzn", "os_version": "2023"}, {}, (NEWEST, "3.12", "13.0", "9.")),
    "Ubuntu 26.04": ({"os_version": "26.04"}, {}, (NEWEST, "3.14", "13.3", "9.")),
    "ort_cuda": ({}, {"cuda": 12}, ("1.26.0", "3.12", "12.8", "9.")),
    "no older than the wheel's": ({}, {"cuda": "12.6"}, ("1.23.2", "3.12", "12.6", "9.")),
    "ort_cudnn": ({}, {"cudnn": 8}, ("1.18.1", "3.12", "11.8", "8.9.")),
    "the defective release is passed": ({}, {"version": "<1.28"}, ("1.26.0", "3.12", "12.8", "9.")),
    "unless it is named": ({}, {"version": "1.27"}, ("1.27.0", "3.12", "13.0", "9.")),
    "Ada raises CUDA 11": (
        JAMMY | {"gpus": ["8.9"]},
        {"version": "1.14.1"},
        ("1.14.1", "3.10", "11.8", "8.9."),
    ),
    "GH200": (ARM, {}, (NEWEST, "3.12", "13.0", "9.")),
    "GB200": (ARM | {"gpus": ["10.0"]}, {}, (NEWEST, "3.12", "13.0", "9.")),
    "GB10": (ARM | {"gpus": ["12.1"]}, {}, (NEWEST, "3.12", "13.0", "9.")),
    "Nano": (jetson("32.7.4", "18.04", "5.3"), {}, ("1.11.0", "3.6", "10.2", "8.2.")),
    "JetPack 5.1.2": (jetson("35.4.1", "20.04", "8.7"), {}, ("1.17.0", "3.8", "11.4", "8.6.")),
    "JetPack 6.0": (jetson("36.3.0", "22.04", "8.7"), {}, ("1.19.0", "3.10", "12.2", "8.9.")),
    "JetPack 6.2": (jetson("36.4.3", "22.04", "8.7"), {}, ("1.24.0", "3.10", "12.6", "9.3.")),
    "Thor": (jetson("38.2.0", "24.04", "11.0"), {}, (NEWEST, "3.12", "13.0", "9.12.")),
    "Orin on R39": (jetson("39.2.0", "24.04", "8.7"), {}, (NEWEST, "3.12", "13.2", "9.20.")),
}

REFUSALS = {
    "glibc": (AL2, {"version": "1.20"}, {"no-wheel", "glibc-too-old"}),
    "g5g": (
        ARM | {"os": "amzn", "os_version": "2023", "gpus": ["7.5"]},
        {},
        {"no-wheel", "no-kernel-image"},
    ),
    "old driver": ({"driver": "535.54.03"}, {"cuda": 13}, {"no-wheel", "driver-too-old"}),
    "ancient driver": (
        {"driver": "418.87.01", "gpus": ["7.5"]},
        {},
        {"no-wheel", "driver-too-old"},
    ),
    "PTX": ({"driver": "525.105.17"}, {"version": "1.19.2"}, {"no-wheel", "ptx-too-new"}),
    "only 90a": ({"gpus": ["12.0"]}, {"version": "1.23.0"}, {"no-wheel", "no-kernel-image"}),
    "CUDA 11 on Blackwell": (
        {"gpus": ["12.0"]},
        {"version": "1.18.1"},
        {"no-wheel", "no-kernel-image"},
    ),
    "cuDNN on Pascal": (
        {"gpus": ["6.1"]},
        {"cudnn": "9.14"},
        {"no-wheel", "cudnn-unsupported-gpu"},
    ),
    "executable stack": (
        {"os": "debian", "os_version": "13"},
        {"version": "1.16.3"},
        {"no-wheel", "exec-stack"},
    ),
    "every blocker": (
        AL2 | {"gpus": ["7.0"]},
        {"version": "1.32.0"},
        {"no-wheel", "glibc-too-old", "no-kernel-image", "driver-too-old"},
    ),
    "not in the repository": ({}, {"cuda": 11, "cuda_source": "packages"}, {"cuda-unavailable"}),
    "no toolkit": ({}, {"cuda_source": "existing"}, {"cuda-unavailable"}),
    "server wheels on a Jetson": (
        jetson("36.4.3", "22.04", "8.7"),
        {"cuda_source": "wheels"},
        {"no-wheel", "jetpack-mismatch"},
    ),
    "no GPU": ({"gpus": [], "driver": None}, {}, {"no-gpu"}),
    "no driver": ({"driver": None}, {}, {"driver-not-loaded"}),
    "a GPU is never staged": ({"driver": None}, {"require_gpu": False}, {"driver-not-loaded"}),
    "no such GPU": ({}, {"gpus": [3]}, {"bad-setting"}),
}


@pytest.mark.parametrize(("host", "settings", "expected"), FITS.values(), ids=FITS)
def test_fit(host, settings, expected):
    plan = planned(described(**host), **settings)
    assert errors(plan) == set()
    found = versions(plan)
    assert tuple(have[: len(want)] for have, want in zip(found, expected, strict=True)) == expected


@pytest.mark.parametrize(("host", "settings", "codes"), REFUSALS.values(), ids=REFUSALS)
def test_refusal(host, settings, codes):
    plan = planned(described(**host), **settings)
    assert (plan.action, errors(plan)) == ("refuse", codes)


@pytest.mark.parametrize(
    ("host", "settings", "reason"),
    [
        (JAMMY, {}, "1.24 and later need Python 3.11"),
        ({"gpus": ["10.0"]}, {}, "1.29 and later lack code for compute capability 10.0"),
        ({"driver": "535.183.01"}, {}, "1.27 and later need driver 580"),
        ({"gpus": ["7.0"]}, {}, "cuDNN after 9.10 has no kernels for Volta"),
        ({}, {"cuda": 11}, "CUDA comes from wheels, because NVIDIA's repository for ubuntu2404"),
        (AL2, {}, "numpy<2"),
        ({"os": "ubunto", "glibc": "2.39", "pythons": ["3.12"]}, {}, "known for ubunto 24.04"),
    ],
)
def test_the_plan_says_why(host, settings, reason):
    assert reason in " ".join(planned(described(**host), **settings).reasons)


def test_a_refusal_names_the_nearest_thing_that_would_work():
    *_, no_wheel = planned(described(**AL2), version="1.20").findings
    assert "Without ort_version, this fits: ORT 1.16.3" in no_wheel.remedy


def test_native_kernels_beat_a_newer_release_that_needs_jit():
    catalog = load_catalog()
    jit, native = (
        next(b for b in catalog.ort if str(b.version) == v) for v in ("1.20.2", "1.22.0")
    )
    newer_jit = replace(jit, version=Version("1.99"))
    plan = resolve_stack(
        described(), StackSettings(), ResolverInputs(replace(catalog, ort=(native, newer_jit)))
    )
    assert (versions(plan)[0], plan.kernels) == ("1.22.0", "native")
    assert plan.reasons[0] == "1.99 lacks native code for this GPU."


def test_jit_serves_where_nothing_else_does():
    plan = planned(described(gpus=["12.0"], driver="570.86.10"))
    assert (versions(plan)[0], plan.kernels) == ("1.26.0", "jit")


@pytest.mark.parametrize(
    ("host", "source"),
    [
        ({}, "packages"),
        ({"os": "fedora", "os_version": "43", "glibc": "2.42", "pythons": ["3.14"]}, "wheels"),
        (jetson("36.4.3", "22.04", "8.7"), "jetpack"),
    ],
)
def test_default_source(host, source):
    assert planned(described(**host)).spec.cuda.source == source


def test_an_image_is_planned_for_the_gpus_that_it_assumes():
    bare = described(gpus=[], driver=None)
    assume = {"driver": "535.183.01", "gpus": ["7.0"]}
    plan = planned(bare, require_gpu=False, assume=assume)
    assert (versions(plan)[0], plan.target.real) == ("1.26.0", False)


@pytest.mark.parametrize(
    "host",
    [
        {"os": "alpine", "os_version": "3.22"},
        {"arch": "ppc64le"},
        jetson("31.1", "18.04", "7.2"),
        jetson("36.4.3", "22.04", "7.2"),
    ],
)
def test_unsupported_hosts(host):
    assert errors(plan_host(described(**host), parse_settings({}), False)) == {"unsupported-os"}


@pytest.mark.parametrize(
    ("required", "words"),
    [("==3.7.*", "3.8 or newer"), (">=3.13", "3.11 or older"), ("<3.8", "3.8 or newer")],
)
def test_a_refusal_names_the_pythons_on_the_side_that_the_project_misses(tmp_path, required, words):
    path = tmp_path / "pyproject.toml"
    path.write_text(f'[project]\nname = "app"\nrequires-python = "{required}"')
    plan = planned(described(), requirements=path, version="1.16.3")
    assert f"needs Python {words}" in plan.findings[0].message
