"""What `ort-gpu doctor` asks of a host. It observes and changes nothing; the controller judges."""

import os
import pwd
import shutil
from typing import List, Optional, cast

from ...model.records import ManifestRecord
from ..agent import files, process
from ..checks.protocol import Outcome
from ..checks.verify import verify_generation, verify_python
from . import libraries, packages, protocol
from .journal import Journal
from .trust import unsafe_part

# Python, the driver and ONNX Runtime would each leave files in the home folder or beside their own.
NO_TRACE = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "CUDA_CACHE_DISABLE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
# The probe's own program comes last on the command line. It reports a failed import better.
_AFTER_PRELUDE = "import sys\ntry: {}\nexcept Exception as e: print(repr(e))\nexec(sys.argv[-1])"


@protocol.LOOK.served_by
def look(job: protocol.Look) -> List[protocol.Seen]:
    os.environ.update(NO_TRACE)
    return [_look(name, job) for name in job["pythons"]]


@protocol.TRY.served_by
def verify(trial: protocol.Trial) -> Outcome:
    os.environ.update(NO_TRACE)
    if not trial["subject"]:
        return verify_generation(_generation(trial["python"]), trial["verify"])
    prelude = ["-c", _AFTER_PRELUDE.format(trial["prelude"])] if trial["prelude"] else []
    return verify_python([trial["python"], "-B", *prelude], trial["verify"], trial["subject"])


def _generation(python: str) -> str:
    return os.path.realpath(os.path.join(os.path.dirname(python), ".."))


def _look(name: str, job: protocol.Look) -> protocol.Seen:
    python = _find(name)
    if not python:
        return {"python": name, "absent": True}
    seen, named = protocol.Seen(python=python), {}
    manifest = files.read_json(os.path.join(_generation(python), "manifest.json"))
    if isinstance(manifest, dict) and {"format", "stack"} <= set(manifest):
        seen["manifest"], named = cast(ManifestRecord, manifest), manifest.get("libraries", {})
    unsafe = unsafe_part(python, list(named.values()))
    if unsafe:
        return {**seen, "unsafe": unsafe, "owner": _owner(unsafe)}
    events, result = process.run_task(
        [python, "-B"], protocol.LOOK_INSIDE, job["folders"], job["patience"]
    )
    for event in events:
        if "seen" in event:
            seen["inside"] = cast(protocol.Inside, event["seen"])
    if "inside" in seen:
        _add_packages(seen)
    return {**seen, "log": result.output[-20000:], "hung": result.status is None}


def _add_packages(seen: protocol.Seen) -> None:
    """Read the packages. A stack's binaries were read by its plan, and its hashes are verified."""
    inside = seen["inside"]
    seen["distributions"] = packages.distributions(inside["sites"], "manifest" not in seen)
    seen["unfinished"] = os.path.exists(Journal(inside["prefix"]).work)
    for code in filter(None, (each["code"] for each in seen["distributions"])):
        libraries.add_folders(inside["search"]["folders"], code["folders"])


def _find(name: str) -> Optional[str]:
    """Find an interpreter. Links are not followed, as they lead out of a virtual environment."""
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
