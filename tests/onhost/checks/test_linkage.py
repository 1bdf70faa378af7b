"""The remedy for a library that the host lacks."""

import pytest

from pyinfra_ort_gpu.onhost.checks import linkage


@pytest.mark.parametrize(
    ("manager", "remedy"),
    [
        ("apt-get", "sudo apt-get install libgl1 && apt-file search libodd.so.2"),
        ("dnf", "sudo dnf install mesa-libGL 'libodd.so.2()(64bit)'"),
        ("yum", "sudo yum install mesa-libGL 'libodd.so.2()(64bit)'"),
        ("zypper", "sudo zypper install 'libGL.so.1()(64bit)' 'libodd.so.2()(64bit)'"),
        ("pacman", "sudo pacman -Fy libGL.so.1 libodd.so.2"),
        ("emerge", "Install the packages that have libGL.so.1, libodd.so.2."),
    ],
)
def test_it_is_for_the_package_manager_that_the_host_has(monkeypatch, manager, remedy):
    with monkeypatch.context() as patches:
        patches.setattr("os.path.exists", lambda path: path == f"/usr/bin/{manager}")
        written = linkage._remedy(["libGL.so.1", "libodd.so.2"])
    assert written.partition("  #")[0] == remedy
