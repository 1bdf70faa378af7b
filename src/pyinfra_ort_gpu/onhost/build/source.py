"""A source tree: how it is cloned, and what it says that it needs."""

import base64
import os
import platform
import re
import subprocess
from typing import Dict, List, Tuple
from urllib.parse import unquote, urlsplit

from ..agent import files
from ..agent.channel import TaskError
from . import protocol

_ALLOWS = """
import platform, sys
from packaging.specifiers import SpecifierSet
sys.exit(not SpecifierSet(sys.argv[1]).contains(platform.python_version()))
"""


def clone_command(url: str, version: str, target: str) -> Tuple[List[str], Dict[str, str]]:
    """Return the command that clones a release's tag, and the variables that hold its login."""
    parts = urlsplit(url)
    login, _, server = parts.netloc.rpartition("@")
    variables = {"GIT_TERMINAL_PROMPT": "0"}
    if login:
        token = base64.b64encode(unquote(login if ":" in login else login + ":").encode()).decode()
        setting = "'http.{}://{}/.extraHeader=Authorization: Basic {}'"
        variables["GIT_CONFIG_PARAMETERS"] = setting.format(parts.scheme, server, token)
    shallow = ["--depth=1", "--recurse-submodules", "--branch", "v" + version]
    address = parts._replace(netloc=server).geturl()
    return ["git", "clone", *shallow, "--", address, target], variables


def oldest_gcc(source: str) -> int:
    """Return the oldest GCC major that the tree's CMake files accept, or 0 if they name none."""
    refusal = r"CMAKE_C_COMPILER_VERSION VERSION_LESS (\d+)[\d.]*\)\s*message\(FATAL_ERROR"
    declared = int(_find(source, "cmake/CMakeLists.txt", refusal) or 0)
    bfloat16 = _find(source, "cmake/CMakeLists.txt", "(HAS_ARM64_BFLOAT16)")
    return max(declared, 10 if bfloat16 and platform.machine() == "aarch64" else 0)


def check_bounds(source: str, job: protocol.BuildRequest, python: str) -> None:
    """Refuse a source that does not suit the plan. `python` is that of the build's environment.

    ONNX Runtime's own build checks neither the release nor `python_requires`, so these two would
    show only when the finished wheel is installed.
    """
    problems = []
    release = _find(source, "VERSION_NUMBER", r"(\d+(?:\.\d+)+)")
    if release and release != job["version"]:
        problems.append("is release {}, not {}".format(release, job["version"]))
    pythons = _find(source, "setup.py", r"""python_requires\s*=\s*["']([^"']+)""")
    if pythons and subprocess.call([python, "-c", _ALLOWS, pythons]):
        problems.append("needs Python {}, which {} is not".format(pythons, job["python"]))
    if oldest_gcc(source) > max(job["gcc"]):
        problems.append(
            "needs GCC {}, which nvcc {} refuses".format(oldest_gcc(source), job["cuda"])
        )
    cuda = _find(source, "cmake/external/cuda_configuration.cmake", r'_REQUIRED_VERSION "?([\d.]+)')
    if cuda and _numbers(cuda)[:2] > _numbers(job["cuda"]):
        problems.append("needs CUDA {}, not {}".format(cuda, job["cuda"]))
    if problems:
        raise TaskError(
            "build-failed",
            "Nothing was compiled, as the source {}.".format("; and ".join(problems)),
            "Make ort_version, ort_python and ort_cuda suit it, or build another source.",
        )


def _find(source: str, name: str, pattern: str) -> str:
    """Return the pattern's first group in a file of the tree, or "" if it does not match."""
    found = re.search(pattern, files.read_text(os.path.join(source, name)) or "")
    return found.group(1) if found else ""


def _numbers(version: str) -> List[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
