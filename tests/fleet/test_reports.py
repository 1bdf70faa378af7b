"""A run that stops early fails, and leaves no earlier run's success in its report."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

FUNCTION = "pyinfra_ort_gpu.deploys.verify"
PASSED = {"ok": True, "dry": False, "hosts": [], "findings": []}


@pytest.fixture
def fleet(tmp_path):
    fleet = tmp_path / "fleet"
    (fleet / "group_data").mkdir(parents=True)
    (fleet / "inventories").mkdir()
    (fleet / "inventories/fleet.py").write_text("here = ['@local']")
    data = f"ort_report = 'report.json'\nort_prefix = '{tmp_path}/prefix'"
    (fleet / "group_data/fleet.py").write_text(data)
    (fleet / "report.json").write_text(json.dumps(PASSED))
    return fleet


def run(fleet, program, *words):
    command = [Path(sys.executable).with_name(program), *words]
    return subprocess.run(command, cwd=fleet.parent, capture_output=True, text=True)


def passed(fleet):
    return json.loads((fleet / "report.json").read_text())["ok"]


@pytest.mark.parametrize("limits", [["typo"], ["here", "typo"]], ids=" ".join)
def test_a_mistyped_limit_fails_without_a_config(fleet, limits):
    words = [word for limit in limits for word in ("--limit", limit)]
    result = run(fleet, "pyinfra", "-y", "fleet/inventories/fleet.py", FUNCTION, *words)
    assert (result.returncode, passed(fleet)) == (1, False)
    assert "--limit" in result.stderr.splitlines()[-1] or "matches no host" in result.stderr


@pytest.mark.parametrize("program", ["pyinfra", "ort-gpu"])
def test_an_inventory_that_cannot_be_read(fleet, program):
    inventory = "fleet/inventories/fleet.py"
    (fleet.parent / inventory).write_text("here = [")
    words = (inventory, FUNCTION) if program == "pyinfra" else ("rollout", inventory)
    assert run(fleet, program, *words).returncode
    assert not passed(fleet)


def test_another_command_leaves_the_report(fleet):
    (fleet.parent / "config.py").write_text((Path(__file__).parents[2] / "config.py").read_text())
    words = ("fleet/inventories/fleet.py", "exec", "--data", "ort_report=fleet/report.json")
    assert run(fleet, "pyinfra", "-y", *words, "--", "true").returncode == 0
    assert passed(fleet)


def test_a_file_of_the_user_with_hosts_is_not_overwritten(fleet):
    mine = json.dumps({"hosts": ["gpu-1"]})
    (fleet / "report.json").write_text(mine)
    result = run(fleet, "pyinfra", "fleet/inventories/fleet.py", FUNCTION, "--dry")
    assert (result.returncode, (fleet / "report.json").read_text()) == (1, mine)
    assert "is not a report" in result.stderr


def test_the_group_data_of_another_fleet_is_refused(fleet):
    (fleet.parent / "group_data").mkdir()
    (fleet.parent / "group_data/fleet.py").write_text("ort_version = '1.18.1'")
    result = run(fleet, "ort-gpu", "status", "fleet/inventories/fleet.py")
    assert result.returncode == 2
    assert "has also read" in " ".join(result.stderr.split())
