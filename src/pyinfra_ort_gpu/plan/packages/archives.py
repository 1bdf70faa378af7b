"""Archives that the controller packs for hosts. The same files always give the same bytes."""

import gzip
import io
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...model.findings import FindingError, error
from ...model.stack import Artifact
from ...support.downloads import fetch
from ...support.local import scratch_dir

Member = tuple[str, bytes | Path]  # a name, and its content or the file that has it


def pack(filename: str, members: Iterable[Member], mtime: int = 0) -> Path:
    """Pack the members into an archive, and return its place in the cache."""
    with scratch_dir() as scratch:
        try:
            with (
                gzip.GzipFile(scratch / filename, "wb", compresslevel=1, mtime=0) as stream,
                tarfile.open(fileobj=stream, mode="w") as archive,
            ):
                for name, content in members:
                    entry = tarfile.TarInfo(name)
                    entry.mtime = mtime
                    _add(archive, entry, content)
        except OSError as problem:
            message = f"{filename} could not be packed: {problem}."
            raise FindingError(error("download-failed", message, "Check that file.")) from None
        return fetch(scratch / filename, None)


def _add(archive: tarfile.TarFile, entry: tarfile.TarInfo, content: bytes | Path) -> None:
    if isinstance(content, Path):
        if content.is_symlink():
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(content)
            return archive.addfile(entry)
        if content.is_dir():
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            return archive.addfile(entry)
        entry.mode = 0o755 if content.stat().st_mode & 0o100 else 0o644
        content = content.read_bytes()
    entry.size = len(content)
    return archive.addfile(entry, io.BytesIO(content))


def source_members(top: Path) -> Iterator[Member]:
    """Yield the files of a source tree as archive members, without .git and earlier builds."""
    for folder, folders, files in os.walk(top):
        skipped = (".git", "__pycache__", *(["build"] if Path(folder) == top else []))
        links = [name for name in folders if Path(folder, name).is_symlink()]
        folders[:] = sorted(name for name in folders if name not in skipped)
        for name in sorted({*files, *links} - set(skipped)):
            yield f"onnxruntime/{Path(folder, name).relative_to(top)}", Path(folder, name)


def artifact(name: str, version: object, path: Path) -> Artifact:
    """Describe a file in the cache, whose folder is named by its hash."""
    size = path.stat().st_size
    return Artifact(name, str(version), path.name, path.parent.name, size, path.as_uri())
