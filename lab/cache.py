"""Folders that are built once per machine, keyed by their recipe, and shared between runs."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path


class LabError(Exception):
    """The lab itself failed, as opposed to the code under test."""


def root() -> Path:
    """Return the lab's cache folder, and create it if needed."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(base) / "pyinfra-ort-gpu-lab"
    # Images hold setuid programs and accounts with sudo, so other users stay out.
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def cached(name: str, recipe: object, build: Callable[[Path], object]) -> Path:
    """Return the folder that `build` fills, building it if no process has yet.

    `repr(recipe)` must cover all that affects the result. Treat the folder as read-only.
    """
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    final = root() / f"{name}-{key}"
    if final.exists():
        return final
    final.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{final}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not final.exists():
            partial = Path(f"{final}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(final)
    return final


def link_or_copy(source: Path, target: Path) -> None:
    """Hard-link a file, or copy it where a link is not possible."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def tool(*args: object, **options) -> str:
    """Run a program of this machine and return its output, which a failure shows in full."""
    command = [str(arg) for arg in args]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if done.returncode:
        raise LabError(f"{' '.join(command)} exited {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout
