"""Reads what a wheel says that it requires."""

import re
import zipfile
from email.parser import BytesHeaderParser


def requires_dist(wheel: zipfile.ZipFile) -> list[str] | None:
    """Return the Requires-Dist lines of a wheel, or None if it has no METADATA."""
    names = (name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
    data = b"".join(map(wheel.read, names))
    if not data:
        return None
    return list(map(str, BytesHeaderParser().parsebytes(data).get_all("Requires-Dist", [])))
