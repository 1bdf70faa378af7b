"""What `ort-gpu doctor` asks of a host. It observes and changes nothing; the controller judges."""

import os
import pwd
import shutil
from typing import List, Optional

from .. import files, process
from ..channel import Json
from ..verify import verify_python
from .trust import unsafe_part

# Python, the driver and ONNX Runtime would each leave files in the home folder or beside their own.
_NO_TRACE = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "CUDA_CACHE_DISABLE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
# The probe's own program comes last on the command line. It reports a failed import better.
_AFTER_PRELUDE = "import sys\ntry: {}\nexcept Exception as e: print(repr(e))\nexec(sys.argv[-1])"


def look(job: Json) -> List[Json]:
    os.environ.update(_NO_TRACE)
    return [_look(name, job) for name in job["pythons"]]


def verify(job: Json) -> List[Json]:
    """A `prelude` is what the application does before it makes a session."""
    os.environ.update(_NO_TRACE)
    outcomes = []
    for each in job["environments"]:
        python = [each["python"], "-B"]
        if each["prelude"]:
            python += ["-c", _AFTER_PRELUDE.format(each["prelude"])]
        outcomes.append(verify_python(python, each))
    return outcomes


def _look(name: str, job: Json) -> Json:
    python = _find(name)
    if not python:
        return {"python": name, "absent": True}
    manifest = files.read_json(os.path.join(os.path.dirname(python), "..", "manifest.json"))
    if not isinstance(manifest, dict) or not {"format", "stack"} <= set(manifest):
        manifest = None
    seen = {"python": python, "manifest": manifest}
    unsafe = unsafe_part(python, list((manifest or {}).get("libraries", {}).values()))
    if unsafe:
        return dict(seen, unsafe=unsafe, owner=_owner(unsafe))

    task = {"task": "examine.inside.observe", "folders": job["folders"]}
    try:
        events, result = process.run_task([python, "-B"], task, job["patience"])
    except OSError as fault:  # such as a program for another architecture
        return dict(seen, log=str(fault))
    for event in events:
        seen.update(event.get("seen", {}))
    return dict(seen, log=result.output[-20000:], hung=result.status is None)


def _find(name: str) -> Optional[str]:
    """Links stay as they are: behind a virtual environment's link is another environment."""
    if "/" not in name:
        return shutil.which(name)
    path = os.path.normpath(os.path.join(os.path.expanduser("~"), os.path.expanduser(name)))
    if os.path.isdir(path):
        path = os.path.join(path, "bin", "python")
    return shutil.which(path)


def _owner(path: str) -> str:
    uid = os.lstat(path).st_uid
    try:
        return pwd.getpwuid(uid).pw_name if uid else "nobody"
    except KeyError:
        return "#{}".format(uid)
