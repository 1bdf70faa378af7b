"""Records which files a build reads, since a setup.py may pack any file on the controller."""

import os
from pathlib import Path

# Every Python of the build runs this at its start.
_HOOK = """
import os, sys

log = os.open(os.path.join(os.path.dirname(__file__), "paths"), os.O_WRONLY | os.O_APPEND)
ignored = (sys.prefix + "/", sys.base_prefix + "/lib/", "/dev/", "/proc/", "/sys/")

def record(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
        try:
            path = os.path.join(os.getcwd(), os.fsdecode(arguments[0] or "."))
            if not path.startswith(ignored):
                os.write(log, os.fsencode(path) + b"\\0")
        except OSError:
            pass

sys.addaudithook(record)
"""


def recording(log: Path) -> dict[str, str]:
    """Return the environment variables with which a build records its reads in the folder `log`."""
    (log / "sitecustomize.py").write_text(_HOOK, "utf-8")
    (log / "paths").touch()
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(log), os.getenv("PYTHONPATH")]))}


def paths_read(log: Path, outside: Path) -> list[str]:
    """List the files that a build has opened and the folders that it has listed outside one."""
    names = map(os.fsdecode, filter(None, (log / "paths").read_bytes().split(b"\0")))
    paths = map(Path, map(os.path.abspath, set(names)))
    return sorted({str(p) for p in paths if {outside, log}.isdisjoint([p, *p.parents])})
