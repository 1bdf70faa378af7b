"""Adjusts packages' metadata, so that installers do not miss what a stack leaves out on purpose.

Without this, `uv pip check` would miss the CPU `onnxruntime` and NVIDIA's wheels, and the next `pip
install` would put them over the GPU wheel and beside the host's CUDA.
"""

import base64
import glob
import os
import re

from ...model.records import ALIAS, PlannedManifest
from ..agent import files
from .generations import site_packages

_NVIDIA_REQUIREMENT = re.compile(r"^Requires-Dist: *((?:nvidia|cuda)[-_][\w.-]+).*\n", re.M | re.I)


def reconcile(generation: str, manifest: PlannedManifest) -> None:
    """Register the GPU wheel as `onnxruntime`, and drop requirements that the host's CUDA meets."""
    site = site_packages(generation)
    write_alias(site, manifest["ort"]["version"])
    if manifest["cuda"]["source"] != "wheels":
        installed = {package["name"] for package in manifest["packages"]}
        for path in glob.glob(os.path.join(glob.escape(site), "*.dist-info", "METADATA")):
            text = files.read_text(path) or ""
            kept = _NVIDIA_REQUIREMENT.sub(
                lambda line: line.group(0) if normal(line.group(1)) in installed else "", text
            )
            if kept != text:
                _rewrite(path, kept)


def write_alias(site: str, version: str) -> None:
    """Have installers take the GPU wheel for the CPU `onnxruntime` that packages require."""
    alias = "{}{}.dist-info".format(ALIAS, version)
    os.mkdir(os.path.join(site, alias))
    texts = {
        "METADATA": "Metadata-Version: 2.1\nName: onnxruntime\nVersion: {}\n"
        "Summary: onnxruntime-gpu provides this package.\n".format(version),
        "INSTALLER": "pyinfra-ort-gpu\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    texts["RECORD"] = "".join("{}/{},,\n".format(alias, name) for name in texts)
    for name, text in texts.items():
        files.write(os.path.join(site, alias, name), text)


def normal(name: str) -> str:
    """Normalize a package's name.

    >>> normal("Nvidia_cuDNN.cu12")
    'nvidia-cudnn-cu12'
    """
    return re.sub(r"[-_.]+", "-", name).lower()


def _rewrite(path: str, text: str) -> None:
    """Replace a package's METADATA, and keep its RECORD true."""
    files.write(path, text)
    digest = base64.urlsafe_b64encode(files.sha256(path)).decode().rstrip("=")
    row = ".dist-info/METADATA,sha256={},{}".format(digest, os.path.getsize(path))
    record = os.path.join(os.path.dirname(path), "RECORD")
    files.write(record, re.sub(r"\.dist-info/METADATA,.*", row, files.read_text(record) or ""))
