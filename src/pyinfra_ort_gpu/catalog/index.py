"""List a project's files on a package index (PEP 691 or 503), or in a folder of wheels."""

import re
import subprocess
import sys
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qs, unquote, urljoin, urlsplit

import requests
import uv
from packaging.utils import (
    InvalidWheelFilename,
    canonicalize_name,
    parse_wheel_filename,
)
from packaging.version import InvalidVersion, Version

from ..support import downloads
from ..support.downloads import failure, retrying, session
from ..support.local import local_path
from ..support.once import once
from ..support.secrets import learn
from ..support.tags import platform_glibc

ARCHITECTURES = ("aarch64", "x86_64")

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
_LINUX_TAG = re.compile(rf"(?:linux|manylinux\d+|manylinux_\d+_\d+)_({'|'.join(ARCHITECTURES)})")


@dataclass(frozen=True)
class IndexFile:
    """One file as an index lists it."""

    filename: str
    url: str  # may hold credentials: redact it before showing it
    sha256: str | None
    size: int | None
    yanked: bool


@dataclass(frozen=True)
class IndexWheel:
    """A listed wheel, with the version and platforms that its file name gives."""

    file: IndexFile
    version: Version
    glibc: dict[str, Version]  # the oldest that its tags allow, for each Linux architecture


def list_files(project: str, index: str | None) -> list[IndexFile]:
    """List a project's files, if the index has it. An index of None means uv's default."""
    index = index or default_index()
    name = canonicalize_name(project)
    folder = local_path(index)
    if folder:
        return _list_folder(name, folder)
    return retrying(index, lambda: _list_remote(name, index))


def list_wheels(project: str, index: str | None) -> list[IndexWheel]:
    """List a project's wheels on an index. Other files are left out."""
    wheels = []
    for file in list_files(project, index):
        try:
            _, version, _, tags = parse_wheel_filename(file.filename)
        except (InvalidWheelFilename, InvalidVersion):
            continue
        floors: dict[str, Version] = {}
        for match in filter(None, (_LINUX_TAG.fullmatch(tag.platform) for tag in tags)):
            arch = match[1]
            floor = platform_glibc(match[0])
            floors[arch] = min(floor, floors.get(arch, floor))
        wheels.append(IndexWheel(file, version, floors))
    return wheels


def size_of(file: IndexFile) -> int:
    """Return the file's size, from its server if the listing has none; 0 if neither tells."""
    if file.size is not None:
        return file.size
    response = retrying(
        file.url, lambda: session().head(file.url, allow_redirects=True, timeout=downloads.TIMEOUT)
    )
    length = response.headers.get("Content-Length", "")
    return int(length) if response.ok and length.isdecimal() else 0


def default_index() -> str:
    """Return the index that uv would use here, given its settings and environment variables."""
    return uv_indexes()[0]


@once
def uv_indexes() -> list[str]:
    """List the indexes that uv's own settings name, with their logins. The default is first."""
    command = [uv.find_uv_bin(), "pip", "compile", "-", "--emit-index-url", "--no-header"]
    command += ["--python", sys.executable]  # or it would search for one, which can take a second
    try:
        result = subprocess.run(command, input="", capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as problem:
        reason = str(problem)
    else:
        urls = re.findall(r"^--(?:extra-)?index-url (\S+)", result.stdout, re.MULTILINE)
        if urls:
            learn(urls)
            return urls
        reason = result.stderr.strip()
    raise failure("uv's default index", reason, "Correct uv's settings, or name an index.")


def _list_folder(name: str, folder: Path) -> list[IndexFile]:
    try:
        return [
            IndexFile(path.name, path.absolute().as_uri(), None, path.stat().st_size, False)
            for path in sorted(folder.iterdir())
            if path.suffix == ".whl" and canonicalize_name(path.name.split("-")[0]) == name
        ]
    except OSError as problem:
        raise failure(
            str(folder), str(problem), "Name a folder of wheels, or an index's URL."
        ) from None


def _list_remote(name: str, index: str) -> list[IndexFile]:
    root = urlsplit(index)
    page = root._replace(path=f"{root.path.rstrip('/')}/{name}/").geturl()
    response = session().get(page, headers={"Accept": _ACCEPT}, timeout=downloads.TIMEOUT)
    if response.status_code == 404:
        return []
    response.raise_for_status()
    try:
        base, rows = _rows(response)
        return [_index_file(row, base, root) for row in rows]
    except (ValueError, KeyError, TypeError, AttributeError):
        remedy = "Name the index's simple API, whose address usually ends in /simple."
        raise failure(page, "the answer is not a list of files", remedy) from None


def _rows(response: requests.Response) -> tuple[str, list[dict[str, Any]]]:
    """Return the address that links are relative to, and the files in the JSON form."""
    if "json" in response.headers.get("Content-Type", ""):
        return response.url, response.json()["files"]
    page = _Links()
    page.feed(response.text)
    return urljoin(response.url, page.base), page.rows


class _Links(HTMLParser):
    """Collects the links of a PEP 503 page, in the form of PEP 691's JSON."""

    def __init__(self) -> None:
        super().__init__()
        self.base = ""
        self.rows: list[dict[str, Any]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        href = attributes.get("href") or ""
        filename = unquote(urlsplit(href).path).rpartition("/")[2] if tag == "a" else ""
        if tag == "base":
            self.base = href
        elif filename:
            hashes = {key: found[0] for key, found in parse_qs(urlsplit(href).fragment).items()}
            yanked = "data-yanked" in attributes
            self.rows.append(
                {"filename": filename, "url": href, "hashes": hashes, "yanked": yanked}
            )


def _index_file(row: dict[str, Any], base: str, index: SplitResult) -> IndexFile:
    """Convert one row of a listing. A file on the index's own server gets the index's login."""
    url = urlsplit(urljoin(base, row["url"]))._replace(fragment="")
    if url.scheme not in ("http", "https") or "/" in row["filename"]:
        raise ValueError("a remote index may not name local files")
    if index.username and not url.username and _origin(url) == _origin(index):
        url = url._replace(netloc=index.netloc)
    sha256 = (row.get("hashes") or {}).get("sha256", "").lower()
    return IndexFile(
        filename=row["filename"],
        url=url.geturl(),
        sha256=sha256 if re.fullmatch(r"[0-9a-f]{64}", sha256) else None,
        size=None if row.get("size") is None else int(row["size"]),
        yanked=row.get("yanked") not in (None, False),
    )


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)
