"""What makes a project's wheel count as other code."""

import zipfile

from pyinfra_ort_gpu.plan.packages.own import describe


def digest(folder, mode):
    folder.mkdir()
    path = folder / "app-1-py3-none-any.whl"
    script = zipfile.ZipInfo("app/start.sh")
    script.external_attr = mode << 16
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(script, "#!/bin/sh\n")
        wheel.writestr("app-1.dist-info/METADATA", "Name: app\nVersion: 1\n")
    return describe(path).digest


def test_making_a_file_executable_is_a_change_and_another_umask_is_none(tmp_path):
    plain = digest(tmp_path / "plain", 0o644)
    assert digest(tmp_path / "executable", 0o755) != plain
    assert digest(tmp_path / "shared", 0o664) == plain
