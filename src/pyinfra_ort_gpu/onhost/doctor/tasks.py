"""The read-only tasks of `ort-gpu doctor`. They collect facts, and the controller judges them."""

import os
import pwd
import shutil
from typing import List, Optional, cast

from ...model.records import ManifestRecord
from ..agent import files, process
from ..checks.protocol import Outcome
from ..checks.verify import verify_generation, verify_python
from ..stack import saved
from ..stack.generations import Stack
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


@protocol.INSPECT.served_by
def inspect(job: protocol.InspectRequest) -> List[protocol.InspectResult]:
    """Describe each of the requested interpreters, with its packages and its libraries."""
    os.environ.update(NO_TRACE)
    return [_inspect(name, job) for name in job["pythons"]]


@protocol.TRY.served_by
def verify(trial: protocol.TrialRequest) -> Outcome:
    """Run the verification with one interpreter. No verdict is recorded on the host."""
    os.environ.update(NO_TRACE)
    if trial["saved"]:
        return _verify_as_saved(trial)
    if not trial["subject"]:
        return verify_generation(_generation(trial["python"]), trial["verify"])
    prelude = ["-c", _AFTER_PRELUDE.format(trial["prelude"])] if trial["prelude"] else []
    return verify_python([trial["python"], "-B", *prelude], trial["verify"], trial["subject"])


def _verify_as_saved(trial: protocol.TrialRequest) -> Outcome:
    """Run the checks that a stack's generation has saved, as the stack's account."""
    generation = _generation(trial["python"])
    stack = Stack(*os.path.split(os.path.dirname(os.path.dirname(generation))))
    checks = saved.resolved(stack, trial)
    checks["circumstances"] = ""
    del checks["standing"]
    outcome = verify_generation(generation, checks)
    saved.add_left_out(stack, trial, outcome)
    return outcome


def _generation(python: str) -> str:
    return os.path.realpath(os.path.join(os.path.dirname(python), ".."))


def _inspect(name: str, job: protocol.InspectRequest) -> protocol.InspectResult:
    python = _find(name)
    if not python:
        return {"python": name, "absent": True}
    seen = protocol.InspectResult(python=python)
    stack_libraries = {}
    manifest = files.read_json(os.path.join(_generation(python), "manifest.json"))
    if isinstance(manifest, dict) and {"format", "stack"} <= set(manifest):
        seen["manifest"] = cast(ManifestRecord, manifest)
        stack_libraries = manifest.get("libraries", {})
    unsafe = unsafe_part(python, list(stack_libraries.values()))
    if unsafe:
        return {**seen, "unsafe": unsafe, "owner": _owner(unsafe)}
    events, result = process.run_task(
        [python, "-B"], protocol.INSPECT_INSIDE, job["folders"], job["timeout"]
    )
    for event in events:
        if "seen" in event:
            seen["inside"] = cast(protocol.InterpreterRecord, event["seen"])
    if "inside" in seen:
        _add_packages(seen)
    return {**seen, "log": result.output[-20000:], "hung": result.status is None}


def _add_packages(seen: protocol.InspectResult) -> None:
    """Add the installed packages to an interpreter's description.

    For a stack, GPU code and hashes are skipped, since its plan and its verification cover them.
    """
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
    """Name a user to run as in place of root: the file's owner, or "nobody" if that is root."""
    uid = os.lstat(path).st_uid
    try:
        return pwd.getpwuid(uid).pw_name if uid else "nobody"
    except KeyError:
        return "#{}".format(uid)
