"""The README's commands, as a newcomer without root types them on a new machine."""

import subprocess

import pytest

from lab.lab import CHECKOUT
from tests.lab.stacks import manifest
from tests.manual import example

pytestmark = [pytest.mark.slow, pytest.mark.network]

CURRENT = "/home/plain/.local/share/ort-gpu/default/current"


def test_the_quick_start_the_application_and_the_tests(lab, host):
    quick_start = example("quick-start")
    tests = example("run-the-tests")
    archive = subprocess.run(["git", "archive", "HEAD"], cwd=CHECKOUT, capture_output=True).stdout
    host.write("/srv/clone.tar", archive)
    host.run("apt-get update && apt-get install -y python3-venv")
    host.run("mkdir clone && tar -xf /srv/clone.tar -C clone", user="plain")

    def typed(command):
        return host.run(f"cd clone && {{ {command}\n}} 2>&1", user="plain", timeout=3600).stdout

    assert "default  staged" in typed(quick_start)

    host.write("/srv/transcriber/pyproject.toml", example("application-pyproject"))
    host.write("/srv/transcriber/selftest.py", "import faster_whisper")
    settings = example("application-settings")
    host.write("/home/plain/clone/group_data/this_machine.py", settings, user="plain")
    assert "new, generation 2" in typed(quick_start)
    assert manifest(host, CURRENT)["cuda"]["version"].startswith("12.")

    assert " passed" in typed(tests)
