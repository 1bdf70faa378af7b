"""The controller's downloads: one HTTP session, and a cache of files keyed by their hash."""

import os
import re
import shutil
import ssl
import time
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import requests
from urllib3.util import create_urllib3_context

from ..model.findings import Finding, FindingError, Kind, error, findings_in
from .local import (
    LOCAL_REMEDY,
    cached_folder,
    local_path,
    locked,
    scratch_dir,
    sha256_file,
    sha256_uncached,
)
from .progress import step
from .text import shown

T = TypeVar("T")

TIMEOUT = (15.0, 60.0)  # seconds to connect, and seconds of silence
TIME_LIMIT = 3600.0  # seconds for one file, which ends a transfer that only trickles
PAUSES = (0.5, 2.0, 5.0)  # seconds before each retry

_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504)


def failure(
    source: str,
    reason: str,
    remedy: str = "Check the address, the network and any proxy, then run again.",
    temporary: bool = False,
) -> FindingError:
    """Make the error for a failed download. `temporary` means that a later try may succeed."""
    message = shown(f"Could not fetch {source} ({reason}).")
    kind: Kind = "temporary" if temporary else ""
    return FindingError(Finding("download-failed", "error", message, shown(remedy), kind))


def _local_failure(source: str, problem: OSError) -> FindingError:
    found = findings_in(problem)
    full = found[0].code == "disk-full"
    return FindingError(*found) if full else failure(source, str(problem), LOCAL_REMEDY)


class _ExtraCertificates(requests.adapters.HTTPAdapter):
    """Trusts the certificates in a file, even if REQUESTS_CA_BUNDLE names other ones."""

    def __init__(self, certificates: str) -> None:
        super().__init__()
        self.certificates = certificates

    @cached_property
    def context(self) -> ssl.SSLContext:
        context = create_urllib3_context()
        try:
            context.load_verify_locations(self.certificates)
        except OSError as problem:
            message = f"SSL_CERT_FILE names {self.certificates}, which cannot be used: {problem}."
            raise FindingError(
                error("bad-setting", message, "Set it to a file of certificates in PEM format.")
            ) from None
        return context

    def build_connection_pool_key_attributes(self, *given: Any, **named: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*given, **named)
        return host, {**pool, "ssl_context": self.context}


@cache
def session() -> requests.Session:
    """Return the shared session. It takes proxies and ~/.netrc from the environment, as uv does."""
    shared = requests.Session()
    # devpi answers with its web page, not the simple API, unless the agent names an installer.
    shared.headers["User-Agent"] = f"pyinfra-ort-gpu uv/{version('uv')}"
    certificates = os.environ.get("SSL_CERT_FILE")  # requests itself does not read it
    if certificates:
        shared.verify = certificates
        if os.path.isfile(certificates):
            shared.mount("https://", _ExtraCertificates(certificates))
    return shared


def retrying(url: str, attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    """Call `attempt`, which requests `url`, and retry it after temporary errors.

    `progress` returns how many bytes have arrived. Whenever that has grown, the count of retries
    starts again. Raises FindingError when the retries are used up, or the error is permanent.
    """
    pauses = list(PAUSES)
    furthest = progress()
    while True:
        try:
            return attempt()
        except (OSError, ValueError) as problem:
            if not isinstance(problem, requests.RequestException | ValueError):
                raise _local_failure(url, problem) from None
            reached = progress()
            if reached > furthest:
                pauses = list(PAUSES)
                furthest = reached
            if not pauses or not _is_temporary(problem):
                raise _http_failure(url, problem) from None  # the cause's text holds the whole URL
        time.sleep(pauses.pop(0))


def _is_temporary(problem: Exception) -> bool:
    if isinstance(problem, requests.HTTPError) and problem.response is not None:
        return problem.response.status_code in _RETRIED_STATUSES
    return not isinstance(problem, ValueError | requests.exceptions.SSLError)


def _http_failure(url: str, problem: Exception) -> FindingError:
    """Turn an exception from a request into an error with a remedy that suits its cause."""
    if isinstance(problem, requests.HTTPError) and problem.response is not None:
        status = problem.response.status_code
        if status in (401, 403):
            return failure(url, f"HTTP {status}", "Check the credentials, in the URL or ~/.netrc.")
        return failure(url, f"HTTP {status}", temporary=_is_temporary(problem))
    if isinstance(problem, ValueError):
        return failure(url, "not a valid HTTP address", "Percent-encode any password in it.")
    cause: BaseException = problem
    while True:
        deeper = cause.__cause__ or cause.__context__
        if deeper is None:
            break
        cause = deeper
    if isinstance(problem, requests.exceptions.SSLError):
        return failure(url, str(cause), "Point SSL_CERT_FILE at the certificates that you trust.")
    return failure(url, str(cause) or type(cause).__name__)


def with_login(url: str, known: Iterable[str]) -> str:
    """Return the URL with the login that one of the `known` URLs has for the same server.

    >>> with_login("https://mirror.example/a.whl", ["https://me:pw@mirror.example/simple"])
    'https://me:pw@mirror.example/a.whl'
    """
    parts = urlsplit(url)
    for other in map(urlsplit, known):
        if other.scheme == parts.scheme and other.netloc.endswith(f"@{parts.netloc}"):
            return parts._replace(netloc=other.netloc).geturl()
    return url


def fetch(url_or_path: str | Path, sha256: str | None, filename: str | None = None) -> Path:
    """Fetch a file into the cache and return its path. Without a hash, it is fetched every time."""
    source = str(url_or_path)
    if sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise failure(source, f"{sha256!r} is not a SHA-256 hash", "Give 64 hexadecimal digits.")

    def give_up(waited: float) -> None:
        if waited > TIME_LIMIT:
            raise failure(source, f"another run has been fetching it for {TIME_LIMIT:.0f} s")

    try:
        name = _file_name(source, filename)
        if sha256 is None:
            with scratch_dir() as scratch:
                target = _cache_folder(download(source, scratch / name, None)) / name
                return (scratch / name).replace(target)
        target = _cache_folder(sha256.lower()) / name
        with locked(target.with_name(".lock"), give_up):
            if not (target.is_file() and sha256_file(target) == sha256.lower()):
                partial = target.with_name(".partial")
                download(source, partial, sha256.lower())
                partial.replace(target)
    except OSError as problem:
        raise _local_failure(source, problem) from None
    return target


def _file_name(source: str, filename: str | None) -> str:
    try:
        path = local_path(source) or Path(unquote(urlsplit(source).path))
    except ValueError as problem:
        raise _http_failure(source, problem) from None
    name = Path(filename or path).name
    return "download" if name in ("", "..") else name


def _cache_folder(sha256: str) -> Path:
    folder = cached_folder(sha256)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def download(source: str, target: Path, sha256: str | None) -> str:
    """Download or copy `source` to `target`, and return its SHA-256. The cache is not used.

    With `sha256`, a partial `target` is resumed, and a different result raises FindingError.
    """
    resumed = False
    path = local_path(source)
    if path:
        shutil.copyfile(path, target)
    else:
        resumed = target.exists()
        deadline = time.monotonic() + TIME_LIMIT
        retrying(
            source,
            lambda: _transfer(source, target, deadline, resume=sha256 is not None),
            progress=lambda: target.stat().st_size if target.exists() else 0,
        )
    found = sha256_uncached(target)
    if sha256 in (None, found):
        return found
    target.unlink()
    if resumed:  # the damage may be in the part that an earlier run left
        return download(source, target, sha256)
    raise failure(
        source,
        f"its SHA-256 is {found}, not {sha256}",
        "The source holds a damaged or different file. Repair it, or use another mirror.",
    )


def _transfer(url: str, target: Path, deadline: float, *, resume: bool) -> None:
    have = target.stat().st_size if resume and target.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with session().get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if have and response.status_code == 416:  # nothing is left to send
            return
        response.raise_for_status()
        have = have if response.status_code == 206 else 0
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else 0
        with (
            open(target, "ab" if have else "wb") as stream,
            step(f"fetching {_file_name(url, None)}", total=total, done=have) as progress,
        ):
            for block in response.iter_content(1 << 16):
                stream.write(block)
                progress.done += len(block)
                if time.monotonic() > deadline:
                    raise failure(url, f"not complete after {TIME_LIMIT:.0f} s")
