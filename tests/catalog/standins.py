"""Small wheels with real ELF files in them, shaped like ONNX Runtime's and NVIDIA's."""

import io
import platform
import struct
import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from tests.programs import program

ARCH = platform.machine()
PROVIDER = "onnxruntime/capi/libonnxruntime_providers_cuda.so"
MODULE = "onnxruntime/capi/onnxruntime_pybind11_state.so"
CUDA_12 = ("libcudart.so.12", "libcublas.so.12", "libcudnn.so.9")


@cache
def library(*, needs=(), source="", flags=(), fatbin=b""):
    if fatbin:
        values = ",".join(map(str, fatbin))
        source += f'\n__attribute__((section(".nv_fatbin"))) const char code[] = {{{values}}};'
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for soname in needs:
            (folder / soname).write_bytes(library(flags=(f"-Wl,-soname,{soname}",)))
        command = [
            program("cc"),
            "-shared",
            "-fPIC",
            "-o",
            "out",
            "-Wl,--no-as-needed",
            *needs,
            *flags,
        ]
        subprocess.run([*command, "-xc", "-"], input=source.encode(), cwd=folder, check=True)
        return (folder / "out").read_bytes()


def fatbin(sass=(75,), ptx=(), isa=(8, 2)):
    """GPU code's headers alone, for targets and compilers that today's nvcc cannot stand for."""
    entries = b"".join(
        struct.pack("<HHIQ8xHHI32x", kind, 0x101, 64, 0, isa[1], isa[0], target)
        for kind, targets in ((2, sass), (1, ptx))
        for target in targets
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def wheel(members, requires=()):
    metadata = "Metadata-Version: 2.1\n" + "".join(f"Requires-Dist: {r}\n" for r in requires)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {"x-1.dist-info/METADATA": metadata, **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def ort_name(version="2.0.0", python="cp312"):
    return f"onnxruntime_gpu-{version}-{python}-{python}-linux_{ARCH}.whl"


def ort_wheel(version="2.0.0", python="cp312", sass=(75,)):
    """A file name and its content."""
    name = ort_name(version, python)
    return name, wheel({PROVIDER: library(needs=CUDA_12, fatbin=fatbin(sass)), "name": name})
