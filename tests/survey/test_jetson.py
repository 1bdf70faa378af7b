"""Jetsons as they really are: in a container, with other groups, and with an older NumPy."""

import pytest

from pyinfra_ort_gpu.plan.choose.target import check_host, find_target
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.survey import read_survey
from tests.survey.test_parsers import output

BOARD = ("uname\nLinux 5.15.148-tegra aarch64", "libc\nglibc 2.35")
RELEASE = "tegra\n# R36 (release), REVISION: 4.3"
VIDEO = "crw-rw---- root video /dev/nvmap"
RENDER = "crw-rw---- root render /dev/dri/renderD128"


@pytest.mark.parametrize(
    ("groups", "devices", "expected"),
    [
        ("", VIDEO, [("error", "video")]),
        ("", f"{VIDEO}\n{RENDER}", [("error", "render,video")]),
        (",44(video)", f"{VIDEO}\n{RENDER}", [("warning", "render")]),
        (",44(video)", "crw-rw---- root gpu /dev/nvmap", [("error", "gpu")]),
        (",900(gpu)", "crw-rw---- root gpu /dev/nvmap", []),
        ("", "crw-rw-rw- root video /dev/nvmap", []),
    ],
)
def test_access_is_judged_from_the_device_files(groups, devices, expected):
    login = f"id\n1000\nuid=1000(ada) gid=1000(ada) groups=1000(ada){groups}"
    host = read_survey("a", output(*BOARD, RELEASE, login, f"tegra-devices\n{devices}"))
    assert [(each.severity, each.remedy.split()[3]) for each in check_host(host)] == expected


@pytest.mark.parametrize("devices", [(), (f"tegra-devices\n{VIDEO}",)])
def test_a_container_without_the_release_file_is_told_what_to_mount(devices):
    host = read_survey("a", output(*BOARD, "container\n/.dockerenv", *devices))
    findings = check_host(host) or find_target(host, parse_settings({}).stacks[0])[1]
    assert ["-v /etc/nv_tegra_release" in each.remedy for each in findings] == [True]


@pytest.mark.parametrize(
    ("name", "old"), [("1.21.5.egg", True), ("2.2.4.dist", False), ("*", False)]
)
def test_the_distributions_numpy(name, old):
    listed = f"system-numpy\n/usr/lib/python3/dist-packages/numpy-{name}-info"
    assert read_survey("a", output(listed)).system_numpy_1 == old
