"""Commands leave a container running or stopped as they found it, and save no image."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# Knows one running and one stopped container, and takes any other name for an image.
DOCKER = """#!/bin/sh
case "$1 $2 $3" in
"container inspect running") echo '[{"State": {"Running": true}}]' ;;
"container inspect stopped") echo '[{"State": {"Running": false}}]' ;;
"container inspect "*) exit 1 ;;
exec*) shift 3; exec "$@" ;;
*) echo "$1 $2 $3" >>calls; echo 0123456789abcdef0123 ;;
esac
"""


def run_on(tmp_path, name, *words):
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    (tmp_path / "calls").touch()
    program = Path(sys.executable).with_name("ort-gpu")
    return subprocess.run(
        [program, *words, f"@docker/{name}", "--data", f"ort_prefix={tmp_path}/prefix"],
        cwd=tmp_path,
        env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("command", "name", "calls"),
    [
        ("status", "running", []),
        ("plan", "stopped", ["container start stopped", "stop stopped"]),
        ("doctor", "image", ["run -d image", "rm -f 0123456789abcdef0123"]),
    ],
)
def test_nothing_is_committed_and_only_what_was_made_is_removed(tmp_path, command, name, calls):
    result = run_on(tmp_path, name, command)
    assert f"@docker/{name}" in result.stdout
    assert "unreachable" not in result.stdout
    assert [line.strip() for line in (tmp_path / "calls").read_text().splitlines()] == calls


@pytest.mark.parametrize(("name", "status"), [("image", 2), ("stopped", 0)])
def test_a_change_that_would_be_deleted_with_its_container_is_refused(tmp_path, name, status):
    result = run_on(tmp_path, name, "remove", "-y")
    assert (result.returncode, "names an image" in result.stdout) == (status, bool(status))
