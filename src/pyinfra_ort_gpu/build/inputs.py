"""A build's source and the archives in its deps.txt, for a host that cannot fetch them itself."""

import shutil
import tarfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urljoin

from packaging.version import Version

from ..catalog.tables import table
from ..model.findings import error
from ..onhost.build import dependencies
from ..onhost.build.dependencies import Dependency
from ..onhost.build.source import clone_command
from ..plan.packages.archives import pack, source_members
from ..plan.packages.uv import run_program
from ..settings.sources import BuildSource
from ..support import downloads
from ..support.local import cache_dir, scratch_dir
from ..support.once import once
from ..support.progress import step
from ..support.text import redact
from .releases import repairs


@once
@step("packing the source")
def packed(folder: str) -> Path:
    """Pack a local source tree into an archive in the cache, and return its path."""
    return pack("onnxruntime-source.tar.gz", source_members(Path(folder)))


@once
@step("cloning the source")
def cloned(repository: str, version: Version) -> Path:
    """Clone a release's tag on the controller, with its submodules, and return it as an archive."""
    failure = error(
        "download-failed",
        f"The controller could not clone v{version} from {redact(repository)}.",
        "Check the address and the tag. Without a network, give a folder in ort_build_source, or "
        "one that `ort-gpu bundle --build` has filled in ort_wheel_mirror.",
    )
    command, login = clone_command(repository, str(version), "tree")
    with scratch_dir() as scratch:
        run_program(command, failure, scratch, login)
        return packed(str(scratch / "tree"))


def repository_of(source: BuildSource | None) -> str:
    """Return the git repository to clone: `ort_build_source`, or else Microsoft's."""
    return source.location if source else str(table("builds")["repository"])


def fetch_dependency(row: Dependency, mirror: str | None) -> Path:
    """Get an archive into the cache, from the mirror if there is one, and check its SHA-1."""
    url = f"{mirror.rstrip('/')}/{row.place}" if mirror else row.url
    note = cache_dir() / "dependencies" / row.sha1  # holds the SHA-256, which is the cache's key
    known = note.read_text() if note.is_file() else None
    if not known and not mirror:
        _reach(urljoin(url, "/"))
    path = downloads.fetch(url, known or None)
    if not row.is_at(str(path)):
        raise downloads.failure(url, f"its SHA-1 is not {row.sha1}, which deps.txt lists")
    note.parent.mkdir(exist_ok=True)
    note.write_text(path.parent.name)
    return path


@once
def _reach(server: str) -> None:
    """Fail if a server does not answer, so that only the first of its files waits for it."""
    downloads.retrying(server, lambda: downloads.session().head(server, timeout=downloads.TIMEOUT))


def gather_build(version: Version, source: BuildSource | None, folder: Path) -> list[Path]:
    """Put a release's source and its dependencies into a folder that can be `ort_wheel_mirror`."""
    if source and source.version:
        archive = packed(source.location)
    else:
        archive = cloned(repository_of(source), version)
    text = ""
    with tarfile.open(archive) as tree, suppress(KeyError):
        stream = tree.extractfile(f"onnxruntime/{dependencies.LIST}")
        if stream:
            text = stream.read().decode("utf-8", "replace")
    text = dependencies.repaired(text, repairs(version))
    files = {folder / f"onnxruntime-{version}.tar.gz": archive}
    for row in dependencies.listed(text, table("builds")["unused_dependencies"]):
        files[folder / row.place] = fetch_dependency(row, None)
    for target, path in files.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        Path(shutil.copyfile(path, target.with_name(".partial"))).replace(target)
    return list(files)
