"""Tries a stack's Python before anything large is sent or installed for it."""

import os
from typing import List, NamedTuple, Optional

from ..agent import process
from ..agent.channel import TaskError
from . import protocol
from .access import linked_libraries, package_of
from .managers.registry import manager_for
from .packages import upgrade
from .record import opened

_MARK = "@@broken "
# Installers and ONNX Runtime's verification need these. A Python that was built without one of the
# last two can serve, but one whose module does not load is damaged.
_TRY = """
import importlib.util, sys
for name in ("zlib", "_ctypes", "_ssl", "pyexpat"):
    spec = importlib.util.find_spec(name)
    try:
        if spec or name in ("zlib", "_ctypes"):
            __import__(name)
    except ImportError as error:
        path = spec.origin if spec and spec.has_location else ""
        print(sys.argv[1] + name, path, error, sep="\\n")
        break
"""


class BrokenModule(NamedTuple):
    name: str
    path: str  # empty if the module has no file
    error: str


@protocol.TRY_PYTHON.served_by
def try_python(job: protocol.PythonRequest) -> List[str]:
    """Fail unless the Python starts and can import its own modules. Return notes of any repair."""
    python = job["python"]
    notes = []
    broken = find_broken_module(python)
    if broken and broken.name == "pyexpat" and broken.path and job["repair"]:
        notes = _upgrade_expat(job, broken.path)
        broken = find_broken_module(python)
    if not broken:
        return notes
    message = "{} cannot import its own module {}: {}".format(python, broken.name, broken.error)
    remedy = "Reinstall that Python, or choose another in ort_python."
    if broken.path:
        remedy = "Update the host's libraries, or choose another Python in ort_python."
    raise TaskError("python-unavailable", message, remedy)


def find_broken_module(python: str) -> Optional[BrokenModule]:
    """Return the first needed module that a Python cannot import. Fail if it does not start."""
    result = process.run([python, "-I", "-S", "-B", "-c", _TRY, _MARK], 120)
    if result.status != 0:
        message = "{} does not start: {}".format(python, result.output.strip()[-500:])
        remedy = "Reinstall that Python, or choose another in ort_python."
        raise TaskError("python-unavailable", message, remedy)
    report = result.output.partition(_MARK)[2].strip()
    return BrokenModule(*report.split("\n", 2)) if report else None


def _upgrade_expat(job: protocol.PythonRequest, module: str) -> List[str]:
    """Upgrade expat. RHEL's later Pythons need a newer one than their packages ask for."""
    paths = [p for p in linked_libraries(module) if os.path.basename(p).startswith("libexpat.")]
    with opened(job) as record:
        manager = manager_for(job, record)
        name = package_of(manager, paths[0]) if paths else None
        done = upgrade(manager, name) if name else []
    return ["upgraded {}, as {} needs".format(", ".join(done), job["python"])] if done else []
