"""Checks files against the hashes that `ort_requirements` lists for them."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from ...model.findings import FindingError, error
from ...model.wheels import Wheel
from ...support.local import sha256_file
from ..choose.model import Application
from ..project.files import bad

Hashes = tuple[tuple[str, str], ...]  # pairs of a package's or file's name and a hash

_ALGORITHMS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512", "blake2b")
_LOCAL_WHEEL = re.compile(
    r"(?P<named>[^\s@]+\s*@\s*)?file://(?P<path>/[^\s#]+\.whl)"
    r"(?P<extras>\[[^]]*\])?(?P<marker> +;.*)?"
)


def with_own_hash(line: str) -> str:
    """Give a requirement that names a local wheel that file's hash. Other lines stay as they are.

    Otherwise uv unpacks the whole wheel into its cache, only to hash it, and keeps it there.
    """
    found = _LOCAL_WHEEL.fullmatch(line)
    path = Path(unquote(found["path"])) if found else None
    if not found or not path or not path.is_file() or (found["named"] and found["extras"]):
        return line
    named = found["named"] or f"{path.name.partition('-')[0]}{found['extras'] or ''} @ "
    return f"{named}{path.as_uri()}#sha256={sha256_file(path)}{found['marker'] or ''}"


def normalize_hash(algorithm: str, digest: str) -> str:
    """Normalize a hash to the form that `Hashes` holds, or refuse an unknown algorithm.

    >>> normalize_hash("sha256", "AB12"), normalize_hash("MD5", "AB12")
    ('ab12', 'md5:ab12')
    """
    algorithm = algorithm.lower()
    digest = digest.lower()
    if algorithm not in _ALGORITHMS:
        message = f"ort_requirements has a hash with the unknown algorithm {algorithm}."
        raise bad(message, "Give the file's sha256.")
    return digest if algorithm == "sha256" else f"{algorithm}:{digest}"


def listed_for(hashes: Hashes, *keys: str) -> list[str]:
    """List the hashes that are given for a package's name or a file's name."""
    return [digest for key, digest in hashes if key in keys]


def needs_content(listed: list[str], sha256: str) -> bool:
    """Say whether a file must be downloaded to check it against the listed hashes.

    That is so if its SHA-256 is not listed, but a hash by another algorithm is.
    """
    return sha256 not in listed and any(":" in digest for digest in listed)


def check_file(path: Path, listed: list[str]) -> None:
    """Refuse a file that has none of the hashes, if any are listed."""
    if not listed:
        return
    found = {sha256_file(path)}
    for algorithm in {digest.partition(":")[0] for digest in listed if ":" in digest}:
        state = hashlib.new(algorithm)
        with path.open("rb") as stream:
            for block in iter(lambda: stream.read(1 << 20), b""):
                state.update(block)
        found.add(normalize_hash(algorithm, state.hexdigest()))
    if found.isdisjoint(listed):
        raise mismatch(path.name)


def listed_for_ort(application: Application, wheel: Wheel) -> list[str]:
    """List the hashes that ONNX Runtime's wheel may have. An empty list allows any."""
    # Another tool's lock knows only its own release, and no wheel of a Jetson, a feed or a build.
    is_locked = wheel.source == "index" and application.gpu.allows(wheel.build.version)
    if application.from_lock and not is_locked:
        return []
    return listed_for(application.hashes, "onnxruntime-gpu")


def check_ort_hash(application: Application, wheel: Wheel) -> None:
    """Refuse a wheel of ONNX Runtime whose SHA-256 is not listed. This needs no network."""
    listed = listed_for_ort(application, wheel)
    for file in wheel.build.files[:1] if listed else ():
        if file.sha256 and file.sha256 not in listed and not needs_content(listed, file.sha256):
            raise mismatch(file.filename)


def mismatch(filename: str) -> FindingError:
    """Return the error for a file that has none of its listed hashes."""
    message = f"{filename} has none of the hashes that ort_requirements lists."
    remedy = "Check where the file comes from. If it is the right one, add its hash."
    return FindingError(error("download-failed", message, remedy))


def unhashed(names: Iterable[str]) -> FindingError:
    """Return the error for packages that have no hash in spite of --require-hashes."""
    return bad(
        f"ort_requirements has --require-hashes, and no hash for {', '.join(names)}.",
        "Pin every dependency with its hash, as `uv pip compile --generate-hashes` does.",
    )
