"""Adds the C library and its headers to a built wheel, so that one file is the whole build."""

import base64
import glob
import hashlib
import os
import zipfile
from typing import Dict

from ..agent.channel import TaskError
from ..stack.c_api import public_header


def finish(release: str, source: str, folder: str) -> str:
    """Copy the wheel from the build's output `release` into `folder`, and return its path."""
    wheels = glob.glob(os.path.join(glob.escape(release), "dist", "onnxruntime_gpu-*.whl"))
    if not wheels:
        message = "The build succeeded, but left no onnxruntime_gpu wheel in {}/dist."
        raise TaskError("build-failed", message.format(release), "Check ort_build_options.")
    built = max(wheels, key=os.path.getmtime)
    target = os.path.join(folder, os.path.basename(built))
    with zipfile.ZipFile(built) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        names = old.namelist()
        record = next(name for name in names if name.endswith(".dist-info/RECORD"))
        rows = old.read(record).decode().splitlines()
        for member in old.infolist():
            if member.filename != record:
                new.writestr(member, old.read(member))
        for name, path in sorted(_additions(release, source).items()):
            if name not in names:
                with open(path, "rb") as stream:
                    data = stream.read()
                new.writestr(_member(name), data, zipfile.ZIP_DEFLATED)
                digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
                rows.append("{},sha256={},{}".format(name, digest.decode(), len(data)))
        new.writestr(_member(record), "\n".join(rows) + "\n")
    return target


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o100644 << 16
    return member


def _additions(release: str, source: str) -> Dict[str, str]:
    """Map the names that the C library and its headers get in the wheel to their paths."""
    found = {
        "onnxruntime/capi/" + os.path.basename(path): path
        for path in glob.glob(os.path.join(glob.escape(release), "libonnxruntime.so.*"))
        if not os.path.islink(path)
    }
    for path in glob.glob(
        os.path.join(glob.escape(source), "include", "**", "*.h"), recursive=True
    ):
        name = public_header(os.path.relpath(path, source))
        if name:
            found["onnxruntime/include/" + name] = path
    return found
