"""Asks git about a project's folder on the controller."""

import os
import subprocess
from pathlib import Path

# In a git hook, these variables would lead to the repository of the hook.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def git_output(folder: Path, *arguments: str) -> str:
    """Return what git prints, or nothing if it is missing or fails."""
    variables = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, env=variables, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode("utf-8", "replace").strip() if done.returncode == 0 else ""
