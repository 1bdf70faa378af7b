"""Reads `ort_requirements`, in the format of pip's requirements files."""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..model.findings import FindingError, error
from ..resolve import Application
from ..support.local import sha256_file
from ..support.once import once
from ..support.text import read_text, redact
from ..support.versions import Wanted

_ORT = ("onnxruntime", "onnxruntime-gpu")
_OPTION = re.compile(r"(--[\w-]+|-\w)(?:\s*=?\s*)(.*)")
_HASH = re.compile(r"\s+--hash[= ]\s*(\w+):(\w+)")
_PATH = re.compile(
    r"(?P<name>[\w.\[\],-]+\s*@\s*)?(?P<path>.*?)(?P<rest>(\[[\w,. -]*\])?(\s*;.*)?)"
)
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2")
# What tools leave anywhere in a project, and what builds leave at its top.
_DEBRIS = (".*", "__pycache__", "*.egg-info", "*.pyc", "*.log", "node_modules")
_BUILT = ("build", "dist", "venv")


@once
def read_application(given: tuple[str, ...] | Path, arch: str, python: Version) -> Application:
    """Read the requirements. `arch` and `python` decide the markers on a pin of ONNX Runtime."""
    lines: list[str] = []
    constraints: list[str] = []
    hashes: list[tuple[str, str]] = []
    identity = []
    ort = Wanted()
    source = (
        _file(given, ()) if isinstance(given, Path) else _lines("\n".join(given), Path.cwd(), ())
    )
    for line, folder, is_constraint in source:
        digests = [digest for kind, digest in _HASH.findall(line) if kind == "sha256"]
        line, content = _anchored(_HASH.sub("", line), folder)
        identity.append(f"{is_constraint} {content or redact(line)} {digests}")
        if requirement := _parsed(line):
            name = canonicalize_name(requirement.name)
            if name in _ORT:
                ort = _with_pin(ort, requirement, arch, python)
                identity.pop()  # it acts as ort_version, which no digest holds
                continue
            hashes += [(name, digest) for digest in digests]
        (constraints if is_constraint else lines).append(line)
    digest = hashlib.sha256("\n".join(identity).encode()).hexdigest() if identity else ""
    return Application(tuple(lines), digest, ort, tuple(constraints), tuple(hashes))


def _file(path: Path, within: tuple[Path, ...]) -> Iterator[tuple[str, Path, bool]]:
    if path.resolve() in within:
        raise _bad(f"{path} includes itself.", "Remove that -r or -c line.")
    try:
        text = read_text(path)
    except OSError as fault:
        raise _bad(f"Cannot read {path}: {fault.strerror}.", "Mend the path.") from None
    yield from _lines(text, path.parent, (*within, path.resolve()))


def _lines(text: str, folder: Path, within: tuple[Path, ...]) -> Iterator[tuple[str, Path, bool]]:
    """Yield each line, the folder that its paths start from, and whether it is a constraint."""
    for raw in re.sub(r"\\[ \t]*\n", " ", text).splitlines():
        line = " ".join(re.sub(r"(^|\s)#.*", "", raw).split())
        line = re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], match[0]), line)
        option = _OPTION.fullmatch(line)
        name, value = (option[1], option[2]) if option else ("", line)
        if name in ("-r", "--requirement", "-c", "--constraint"):
            if "://" in value:
                raise _bad(f"{name} names {value}.", "Download that file, and name the copy.")
            for inner, start, is_constraint in _file(folder / value, within):
                yield inner, start, is_constraint or name in ("-c", "--constraint")
        elif name in ("-e", "--editable"):  # a generation never changes, so nothing is editable
            yield value, folder, False
        elif name in ("-f", "--find-links") and "://" not in value:
            yield f"--find-links {(folder / value).resolve().as_uri()}", folder, False
        elif line and name != "--require-hashes":
            yield f"{name} {value}".strip(), folder, False


def _anchored(line: str, folder: Path) -> tuple[str, str | None]:
    """If a line names a local file or project, give it a full address and hash its content."""
    match = _PATH.fullmatch(line)
    assert match
    text = match["path"]
    if text.startswith("file:"):
        text = unquote(urlsplit(text).path)
    elif (
        "://" in text
        or line[0] == "-"
        or not ("/" in text or text[0] == "." or text.endswith(_ARCHIVES))
    ):
        return line, None
    path = (folder / Path(text).expanduser()).resolve()
    if not path.exists():
        raise _bad(f"ort_requirements names {path}, which does not exist.", "Mend the path.")
    rest = match["rest"].replace(";", " ;")
    return f"{match['name'] or ''}{path.as_uri()}{rest}", f"{_content_hash(path)}{rest}"


def _content_hash(path: Path) -> str:
    if path.is_file():
        return sha256_file(path)
    files = _listed_by_git(path) or [file.relative_to(path) for file in _walk(path, _BUILT)]
    locks = {file.parent for file in files if file.match("pylock.*.toml")} - {Path()}
    listing = "\n".join(
        f"{file} {sha256_file(path / file)}"
        for file in sorted(files)
        if (path / file).is_file() and not locks & {*file.parents} and not _is_debris(file)
    )
    return hashlib.sha256(os.fsencode(listing)).hexdigest()


def _listed_by_git(folder: Path) -> list[Path]:
    """List the files that git takes for the project's source, if it is in a repository."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listing = subprocess.run(command, cwd=folder, capture_output=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [Path(os.fsdecode(name)) for name in listing.split(b"\0") if name]


def _walk(folder: Path, skipped: tuple[str, ...] = ()) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.name not in skipped and not _is_debris(Path(entry.name)):
            yield from _walk(entry) if entry.is_dir() and not entry.is_symlink() else [entry]


def _is_debris(file: Path) -> bool:
    return any(fnmatch(part, pattern) for part in file.parts for pattern in _DEBRIS)


def _parsed(line: str) -> Requirement | None:
    """Parse a requirement, or return None for an option or an address without a name."""
    if line[0] == "-" or re.match(r"[\w+]+://", line):
        return None
    try:
        return Requirement(line)
    except InvalidRequirement as fault:
        reason = str(fault).partition("\n")[0]
        raise _bad(
            f"{line!r} is no requirement: {reason}.", "Mend it in ort_requirements."
        ) from None


def _with_pin(ort: Wanted, requirement: Requirement, arch: str, python: Version) -> Wanted:
    if requirement.url:
        raise _bad(
            f"ort_requirements gives a file for {requirement.name}.", "Move it to ort_wheel."
        )
    host = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    host |= {
        "platform_machine": arch,
        "python_version": str(python),
        "python_full_version": f"{python}.0",
    }
    applies = not requirement.marker or requirement.marker.evaluate(host)
    return ort.narrowed(str(requirement.specifier)) if applies else ort


def _bad(message: str, remedy: str) -> FindingError:
    return FindingError(error("bad-setting", redact(message), remedy))
