"""The files that load `session_hook` when a Python starts: in a generation, and in any other."""

import os
from typing import Dict

from ..agent import channel, files

OBSERVING = "_ORT_GPU_OBSERVING"  # a variable that names the observer's folder
EVENTS = "events"  # the file in that folder to which observed programs append
# The second is not "_ort_gpu_*.pth", which are the hooks that doctor adds to an environment.
HOOK_FILES = ("_ort_gpu_strict.py", "_ort_gpu-sessions.pth")

# Python runs each line of a .pth file that starts with "import", also under `python -I`.
# The observer's code comes from its folder, so that it is never older than what reads its events.
_OBSERVE = (
    "import os, sys; {variable!r} in os.environ and '_ort_gpu_observer' not in sys.modules"
    " and os.path.isdir(os.environ[{variable!r}]) and ("
    "sys.path.insert(0, os.environ[{variable!r}]),"
    " __import__('_ort_gpu_observer').start_reporting(os.path.join(sys.path.pop(0), {events!r})))\n"
)
_STRICT = (
    "import os, sys; (os.environ.get('ORT_GPU_STRICT') or {default!r}) != '0'"
    " and '_ort_gpu_strict' not in sys.modules and __import__('_ort_gpu_strict').start_strict()\n"
)


def generation_files(strict: bool) -> Dict[str, str]:
    """Return the text of each file that a generation needs in its site-packages, by name.

    `strict` is the stack's `ort_strict`. When that is off and nobody observes, a program pays for
    two looks at its environment, and imports nothing.
    """
    lines = _OBSERVE.format(variable=OBSERVING, events=EVENTS)
    lines += _STRICT.format(default="1" if strict else "0")
    module, startup_file = HOOK_FILES
    return {module: channel.source("onhost.checks.session_hook"), startup_file: lines}


def add_hooks(site: str, strict: bool) -> None:
    """Write a generation's files into its site-packages folder."""
    for name, text in generation_files(strict).items():
        files.write(os.path.join(site, name), text)


def has_hooks(site: str) -> bool:
    """Say whether a site-packages folder has those files. Release 0.1 did not write them."""
    return os.path.exists(os.path.join(site, HOOK_FILES[-1]))


def observer_files() -> Dict[str, str]:
    """Return the text of each file that the observer's folder needs, by name."""
    return {
        "_ort_gpu_observer.py": channel.source("onhost.checks.session_hook"),
        "sitecustomize.py": channel.source("onhost.checks.site_hook"),
    }


def observer_variables(folder: str) -> Dict[str, str]:
    """Return the variables with which Python programs report to the observer's folder."""
    search_path = filter(None, [folder, os.environ.get("PYTHONPATH")])
    return {OBSERVING: folder, "PYTHONPATH": os.pathsep.join(search_path)}
