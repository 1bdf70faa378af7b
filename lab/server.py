"""A loopback file server that logs requests, misbehaves on demand, and is a PEP 503 index."""

import base64
import contextlib
import functools
import hashlib
import html
import io
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

CHUNK = 1 << 20


@dataclass
class Request:
    """One request that the server has received, and how it was answered."""

    method: str
    path: str
    headers: dict[str, str]
    status: int = 0
    sent: int = 0  # bytes of content


@dataclass
class Fault:
    """A failure that `FileServer.fail` injects."""

    pattern: str
    kind: int | str
    times: int | None
    agent: str
    hits: int = 0


class FileServer:
    """Serves `folder` at `url`, and the wheels and source packages in it at `index_url`."""

    def __init__(self, folder: Path, *, auth: tuple[str, str] | None = None):
        self.folder = Path(folder)
        self.auth = auth
        self.requests: list[Request] = []
        self._faults: list[Fault] = []
        self._lock = threading.Lock()
        self._healed = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, self))
        self._http.socket.listen(512)
        self.port = self._http.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.index_url = f"{self.url}/simple/"

    def __enter__(self) -> "FileServer":
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        self.heal()
        self._http.shutdown()
        self._http.server_close()

    def fail(
        self, pattern: str = "", kind: int | str = 500, times: int | None = None, agent: str = ""
    ) -> Fault:
        """Break the responses for paths that match the regular expression, `times` times or always.

        `kind` is an HTTP status, "corrupt" (the right length, one byte changed), "truncate" (the
        connection closes half-way) or "hang" (silence until `heal`). The fault counts its `hits`.
        With `agent`, it is only for clients whose User-Agent starts so.
        """
        if not isinstance(kind, int) and kind not in ("corrupt", "truncate", "hang"):
            raise ValueError(f"no fault is called {kind!r}")
        fault = Fault(pattern, kind, times, agent)
        self._faults.append(fault)
        return fault

    def heal(self) -> None:
        """Remove every injected failure, and answer the requests that hang."""
        self._faults = []
        healed, self._healed = self._healed, threading.Event()
        healed.set()

    def _fault(self, path: str, agent: str) -> int | str | None:
        with self._lock:
            for fault in self._faults:
                meant = re.search(fault.pattern, path) and agent.startswith(fault.agent)
                if meant and fault.hits != fault.times:
                    fault.hits += 1
                    return fault.kind
        return None

    def _content(self, path: str) -> Path | bytes | None:
        file = self.folder / path.lstrip("/")
        if ".." in file.parts[len(self.folder.parts) :]:
            return None
        if file.is_file():
            return file
        page = re.fullmatch(r"/simple/([^/]*)/?", path)
        if page:
            return self._index_page(page[1])
        return None

    def _index_page(self, project: str) -> bytes | None:
        links = {}
        for file in sorted([*self.folder.glob("*.whl"), *self.folder.glob("*.tar.gz")]):
            name = canonicalize_name(re.split(r"-(?=\d)", file.name)[0])
            if not project:
                links[name] = f"{name}/"
            elif name == canonicalize_name(project):
                digest = _sha256(file, file.stat().st_mtime_ns)
                links[file.name] = f"../../{quote(file.name)}#sha256={digest}"
        if project and not links:
            return None
        rows = "".join(f'<a href="{to}">{html.escape(text)}</a>\n' for text, to in links.items())
        return f"<!DOCTYPE html>\n<html><body>\n{rows}</body></html>\n".encode()


@functools.cache
def _sha256(file: Path, _modified: int) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, owner: FileServer, *args):
        self.owner = owner
        with contextlib.suppress(ConnectionError):
            super().__init__(*args)

    def log_message(self, *_) -> None:
        """Tests read `FileServer.requests` instead."""

    def do_GET(self) -> None:
        # A client that takes this server for its proxy sends a whole URL.
        path = unquote(urlsplit(self.path).path if "://" in self.path else self.path.split("?")[0])
        self.entry = Request(self.command, path, dict(self.headers))
        self.owner.requests.append(self.entry)
        if not self._authorized():
            return self._start(401, 0, {"WWW-Authenticate": 'Basic realm="lab"'})
        healed = self.owner._healed
        fault = self.owner._fault(path, self.headers["User-Agent"] or "")
        if fault == "hang":
            healed.wait()
        if isinstance(fault, int):
            return self._start(fault, 0)
        content = self.owner._content(path)
        if content is None:
            return self._start(404, 0)
        return self._send(content, fault)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _authorized(self) -> bool:
        if not self.owner.auth:
            return True
        token = base64.b64encode(":".join(self.owner.auth).encode()).decode()
        return self.headers["Authorization"] == f"Basic {token}"

    def _start(self, status: int, length: int, headers: dict[str, str] | None = None) -> None:
        self.entry.status = status
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, content: Path | bytes, fault: str | None) -> None:
        page = isinstance(content, bytes)
        size = len(content) if page else content.stat().st_size
        kind = "text/html" if page else "application/octet-stream"
        status, start, end = 200, 0, size
        headers = {"Accept-Ranges": "bytes", "Content-Type": kind}
        span = re.fullmatch(r"bytes=(?:(\d+)-(\d*)|-(\d+))", self.headers["Range"] or "")
        if span:
            start = int(span[1]) if span[1] else max(size - int(span[3]), 0)
            end = min(int(span[2]) + 1, size) if span[2] else size
            if start >= end:
                return self._start(416, 0, {"Content-Range": f"bytes */{size}"})
            status, headers["Content-Range"] = 206, f"bytes {start}-{end - 1}/{size}"
        self._start(status, end - start, headers)
        if self.command == "HEAD":
            return None
        if fault == "truncate":
            end = (start + end) // 2
            self.close_connection = True
        with io.BytesIO(content) if page else content.open("rb") as stream:
            stream.seek(start)
            while chunk := bytearray(stream.read(min(CHUNK, end - start))):
                if fault == "corrupt" and start <= size // 2 < start + len(chunk):
                    chunk[size // 2 - start] ^= 0xFF
                self.wfile.write(chunk)
                start += len(chunk)
                self.entry.sent += len(chunk)
        return None
