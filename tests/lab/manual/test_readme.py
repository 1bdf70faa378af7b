"""The README's commands, as a newcomer without root types them on a new machine."""

import os
import shlex
import subprocess

import pytest

from lab.lab import CHECKOUT
from lab.machine import CA_BUNDLE
from tests.manual import example

pytestmark = [pytest.mark.slow, pytest.mark.network]

READS_AUDIO = """
import io, wave, faster_whisper
sound = io.BytesIO()
with wave.open(sound, "wb") as file:
    file.setparams((1, 2, 16000, 0, "NONE", ""))
    file.writeframes(bytes(32000))
sound.seek(0)
assert len(faster_whisper.decode_audio(sound)) == 16000
"""


@pytest.fixture
def typed(host):
    """Types a command as a plain user, on a host that has git and uv, and the tool's repository."""
    archive = subprocess.run(["git", "archive", "HEAD"], cwd=CHECKOUT, capture_output=True).stdout
    host.write("/srv/clone.tar", archive)
    host.run("apt-get update && apt-get install -y --no-install-recommends git pipx")
    # The model's hub may be reached through a mirror.
    variables = {name: value for name, value in os.environ.items() if name.startswith("HF_")}
    variables |= {"TOOL": "git+file:///home/plain/clone", "SSL_CERT_FILE": CA_BUNDLE}
    exports = "export PATH=~/.local/bin:$PATH " + shlex.join(map("=".join, variables.items()))

    def run(folder, command):
        script = f"{exports}; set -e; cd {folder}; {{ {command}\n}} 2>&1"
        return host.run(script, user="plain", timeout=3600).stdout

    run("~", "pipx install uv; mkdir clone; tar -xf /srv/clone.tar -C clone")
    run("clone", "git init; git add -A; git -c user.name=A -c user.email=a@b commit -qm A")
    return run


def test_two_commands_lead_from_the_examples_folder_to_its_program(typed):
    output = typed("clone/examples/embedder", example("quick-start"))
    assert ("staged" in output, "Similarity" in output.splitlines()[-1]) == (True, True)
    assert typed("clone", "git status --short --ignored") == ""
    url = "git+file://localhost/home/plain/clone"  # pipx takes no URL without a host
    by_pipx = f"pipx run --spec {url} ort-gpu run embedder-selftest"
    assert "Similarity" in typed("clone/examples/embedder/src", by_pipx)


def test_the_application_and_the_tests(host, typed):
    host.write("/srv/transcriber/pyproject.toml", example("application-pyproject"))
    host.write("/srv/transcriber/selftest.py", READS_AUDIO)
    assert "CUDA 12." in typed("/srv/transcriber", example("quick-start").splitlines()[0])
    assert " passed" in typed("clone", example("run-the-tests"))
