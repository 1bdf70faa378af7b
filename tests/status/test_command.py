"""The command's refusals. tests/lab/cli/test_status.py runs it on hosts."""

import subprocess
import sys
from pathlib import Path

import pytest

INVENTORY = "hosts = ['@local']\n"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent.py", "--html", "old.html"], "there is no file absent.py"),
        (["inventory.py", "--html", "absent/page.html"], "there is no folder absent"),
        (["inventory.py", "--html", "./inventory.py"], "is the inventory"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(tmp_path, arguments, said):
    files = {"inventory.py": INVENTORY, "old.html": "an earlier report"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command = [Path(sys.executable).with_name("ort-gpu"), "status", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert said in result.stderr
    assert {name: (tmp_path / name).read_text() for name in files} == files
