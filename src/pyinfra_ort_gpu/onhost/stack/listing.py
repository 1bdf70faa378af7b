"""The listing of one entry of `ort_files`, which the controller makes and hosts read.

The SHA-256 of a listing's text identifies the files in manifests, locks and holds. So the text
for the same files must never change.
"""

import json
from typing import Any, Iterable, List, Mapping, NamedTuple

from ...model.records import TypedDict

FOLDER = "files"  # in a generation


class TreeRecord(TypedDict):
    """One entry of `ort_files`, as a manifest has it."""

    name: str
    sha256: str  # of its listing


class ListedFile(NamedTuple):
    """A file, or an empty folder."""

    path: str  # within the entry; empty for the entry itself
    sha256: str  # empty for a folder
    size: int
    mode: int  # on the host: 0o444 or 0o555, and if it is private 0o400 or 0o500


def trees_of(manifest: Mapping[str, Any]) -> List[TreeRecord]:
    """Return a manifest's entries of `ort_files`."""
    return list(manifest.get("files", []))


def listing_text(files: Iterable[ListedFile]) -> str:
    """Return the text in which hosts and bundles store a listing.

    >>> listing_text([ListedFile("b", "", 0, 0), ListedFile("a.onnx", "ab12", 7, 0o444)])
    '[["a.onnx", "ab12", 7, 292], ["b", "", 0, 0]]'
    """
    return json.dumps(sorted(files))


def read_listing(text: str) -> List[ListedFile]:
    """Read what `listing_text` wrote."""
    return [ListedFile(*row) for row in json.loads(text)]
