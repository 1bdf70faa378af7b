"""Gives a generation `bin/ort-verify`, and the checks that it runs."""

import contextlib
import glob
import json
import os
from shlex import quote
from typing import List, Optional, cast

from ...model.fingerprint import Fingerprint
from ...model.records import ManifestRecord
from ..agent import channel, files
from ..agent.channel import packed_code
from ..checks.protocol import Checks, GpuRecord
from ..stack import model_files
from ..stack.generations import stacks_in

ORT_VERIFY = "onhost.watch.command"  # the module that the program runs
_CHECKS = "checks.json"
_PRIVATE = "checks.private.json"  # has `ort_check`, which may hold a password

# The stack's own launcher is not used, since it is among the things that may be broken.
_PROGRAM = r"""#!/bin/sh
# Verifies this stack, with no controller and no network. Each deploy keeps this file up to date.
export LC_ALL=C.UTF-8
for python in {} /usr/bin/python3 /usr/libexec/platform-python; do
    [ -x "$python" ] && [ -s "$python" ] && exec "$python" -I -S -B -c \
        'import sys; exec(open(sys.argv[1], "rb").read().partition(b"\nexit 1\n")[2])' \
        "$0" {} "$@"
done
echo 'ort-verify: the stack has lost its Python. deploys/ort_gpu.py repairs it.' >&2
exit 1
{}
run({!r}, {!r}, "main")
"""


def save_for_ort_verify(
    generation: str, manifest: ManifestRecord, checks: Checks, passed: bool
) -> None:
    """Write a generation's `bin/ort-verify`, and save its checks if the request says so.

    Any other generation of the stack that has no saved checks gets the built-in ones, since a
    failed `ort_health` may make it current.
    """
    _write_program(generation, manifest["python"]["path"])
    if passed and checks["standing"]["save"] == "passed":
        _save(generation, checks)
    general = str(Fingerprint.parse(checks["circumstances"]).without_user_checks())
    for watch in glob.glob(os.path.join(glob.escape(os.path.dirname(generation)), "*", "watch")):
        other = os.path.dirname(watch)
        has_checks = any(os.path.exists(os.path.join(other, n)) for n in (_CHECKS, _PRIVATE))
        if other != generation and not has_checks:
            _write_program(other, manifest["python"]["path"])
            _save(other, {**checks, "models": [], "command": None, "circumstances": general})
    _protect(generation, checks)


def _protect(generation: str, checks: Checks) -> None:
    """Make private models, checks and packages unreadable to other users, and the rest readable."""
    prefix = os.path.dirname(os.path.dirname(os.path.dirname(generation)))
    generations = [
        stack.generation(number) for stack in stacks_in(prefix) for number in stack.numbers()
    ]
    for each in generations:
        with contextlib.suppress(OSError):  # one that is damaged must not expose the others
            _protect_old_checks(prefix, each)
    model_files.close_packages(prefix)
    model_files.set_modes(prefix, checks["models"], checks["standing"]["private"])
    for each in generations:
        with contextlib.suppress(OSError):
            saved = files.read_record(os.path.join(each, _CHECKS))
            if saved:
                model_files.keep_assembled(each, saved["models"])


def _protect_old_checks(prefix: str, generation: str) -> None:
    """Save again the checks of release 0.1, which every user could read.

    It did not note which models were private. So all are closed, until a deploy names them again.
    """
    saved = files.read_json(os.path.join(generation, _PRIVATE))
    saved = saved or files.read_json(os.path.join(generation, _CHECKS))
    if not isinstance(saved, dict) or "standing" not in saved or "private" in saved["standing"]:
        return
    private = [path for model in saved["models"] for path in model_files.paths_of(model)]
    model_files.set_modes(prefix, saved["models"], private)
    saved["standing"]["private"] = private
    # Its old program would fail for a user who cannot read a model.
    _write_program(generation, os.path.realpath(os.path.join(generation, "bin", ".python")))
    _write_checks(generation, cast(Checks, saved))


def saved_checks(generation: str) -> Optional[Checks]:
    """Return as much of a generation's checks as this user may read, or None if they are lost."""
    private, public = (files.read_json(os.path.join(generation, n)) for n in (_PRIVATE, _CHECKS))
    checks: Checks = private or public
    if not isinstance(checks, dict) or "standing" not in checks:
        return None
    path = os.path.join(generation, _PRIVATE)
    forbidden = os.path.exists(path) and not os.access(path, os.R_OK)
    return None if checks["partial"] and not forbidden else checks


def expect_gpus(generation: str, gpus: List[GpuRecord]) -> None:
    """Add GPUs to the saved checks of a staged stack, so that losing them is a failure."""
    for name, mode in ((_CHECKS, 0o644), (_PRIVATE, 0o600)):
        path = os.path.join(generation, name)
        saved = files.read_json(path)
        if saved and gpus and not saved["gpus"]:
            files.write(path, json.dumps({**saved, "gpus": gpus}, indent=1) + "\n", mode)


def _write_program(generation: str, python: str) -> None:
    folder = os.path.dirname(os.path.dirname(generation))
    boot = channel.source("onhost.agent.boot")
    code = packed_code(ORT_VERIFY)
    text = _PROGRAM.format(quote(python), quote(folder), boot, code, ORT_VERIFY)
    files.update(os.path.join(generation, "bin", "ort-verify"), text, 0o755)


def _save(generation: str, checks: Checks) -> None:
    """Save checks in the form in which `ort-verify` runs them: with hashes compared."""
    saved = json.loads(json.dumps(checks))
    saved["content"] = True
    saved["standing"]["save"] = "never"
    saved["circumstances"] = str(Fingerprint.parse(checks["circumstances"]).without_host())
    for model in saved["models"]:
        model["path"] = os.path.expanduser(model["path"])
    _write_checks(generation, saved)


def _write_checks(generation: str, checks: Checks) -> None:
    """Write checks.json for all users, and a private file if there is an `ort_check`."""
    complete = {**checks, "partial": False}
    public = {**checks, "command": None, "partial": bool(checks["command"])}
    private = os.path.join(generation, _PRIVATE)
    if checks["command"]:
        files.update(private, json.dumps(complete, indent=1) + "\n", 0o600)
    files.update(os.path.join(generation, _CHECKS), json.dumps(public, indent=1) + "\n")
    if not checks["command"]:
        files.remove(private)
