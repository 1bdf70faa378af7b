"""A standalone CPython, which uv fetches and checks here, packed for a host."""

import tarfile

from packaging.version import Version

from ...model.findings import error
from ...model.stack import Artifact
from ...support.local import cache_dir, scratch_dir, sha256_file
from ...support.once import once
from ...support.progress import step
from .uv import run_uv


@once
def standalone_python(version: Version, arch: str) -> Artifact:
    """Return a standalone Python as an archive in the cache. uv fetches it, with its settings."""
    key = f"cpython-{version}-linux-{arch}-gnu"
    packed = cache_dir() / "pythons" / f"{key}.tar.gz"
    if not packed.exists():
        failure = error(
            "download-failed",
            f"Could not fetch a standalone Python {version}.",
            "Install that Python on the host, or set UV_PYTHON_INSTALL_MIRROR on the controller.",
        )
        with step(f"fetching a standalone Python {version}"), scratch_dir() as scratch:
            run_uv(["python", "install", key, "--no-bin", "--install-dir", "."], failure, scratch)
            root = next(path for path in scratch.glob("cpython-*") if not path.is_symlink())
            with tarfile.open(scratch / packed.name, "w:gz", compresslevel=4) as archive:
                archive.add(root, ".")
            packed.parent.mkdir(exist_ok=True)
            (scratch / packed.name).replace(packed)
    size = packed.stat().st_size
    return Artifact(
        "cpython", str(version), packed.name, sha256_file(packed), size, packed.as_uri()
    )
