"""Fills a generation with its locked packages, by uv, from hashes."""

import base64
import contextlib
import csv
import glob
import json
import os
import re
import shutil
import zipfile
from typing import Iterable, List, Optional

from ..model.records import FileRecord, Json
from . import files, process, protocol
from .channel import TaskError, progress
from .generations import stacks_in, tools

_CA_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


def site_packages(generation: str) -> str:
    return glob.glob(os.path.join(glob.escape(generation), "lib", "python3*", "site-packages"))[0]


class UvError(TaskError):
    pass


class Installer:
    def __init__(self, job: protocol.Install, lock: int) -> None:
        self.job = job
        self.prefix = job["prefix"]
        self.lock = lock  # uv shares it, so that an orphaned uv still keeps other runs out
        self.uv = self._unpack_uv(job["manifest"]["installer"])

    def install(self, generation: str) -> None:
        manifest = self.job["manifest"]
        shared = ["--system-site-packages"] if manifest["system_site_packages"] else []
        self._uv(
            "venv", "--no-project", "--python", manifest["python"]["path"], generation, *shared
        )
        pylock = os.path.join(generation, "pylock.toml")
        command = ("pip", "install", "--require-hashes", "--python", generation, "-r", pylock)
        cached = [
            package
            for package in manifest["packages"]
            if os.path.exists(tools(self.prefix, "unpacked", package["sha256"]))
        ]
        if cached:  # online, uv fetches them again from any index that sends no cache headers
            files.write(pylock, self._pylock(cached))
            with contextlib.suppress(UvError):
                self._uv(*command, "--offline")
        files.write(pylock, self._pylock(manifest["packages"]))
        self._uv(*command)
        # Installed files are hard links into the cache, so harm done to a stack is done there too.
        harmed = self._harmed(generation)
        if harmed:
            progress(
                "the cached copy of {} is damaged: fetching it again".format(", ".join(harmed))
            )
            self._uv("cache", "clean", *harmed)
            self._uv(*command, *("--reinstall-package=" + name for name in harmed))
            harmed = self._harmed(generation)
        if harmed:
            message = "The files of {} differ from their wheels.".format(", ".join(harmed))
            raise TaskError("broken-install", message, "Check the disk: sudo dmesg | tail")
        os.makedirs(tools(self.prefix, "unpacked"), exist_ok=True)
        for package in manifest["packages"]:
            files.write(tools(self.prefix, "unpacked", package["sha256"]), "")

    def _unpack_uv(self, artifact: FileRecord) -> str:
        path = tools(self.prefix, "uv-" + artifact["version"])
        if not os.path.exists(path):
            wheel = self.job["files"][artifact["sha256"]]
            if files.sha256(wheel).hex() != artifact["sha256"]:
                raise TaskError(
                    "download-failed", wheel + " is damaged.", "Delete it and run again."
                )
            with zipfile.ZipFile(wheel) as archive, open(path + ".partial", "wb") as target:
                member = next(name for name in archive.namelist() if name.endswith("/scripts/uv"))
                shutil.copyfileobj(archive.open(member), target)
            os.chmod(path + ".partial", 0o755)
            os.replace(path + ".partial", path)
        files.link(os.path.basename(path), tools(self.prefix, "uv"))
        return path

    def _pylock(self, packages: List[FileRecord]) -> str:
        lines = ['lock-version = "1.0"', 'created-by = "pyinfra-ort-gpu"']
        for package in packages:
            path = self.job["files"].get(package["sha256"])
            file = '{{ name = {}, {} = {}, hashes = {{ sha256 = "{}" }} }}'.format(
                _quoted(package["filename"]),
                "path" if path else "url",
                _quoted(path or package["url"]),
                package["sha256"],
            )
            lines += ["", "[[packages]]"]
            lines += [
                "name = " + _quoted(package["name"]),
                "version = " + _quoted(package["version"]),
            ]
            wheel = package["filename"].endswith(".whl")
            lines.append(("wheels = [{}]" if wheel else "sdist = {}").format(file))
        return "\n".join(lines) + "\n"

    def _uv(self, *arguments: str) -> None:
        environment = {
            "UV_CACHE_DIR": tools(self.prefix, "cache"),
            "UV_NO_CONFIG": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_PREVIEW_FEATURES": "pylock",
            "UV_HTTP_RETRIES": os.environ.get("UV_HTTP_RETRIES", "4"),
        }
        if any(map(os.path.exists, _CA_BUNDLES)):
            environment["UV_SYSTEM_CERTS"] = "1"
        environment.update(self.job["indexes"])  # variables, so that no password is in a command
        result = process.run([self.uv, *arguments], None, environment, b"", self._hear, [self.lock])
        if result.status != 0:
            message = "uv {} failed.".format(" ".join(a for a in arguments[:2] if a[0] != "-"))
            raise UvError(
                "package-failed", message, "Mend what it names, and run again.", result.output
            )

    def _hear(self, line: str) -> None:
        """Pass on uv's progress, which names only the large files."""
        said = line.strip()
        if said.startswith(("Downloading ", "Downloaded ", "Building ")):
            progress(said[0].lower() + said[1:])
        if said.startswith("Downloaded "):
            files.begin_flush(self.prefix)

    def _harmed(self, generation: str) -> List[str]:
        site = site_packages(generation)
        cached_at = {
            _normal(package["name"]): _mtime(tools(self.prefix, "unpacked", package["sha256"]))
            for package in self.job["manifest"]["packages"]
        }
        records = {
            _normal(os.path.basename(folder).partition("-")[0]): os.path.join(folder, "RECORD")
            for folder in glob.glob(os.path.join(glob.escape(site), "*.dist-info"))
        }
        rows = {}
        for name, record in records.items():
            with open(record, encoding="utf-8", newline="") as stream:
                rows[name] = [row for row in csv.reader(stream) if len(row) == 3 and row[2]]
        # Where two packages have a file of one name, it is right if either of them wrote it.
        suspects = [
            (name, row[0])
            for name in rows
            for row in rows[name]
            if not _intact(site, row, 0 if self.job["repair"] else cached_at.get(name))
        ]
        owners = {path: 0 for _, path in suspects}
        for row in (row for name in rows for row in rows[name] if row[0] in owners):
            owners[row[0]] += 1
        for _, path in suspects:
            owners[path] -= 1
        return sorted({name for name, path in suspects if not owners[path]})


def forget(prefix: str, manifests: Iterable[Json]) -> None:
    """Drop from the cache what only these generations, now gone, had installed."""
    stacks = stacks_in(prefix)
    left = [stack.manifest(number) for stack in stacks for number in stack.numbers()]
    needed = [package for manifest in left for package in _files(manifest)]
    for package in (package for manifest in manifests for package in _files(manifest)):
        if all(package["sha256"] != other["sha256"] for other in needed):
            for kind in ("files", "unpacked"):
                files.remove(tools(prefix, kind, package["sha256"]))
        if all(_dist_info(package) != _dist_info(other) for other in needed):
            # uv can only forget all versions of a name. It fetches a missing archive again.
            cache = glob.escape(tools(prefix, "cache"))
            for found in glob.glob(os.path.join(cache, "archive-v*", "*", _dist_info(package))):
                files.remove(os.path.dirname(found))


def _files(manifest: Json) -> List[Json]:
    return [*manifest.get("packages", []), *manifest.get("extras", [])]


def _dist_info(package: Json) -> str:
    return "{}-{}.dist-info".format(package["name"].replace("-", "_"), package["version"])


def _intact(site: str, row: List[str], hash_if_after: Optional[float]) -> bool:
    """Compare a file with its RECORD row: by size, and by hash if it was touched since caching."""
    name, digest, size = row
    try:
        status = os.stat(os.path.join(site, name))
    except OSError:
        return False
    if str(status.st_size) != size:
        return False
    if (
        hash_if_after is None
        or status.st_mtime <= hash_if_after
        or not digest.startswith("sha256=")
    ):
        return True
    found = files.sha256(os.path.join(site, name))
    return digest[7:].rstrip("=") in (
        base64.urlsafe_b64encode(found).decode().rstrip("="),
        found.hex(),
    )


def _mtime(path: str) -> Optional[float]:
    return os.path.getmtime(path) if os.path.exists(path) else None


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
