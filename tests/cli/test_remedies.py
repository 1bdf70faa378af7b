"""Remedies, as they are worded for a project on this machine."""

import pytest

from pyinfra_ort_gpu.cli.remedies import for_project
from pyinfra_ort_gpu.model.findings import FindingError, error


@pytest.mark.parametrize(
    ("in_fleet", "in_project"),
    [
        ("Run `ort-gpu lock INVENTORY` again.", "Run `ort-gpu lock` again."),
        ("Give it with an INVENTORY.", "Give it with an INVENTORY."),
    ],
)
def test_only_a_command_loses_its_inventory(in_fleet, in_project):
    reworded = for_project(FindingError(error("bad-setting", "It is wrong.", in_fleet)))
    assert reworded.findings[0].remedy == in_project
