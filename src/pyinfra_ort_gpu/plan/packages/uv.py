"""Runs the controller's uv."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from ...catalog.index import uv_indexes
from ...explain.failures import explain_failure
from ...model.findings import Finding, FindingError, error
from ...support.downloads import with_login
from ...support.local import scratch_dir
from ...support.once import once
from ...support.secrets import learn
from ..project.model import uv_settings
from .indexes import Indexes

TIME_LIMIT = 1800  # seconds; a source package may have to be built to learn what it needs


def run_program(
    command: Sequence[str], failure: Finding, cwd: Path, environment: Mapping[str, str] = {}
) -> None:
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
        message = f"{Path(command[0]).name} did not end within {TIME_LIMIT} s on the controller."
        raise FindingError(error("timeout", message, "Check the network, and run again.")) from None
    except OSError as fault:
        raise FindingError(*explain_failure(failure, str(fault))) from None
    if result.returncode:
        output = result.stdout.decode("utf-8", "replace")
        failure = _build_failure(output) or failure
        raise FindingError(*explain_failure(failure, output, ("download-failed", "disk-full")))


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
    remedy = f"Pin a release of {name} that has a wheel, or name a wheel of it in ort_requirements."
    if not (hint := re.search(r'extra-build-dependencies]\s*\S+ = \["(\S+)"]', output)):
        return error("unresolvable", message, remedy)
    # No package has the name of this module, and setuptools has since dropped it.
    tool = "setuptools<81" if hint[1] == "pkg_resources" else hint[1]
    remedy = (
        "Add this to the pyproject.toml beside the requirements file (for a list, in the folder "
        "that you run in). Make that file, or extend its table and list if it has them.\n"
        f'[tool.uv.extra-build-dependencies]\n{name} = ["{tool}"]'
    )
    return Finding("unresolvable", "error", message, remedy, "no-module")


def run_uv(
    arguments: Sequence[str], failure: Finding, cwd: Path, indexes: Indexes | None = None
) -> None:
    environment = {"UV_NO_WRAP": "1"}  # or a long path would split a message that we read
    if indexes and indexes.no_index:
        arguments = [*arguments, "--no-index"]
    with scratch_dir() as scratch:
        environment |= indexes.variables(scratch) if indexes else {}
        for name, separator in (("UV_INDEX", " "), ("UV_FIND_LINKS", ",")):
            if name in environment and os.environ.get(name):  # the user's own come after ours
                environment[name] += separator + os.environ[name]
        run_program([find_uv_bin(), *arguments], failure, cwd, environment)


@once
def own_logins(config: str = "") -> tuple[str, ...]:
    """Return the indexes for which uv's own settings hold a login, each with it in its URL.

    uv leaves logins out of its results. `config` is a project's settings, whose indexes may have
    theirs in variables.
    """
    urls = [url for url in uv_indexes() if url.startswith("http") and "@" in url]
    for index in uv_settings(config).get("index", ()):
        name = re.sub(r"\W", "_", index.get("name", "")).upper()
        parts = [os.environ.get(f"UV_INDEX_{name}_{part}", "") for part in ("USERNAME", "PASSWORD")]
        if any(parts) and "@" not in index["url"]:
            login = ":".join(quote(part, safe="") for part in parts)
            urls.append(index["url"].replace("://", f"://{login}@", 1))
    learn(urls)
    return tuple(urls)


def with_any_login(url: str, known: Iterable[str], config: str = "") -> str:
    """Add the login that one of the `known` URLs holds for this server, or else that uv has."""
    given = with_login(url, known)
    return with_login(url, own_logins(config)) if given == url and url.startswith("http") else given
