"""Runs uv and git on the controller, and turns their failures into findings."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from ...explain.failures import explain_failure
from ...model.findings import Finding, FindingError, error
from ...support.local import scratch_dir
from ..project.files import OLD_SETUPTOOLS
from .indexes import Indexes

TIME_LIMIT = 1800  # seconds; a source package may have to be built to learn what it needs
_MISSING_MODULE = re.compile(r'extra-build-dependencies]\s*\S+ = \["(\S+)"]')


def run_program(
    command: Sequence[str], failure: Finding, cwd: Path, environment: Mapping[str, str] = {}
) -> None:
    """Run a program. If it fails, raise `failure`, or a better finding if its output gives one."""
    try:
        result = subprocess.run(
            command,
            cwd=cwd,
            env={**os.environ, "NO_COLOR": "1", "GIT_TERMINAL_PROMPT": "0", **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIME_LIMIT,
        )
    except subprocess.TimeoutExpired:
        message = f"{Path(command[0]).name} did not finish within {TIME_LIMIT} s on the controller."
        raise FindingError(error("timeout", message, "Check the network, and run again.")) from None
    except OSError as problem:
        raise FindingError(*explain_failure(failure, str(problem))) from None
    if result.returncode:
        output = result.stdout.decode("utf-8", "replace")
        failure = _build_failure(output) or _with_index_remedy(failure, output)
        raise FindingError(*explain_failure(failure, output, ("download-failed", "disk-full")))


def _with_index_remedy(failure: Finding, output: str) -> Finding:
    """Change the remedy if the version that is needed is likely to be on another index."""
    hint = re.search(r"`(\S+)` was found on (\S+), but not at the requested version", output)
    variant = re.search(r"no version of torch\w*==[\d.]+\+(cu\d+)", output)
    if variant:
        line = f"--extra-index-url https://download.pytorch.org/whl/{variant[1]}"
        return replace(failure, remedy=f"Only PyTorch's own index has that build. Add:\n{line}")
    if not hint:
        return failure
    remedy = (
        f"{hint[1]} comes only from {hint[2]}, the first index that has its name. Add the version "
        "there. If the next index can be trusted with that name, put this line in a uv.toml beside "
        'the requirements:\nindex-strategy = "unsafe-first-match"'
    )
    return replace(failure, remedy=remedy)


def _build_failure(output: str) -> Finding | None:
    """Recognise a source package that does not build, and say what it needs if uv can tell."""
    failed = re.search(
        r"Failed to (?:download and )?build "
        r"`(?:[^` ]*/)?([\w.-]+?)(?:==[^`]+| @ git[^`]+|-\d[^`/]*\.(?:tar\.\w+|zip))`",
        output,
    )
    if not failed:
        return None
    name = canonicalize_name(failed[1])
    message = f"{name} comes as a source package, and it does not build."
    remedy = (
        f"Pin a release of {name} that has a wheel, add the index that has one with "
        "--extra-index-url, or name a wheel of it in ort_requirements."
    )
    from_index = name if "==" in failed[0] else ""
    hint = _MISSING_MODULE.search(output)
    if not hint:
        return Finding("unresolvable", "error", message, remedy, unbuildable=from_index)
    tool = OLD_SETUPTOOLS if hint[1] == "pkg_resources" else hint[1]
    if tool == "torch":  # an extension of torch usually stops at once where there is no nvcc
        remedy = (
            f"Name a wheel of {name} for your torch in ort_requirements. Compiling it instead may "
            "need CUDA's toolkit on the controller and on the hosts, and one more setting. "
        )
    else:
        remedy = ""
    remedy += (
        "Add this to the pyproject.toml beside the requirements file (for a list, in the folder "
        "that you run in). Make that file, or extend its table and list if it has them.\n"
        f'[tool.uv.extra-build-dependencies]\n{name} = ["{tool}"]'
    )
    return Finding("unresolvable", "error", message, remedy, "no-module", from_index)


def missing_module(failure: FindingError) -> str:
    """Name the module that a build imported without declaring it, if uv gives that as the cause."""
    hint = _MISSING_MODULE.search(failure.findings[0].message)
    return hint[1] if hint else ""


def run_uv(
    arguments: Sequence[str],
    failure: Finding,
    cwd: Path,
    indexes: Indexes | None = None,
    variables: Mapping[str, str] = {},
) -> None:
    """Run uv with these indexes. A failure is reported as by `run_program`."""
    environment = {"UV_NO_WRAP": "1", **variables}  # or a long path would split what we read
    if indexes and indexes.no_index:
        arguments = [*arguments, "--no-index"]
    with scratch_dir() as scratch:
        environment |= indexes.variables(scratch) if indexes else {}
        for name, separator in (("UV_INDEX", " "), ("UV_FIND_LINKS", ",")):
            if name in environment and os.environ.get(name):  # the user's own come after ours
                environment[name] += separator + os.environ[name]
        run_program([find_uv_bin(), *arguments], failure, cwd, environment)
