"""The parsers, on the forms that hosts print."""

import base64

import pytest
from packaging.version import Version

from pyinfra_ort_gpu.catalog.platforms import find_platform
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.onhost.checks import smi
from pyinfra_ort_gpu.onhost.checks.sections import Sections
from pyinfra_ort_gpu.survey import read_survey, system
from pyinfra_ort_gpu.survey.libraries import read_cudnns, read_toolkits
from pyinfra_ort_gpu.survey.script import MARK

HEADER = (
    "index, name, uuid, pci.bus_id, pci.device_id, driver_version, compute_cap, mig.mode.current"
)


def output(*sections):
    text = "".join(f"\n{MARK} {section}\n" for section in (*sections, "end"))
    return base64.encodebytes(text.encode()).decode().splitlines()


@pytest.mark.parametrize(
    ("text", "platform"),
    [
        ('ID=ubuntu\nVERSION_ID="22.04"\nUBUNTU_CODENAME=jammy', "ubuntu 22.04"),
        (
            'ID=linuxmint\nID_LIKE="ubuntu debian"\nVERSION_ID="22"\nUBUNTU_CODENAME=noble',
            "ubuntu 24.04",
        ),
        ("ID='rocky'\r\nVERSION_ID='9.3'\r\n", "rhel 9"),
        ('ID="ol"\nID_LIKE="fedora"\nVERSION_ID="8.7"', "rhel 8"),
        ('ID="eurolinux"\nID_LIKE="rhel fedora"\nVERSION_ID="10.1"', "rhel 10"),
        ('ID="amzn"\nID_LIKE="centos rhel fedora"\nVERSION_ID="2"', "amzn 2"),
        ('ID="amzn"\nID_LIKE="fedora"\nVERSION_ID="2023"', "amzn 2023"),
        ("ID=debian\nVERSION_CODENAME=bookworm", None),  # testing
        ("ID=arch", None),
        ("", None),
    ],
)
def test_distributions_and_their_derivatives(text, platform):
    os = system.parse_os_release(text)
    found = find_platform(os.id, os.version, os.like, os.codename, "x86_64")
    assert (found and f"{found.id} {found.version}") == platform


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("glibc 2.36", "2.36"),
        ("ldd (Ubuntu GLIBC 2.27-3ubuntu1.6) 2.27\nCopyright 2018", "2.27"),
        ("musl libc (x86_64)\nVersion 1.2.5", "None"),
    ],
)
def test_c_library(text, version):
    assert str(system.parse_glibc(text)) == version


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        (
            "x86_64 Kernel Module  410.48  Thu Sep  6 2018\nGCC version:  gcc 7.3.0",
            ("410.48", "proprietary"),
        ),
        ("Open Kernel Module for aarch64  580.173.02", ("580.173.02", "open")),
        ("Open Kernel Module for aarch64  TempVersion  Release Build\nGCC 13.3.0", (None, "open")),
    ],
)
def test_kernel_module(rest, expected):
    assert smi.parse_module(f"NVRM version: NVIDIA UNIX {rest}") == expected


@pytest.mark.parametrize(
    ("sections", "l4t", "capability"),
    [
        (
            [
                "tegra\n# R36 (release), REVISION: 4.3, BOARD: generic",
                "board-compatible\nnvidia,p3768\nnvidia,tegra234",
            ],
            "36.4.3",
            "8.7",
        ),
        (
            ["tegra\n# R39 (release), REVISION: 2.0, BOARD: generic", "smi\nname\nNVIDIA Thor"],
            "39.2.0",
            "11.0",
        ),
        (
            ["l4t-core\nnvidia-l4t-core\t32.7.4-2023", "board-model\nNVIDIA Jetson Xavier NX"],
            "32.7.4",
            "7.2",
        ),
    ],
)
def test_jetson(sections, l4t, capability):
    host = read_survey("a", output(*sections))
    assert (str(host.jetson.l4t), str(host.gpus[0].capability)) == (l4t, capability)


def test_values_that_nvidia_smi_lacks():
    row = "0, NVIDIA GB10, GPU-1, 0000000F:01:00.0, 0x2E1210DE, 580.173.02, [Not Supported], [N/A]"
    (gpu,) = read_survey("a", output(f"smi\n{HEADER}\n{row}")).gpus
    assert (gpu.capability, gpu.bus_id, gpu.mig) == (Version("12.1"), "000f:01:00.0", None)


def test_containers_and_wsl():
    wsl = read_survey(
        "a",
        output(
            "uname\nLinux 6.6.87.2-microsoft-standard-WSL2 x86_64",
            "container\n/run/systemd/container",
        ),
    )
    pod = read_survey(
        "a", output("uname\nLinux 6.8.0 aarch64", "cgroup\n0::/kubepods/besteffort/pod1")
    )
    assert (wsl.wsl, wsl.container, pod.wsl, pod.container) == (True, False, False, True)


def test_a_file_cannot_imitate_a_section():
    host = read_survey(
        "a", output("os-release\nID=debian\n@@0123456789abcdef uname\nLinux 1 sparc")
    )
    assert host.arch == ""


def test_login_scripts_may_print():
    lines = output("os-release\nID=debian\n" + "#" * 200)
    assert read_survey("a", ["Welcome!", *lines, "bye"]).os.id == "debian"


@pytest.mark.parametrize("banner", ["=" * 76, "A" * 76, "no newline"])
def test_no_banner_passes_for_a_part_of_the_survey(banner):
    first, *rest = output("id\n0\nuid=0(root)\n" + "#" * 200)
    assert read_survey("a", [banner, banner + first, *rest, banner]).root


@pytest.mark.parametrize("kept", [0, 1, -1])
def test_half_a_survey_is_no_empty_host(kept):
    with pytest.raises(FindingError, match="stopped before its end"):
        read_survey("a", output("os-release\nID=debian\n" + "#" * 300, "prefix\n/opt")[:kept])


def test_a_stack_in_the_loaders_cache_is_not_taken_for_the_hosts_cuda():
    folders = ("/opt/ort-gpu/default/generations/3/libs", "/opt/cuda/lib64")
    text = "".join(f"\n@ folder {each}\nlibcudart.so.12\nlibcudnn.so.9\n" for each in folders)
    assert [each.folders for each in read_toolkits(Sections(text, "@"))] == [folders[1:]]
    assert [each.folder for each in read_cudnns(Sections(text, "@"))] == [folders[1]]
