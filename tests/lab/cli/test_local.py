"""The verbs of `ort-gpu` in a project's folder, with real wheels of ONNX Runtime and no GPU."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.stacks import INFER, RELEASES, settings

ORT_GPU = Path(sys.executable).with_name("ort-gpu")


class Project:
    """A folder of scripts. Its config.py and json.py must mean nothing to the tool."""

    def __init__(self, folder, prefix, wheels):
        self.folder = folder
        self.table = f'[tool.ort-gpu]\nprefix = "{prefix}"\nindex-url = "{wheels}"\n'
        self.table += 'check = "python scripts/infer.py"\nassume = { driver = "580.65.06" }\n'
        (folder / "scripts").mkdir(parents=True)
        (folder / "scripts/infer.py").write_text(INFER)
        for name in ("config.py", "json.py"):
            (folder / name).write_text("raise SystemExit('the project ran')")
        self.pin("1.26.0")

    def pin(self, release):
        (self.folder / "pyproject.toml").write_text(f'{self.table}version = "{release}"\n')

    def __call__(self, *words, status=0, inside=".", typed=""):
        options = {"cwd": self.folder / inside, "input": typed, "text": True}
        result = subprocess.run([ORT_GPU, *words], capture_output=True, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout if status == 0 else result.stdout + result.stderr


@pytest.fixture
def project(lab, tmp_path):
    wheels = lab.wheels.wheelhouse(*RELEASES)
    return lambda name: Project(tmp_path / name, tmp_path / "prefix", wheels)


def test_from_nothing_to_a_running_program_and_back(project):
    app, namesake = project("one/my app"), project("two/my app")
    files = sorted(app.folder.rglob("*"))
    assert "Run `ort-gpu deploy`" in app("run", "python", status=1)
    assert "Add -y" in app("deploy", status=1)
    assert "no GPU here" in app("deploy", inside="scripts", typed="y\n")
    assert app("run", "infer.py", inside="scripts") == "1.26.0\n"
    assert sorted(app.folder.rglob("*")) == files

    assert app("run", "echo", "--help", "--", "", "a  b") == "--help --  a  b\n"
    app("run", "sh", "-c", "exit 7", status=7)
    app("run", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    app("run", "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)
    ends = pty.openpty()
    subprocess.run([ORT_GPU, "run", "test", "-t", "0"], cwd=app.folder, stdin=ends[1], check=True)
    for end in ends:
        os.close(end)

    other = namesake("status", status=1)
    assert ("Run `ort-gpu deploy`" in other, "staged" in other) == (True, False)
    assert "absent" in namesake("remove", "-y")
    assert "removed" in app("remove", "-y")
    app("run", "python", status=1)


@pytest.mark.slow
def test_an_upgrade_a_rollback_and_a_lock_that_fits_another_checkout(project):
    app, checkout = project("app"), project("checkout")
    app("deploy", "-y")
    app.pin("1.32.0")
    assert "planned" in app("deploy", "--dry")
    assert "install ORT 1.32.0" in app("plan")
    app("deploy", "-y")
    assert "rolled back to generation 1" in app("rollback", "-y", "--to", "1")
    app("deploy", "-y")
    assert app("run", "scripts/infer.py") == "1.26.0\n"
    app("deploy", "-y", "--retry")
    assert app("run", "scripts/infer.py") == "1.32.0\n"
    assert "staged" in app("verify")
    assert "rollback from generation 2 to 1" in app("history")

    app("lock")
    (app.folder / "locks").rename(checkout.folder / "locks")
    assert "lock-stale" in checkout("plan", status=1)
    checkout.pin("1.32.0")
    assert "pylock.default-" in checkout("plan")


@pytest.mark.slow
def test_with_an_inventory_the_verbs_act_on_its_hosts(lab, serving, index, tmp_path):
    report = tmp_path / "report.json"
    inventory = lab.inventory(serving, settings(index, report=str(report)))
    subprocess.run([ORT_GPU, "remove", "-y", inventory], cwd=tmp_path, check=True)
    assert json.loads(report.read_text())["hosts"][0]["stacks"][0]["status"] == "removed"
    serving.run("test ! -e /opt/ort-gpu/default")
