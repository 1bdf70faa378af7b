"""`pyinfra ... fact` with one of our facts sees the same fleet from any folder."""

import subprocess
import sys
from pathlib import Path

import pytest

FACT = "pyinfra_ort_gpu.facts.GpuHost"


@pytest.fixture
def fact(tmp_path):
    """Run the fact from the folder above a fleet, whose group data is the first argument."""
    for folder in ("inventories", "group_data"):
        (tmp_path / "fleet" / folder).mkdir(parents=True)
    (tmp_path / "fleet/inventories/fleet.py").write_text('gpu = ["@local"]\n')

    def run(group_data, *options):
        (tmp_path / "fleet/group_data/fleet.py").write_text(group_data)
        pyinfra = Path(sys.executable).with_name("pyinfra")
        command = [pyinfra, "fleet/inventories/fleet.py", *options, "fact", FACT]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    return run


@pytest.mark.parametrize("limits", [["typo"], ["gpu", "typo"]], ids=" ".join)
def test_a_mistyped_limit_fails(fact, limits):
    result = fact("", *(f"--limit={limit}" for limit in limits))
    assert result.returncode == 1
    assert "--limit" in "".join(result.stderr.splitlines()[-2:])


def test_the_fleets_connection_data_is_used_and_its_report_is_left_alone(fact, tmp_path):
    shell = tmp_path / "shell"
    shell.write_text(f'#!/bin/sh\ntouch {tmp_path}/used\nexec sh "$@"\n')
    shell.chmod(0o755)
    result = fact(f"_shell_executable = '{shell}'\nort_report = 'report.json'\n")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "used").exists()
    assert not (tmp_path / "fleet/report.json").exists()
