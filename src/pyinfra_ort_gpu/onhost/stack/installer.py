"""Installs a generation's locked packages with uv, checking each file's hash."""

import contextlib
import json
import os
import re
import shutil
import zipfile
import zlib
from typing import List

from ...model.records import FileRecord
from ..agent import files, process
from ..agent.channel import TaskError, progress
from . import bytecode, cache, protocol
from .downloads import DownloadMeter
from .generations import stacks_in, tools

# These say only how to reach an index, or how hard to work.
_KEPT = re.compile(
    r"UV_(HTTP_|CONCURRENT_|INDEX_\w+_(USERNAME|PASSWORD)$|INSECURE_HOST$|NATIVE_TLS$)"
)
_CA_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


class UvError(TaskError):
    """uv failed. Its output is the error's log."""


class Installer:
    """Runs the prefix's own uv. The caller holds the prefix's lock, and passes its descriptor."""

    def __init__(self, job: protocol.Install, lock: int) -> None:
        self.job = job
        self.prefix = job["prefix"]
        self.lock = lock  # uv shares it, so that an orphaned uv still keeps other runs out
        self.uv = self._unpack_uv(job["manifest"]["installer"])
        self.links = True  # whether files can be hard links into the cache
        cache.make_private(self.prefix)

    def install(self, generation: str) -> None:
        """Make a virtual environment in this folder, and install the job's packages into it."""
        manifest = self.job["manifest"]
        packages = manifest["packages"]
        shared = ["--system-site-packages"] if manifest["system_site_packages"] else []
        os.makedirs(generation, mode=0o700)  # no other user may open uv's lock file in it
        python = manifest["python"]
        self._uv("venv", "--no-project", "--python", python["path"], generation, *shared)
        self._close_locks(generation)
        os.chmod(generation, 0o755)
        self.links = _can_link(self.uv, generation)
        damaged = cache.drop_damaged(self.prefix, packages)
        if damaged:
            progress("the cached copy of {} is damaged: replacing it".format(", ".join(damaged)))
        pylock = os.path.join(generation, "pylock.toml")
        command = ("pip", "install", "--require-hashes", "--python", generation, "-r", pylock)
        cached = [
            package
            for package in packages
            if os.path.exists(tools(self.prefix, "unpacked", package["sha256"]))
        ]
        if not self.links:
            _check_room_for_copies(self.prefix, generation, packages, cached)
        installed: List[FileRecord] = []
        if cached:  # online, uv fetches them again from any index that sends no cache headers
            sent = [each for each in packages if each["sha256"] in self.job["files"]]
            wheels = [each for each in sent if each["filename"].endswith(".whl")]
            at_hand = [each for each in packages if each in cached or each in wheels]
            files.write(pylock, self._pylock(at_hand))
            with contextlib.suppress(UvError):
                self._uv(*command, "--offline")
                installed = at_hand
        if installed != packages:
            files.write(pylock, self._pylock(packages))
            self._uv(*command)
        files.begin_flush(self.prefix)
        cache.note_hashes(self.prefix, packages)
        os.makedirs(tools(self.prefix, "unpacked"), exist_ok=True)
        for package in packages:
            files.write(tools(self.prefix, "unpacked", package["sha256"]), "")
        bytecode.install(self.prefix, generation, python["path"], python["version"])

    def _close_locks(self, generation: str) -> None:
        """Give each environment a lock file for its owner alone. uv would make one for all."""
        files.write(os.path.join(generation, ".lock"), "", 0o600)
        for stack in stacks_in(self.prefix):
            for number in stack.numbers():
                path = os.path.join(stack.generation(number), ".lock")
                with contextlib.suppress(OSError):  # this run does not wait for any of these
                    if os.stat(path).st_mode & 0o077:
                        files.write(path, "", 0o600)

    def _unpack_uv(self, artifact: FileRecord) -> str:
        """Take the uv program out of its wheel, delete other versions, and return its path."""
        path = tools(self.prefix, "uv-" + artifact["version"])
        wheel = self.job["files"][artifact["sha256"]]
        if not _is_unpacked(wheel, path):
            if files.sha256(wheel).hex() != artifact["sha256"]:
                sent = wheel.startswith(tools(self.prefix))
                if sent:
                    files.remove(wheel)
                remedy = "Run again." if sent else "Delete it and run again."
                raise TaskError("download-failed", wheel + " is damaged.", remedy)
            with zipfile.ZipFile(wheel) as archive, open(path + ".partial", "wb") as target:
                shutil.copyfileobj(archive.open(_program_in(archive)), target)
            os.chmod(path + ".partial", 0o755)
            os.replace(path + ".partial", path)
        files.link(os.path.basename(path), tools(self.prefix, "uv"))
        for name in os.listdir(tools(self.prefix)):
            if name.startswith("uv-") and name != os.path.basename(path):
                files.remove(tools(self.prefix, name))
        return path

    def _pylock(self, packages: List[FileRecord]) -> str:
        """Return the text of a pylock.toml for these packages. It prefers files that were sent."""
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
        """Run uv with the prefix's cache. Raises UvError if it fails."""
        environment = {
            **process.proxy_variables(self.job["proxy"]),
            "UV_CACHE_DIR": tools(self.prefix, "cache"),
            "TMPDIR": tools(self.prefix, "cache", "tmp"),  # uv takes locks there too
            "UV_NO_CONFIG": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_PREVIEW_FEATURES": "pylock",
            "UV_HTTP_RETRIES": os.environ.get("UV_HTTP_RETRIES", "4"),
        }
        if self.links:  # uv's own choice on XFS and Btrfs is clones, which `du` counts in full
            environment["UV_LINK_MODE"] = "hardlink"
        if any(map(os.path.exists, _CA_BUNDLES)):
            environment["UV_SYSTEM_CERTS"] = "1"
        environment.update(self.job["indexes"])  # variables, so that no password is in a command
        # The login's own settings for uv must not steer what is installed, or how.
        foreign = (name for name in os.environ if name.startswith("UV_") and not _KEPT.match(name))
        variables = {**dict.fromkeys(foreign), **environment}
        meter = DownloadMeter()

        def on_line(line: str) -> None:
            said = line.strip()
            meter.read(said)
            if said.startswith("Building "):
                progress(said[0].lower() + said[1:])
            if said.startswith("Downloaded "):
                files.begin_flush(self.prefix)

        with meter:
            result = process.run(
                [self.uv, *arguments], None, variables, b"", on_line, [self.lock], meter.running
            )
        if result.status != 0:
            message = "uv {} failed.".format(" ".join(a for a in arguments[:2] if a[0] != "-"))
            raise UvError(
                "package-failed", message, "Fix what it names, and run again.", result.output
            )
        if meter.total:
            progress("downloaded {} MB; setting up".format(meter.total >> 20))


def _can_link(file: str, generation: str) -> bool:
    try:
        os.link(file, os.path.join(generation, ".link"))
    except OSError:
        return False
    os.unlink(os.path.join(generation, ".link"))
    return True


def _check_room_for_copies(
    prefix: str, generation: str, packages: List[FileRecord], cached: List[FileRecord]
) -> None:
    """Raise TaskError if the disk has no room to copy the packages out of uv's cache."""
    needed = sum(2 * package["size"] for package in packages)
    if os.stat(tools(prefix)).st_dev == os.stat(generation).st_dev:
        needed += sum(2 * package["size"] for package in packages if package not in cached)
    free = shutil.disk_usage(generation).free
    if needed > free:
        message = "{} cannot have hard links into {}, so it needs about {} MB, and has {} MB."
        remedy = "Free some space, or move ort_prefix to one file system that has hard links."
        message = message.format(generation, tools(prefix), needed >> 20, free >> 20)
        raise TaskError("disk-full", message, remedy)


def _program_in(wheel: zipfile.ZipFile) -> zipfile.ZipInfo:
    return next(each for each in wheel.infolist() if each.filename.endswith("/scripts/uv"))


def _is_unpacked(wheel: str, path: str) -> bool:
    """Say whether the program at `path` is the one in uv's wheel, intact and executable."""
    try:
        with zipfile.ZipFile(wheel) as archive, open(path, "rb") as stream:
            intact = zlib.crc32(stream.read()) == _program_in(archive).CRC
        return intact and os.access(path, os.X_OK)
    except (OSError, zipfile.BadZipFile):
        return False


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
